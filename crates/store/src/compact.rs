//! Decides which messages a checkpoint moves into its pack, and moves them.
//!
//! Only messages that an earlier checkpoint already found alive are moved, so a queue whose
//! consumers keep up is written once. There are three reasons to move some:
//!
//! - their file is mostly dead, and would be freed;
//! - they lie scattered among other lanes' messages, and would be slow to read;
//! - their lane has many small spans, each of which takes memory.

use std::collections::{BTreeMap, BTreeSet};

use warren_core::{Extent, FileId, Lane, Ledger, SeqSet, Span};

use crate::Result;
use crate::files::{Files, name_of};
use crate::pack::{EXTENTS_IN_A_PAGE, PackWriter};
use crate::read::{decode_page, for_each_live_run, read_page};

/// How many small spans in a row are worth making one of.
const SMALL_SPANS_TO_MERGE: usize = 8;

/// A span is scattered if it takes this many reads, and they get less than a page each.
const SCATTERED_STRETCHES: u32 = 16;
const SCATTERED_STRETCH_LEN: u64 = 4 << 10;

pub(crate) struct Compaction<'a> {
    files: &'a Files,
    segment_len: u64,
    victims: BTreeSet<FileId>,
    /// What this checkpoint may still move, which bounds how long it takes.
    bytes_left: u64,
    extents_left: u64,
    has_room: bool,
}

/// A guess, as it takes messages to be of one size.
fn live_len(span: &Span, live: &SeqSet) -> u64 {
    (span.len * live.count_within(span.seqs.clone())).div_ceil(span.messages.into())
}

impl<'a> Compaction<'a> {
    pub fn new(files: &'a Files, segment_len: u64, free: u64, new_extents: u64) -> Self {
        let bytes_left = (4 * segment_len).min(free / 2);
        // More than came in, or small spans would pile up.
        let extents_left = (4 * new_extents).max(segment_len / 64);
        let has_room = bytes_left >= segment_len / 2;
        Self { files, segment_len, victims: BTreeSet::new(), bytes_left, extents_left, has_room }
    }

    /// Files that are less than half alive, with their live bytes, the emptiest first. None while
    /// they waste too little to matter: most such files are being drained and will go by themselves.
    fn sparse_files(
        &self,
        ledger: &Ledger,
        lens: &BTreeMap<FileId, u64>,
        open: u64,
        is_low: bool,
    ) -> Vec<(u64, FileId)> {
        let mut live = BTreeMap::<FileId, u64>::new();
        for (_, lane) in ledger.lanes() {
            for span in &lane.index.spans {
                // What several queues share counts for each, as each would get its own copy.
                if let len @ 1.. = live_len(span, lane.live()) {
                    *live.entry(span.file).or_default() += len;
                    *live.entry(span.page.file).or_default() += u64::from(span.page.len);
                }
            }
        }
        live.remove(&FileId::Segment(open));
        let mut sparse: Vec<_> = live
            .into_iter()
            .filter(|(id, live)| 2 * live < lens[id])
            .map(|(id, live)| (live, id))
            .collect();
        let waste: u64 = sparse.iter().map(|(live, id)| lens[id] - live).sum();
        if waste < if is_low { self.segment_len / 2 } else { 2 * self.segment_len } {
            sparse.clear();
        }
        sparse.sort_unstable();
        sparse
    }

    pub fn choose_victims(
        &mut self,
        ledger: &Ledger,
        lens: &BTreeMap<FileId, u64>,
        open: u64,
        is_low: bool,
    ) {
        let whole_budget = self.bytes_left;
        for (live, id) in self.sparse_files(ledger, lens, open, is_low) {
            // A file larger than any budget is taken alone.
            if live > self.bytes_left && !(self.has_room && self.bytes_left == whole_budget) {
                break;
            }
            self.bytes_left = self.bytes_left.saturating_sub(live);
            self.victims.insert(id);
        }
    }

    /// Whether another checkpoint would find more to do, even if nothing changes until then.
    pub fn is_unfinished(
        &self,
        ledger: &Ledger,
        lens: &BTreeMap<FileId, u64>,
        open: u64,
        is_low: bool,
    ) -> bool {
        let is_untidy = |lane: &Lane| {
            self.untidy_groups(&lane.index.spans, lane.live()).iter().any(|(_, untidy)| *untidy)
        };
        self.has_room
            && (!self.sparse_files(ledger, lens, open, is_low).is_empty()
                || ledger.lanes().any(|(_, lane)| is_untidy(lane)))
    }

    /// Splits a lane's spans into groups, as lengths, and says which are worth rewriting.
    fn untidy_groups(&self, spans: &[Span], live: &SeqSet) -> Vec<(usize, bool)> {
        let is_small = |span: &Span| {
            (span.extents as usize) < EXTENTS_IN_A_PAGE / 2
                && live_len(span, live) < self.segment_len / 64
        };
        let is_scattered = |span: &Span| {
            span.stretches >= SCATTERED_STRETCHES
                && span.len < u64::from(span.stretches) * SCATTERED_STRETCH_LEN
        };
        let mut groups = Vec::new();
        for mut row in spans.chunk_by(|a, b| is_small(a) && is_small(b)) {
            // A span joins in only if that doubles it, so no message is moved more than a few times.
            let mut rest: u64 = row.iter().map(|span| live_len(span, live)).sum();
            while let Some((first, others)) = row.split_first() {
                rest -= live_len(first, live);
                if row.len() >= SMALL_SPANS_TO_MERGE && live_len(first, live) <= rest {
                    groups.push((row.len(), true));
                    break;
                }
                groups.push((1, is_scattered(first)));
                row = others;
            }
        }
        groups
    }

    /// Drops the lane's dead spans, and moves those that there is a reason to.
    pub fn compact(&mut self, lane: &mut Lane, pack: &mut PackWriter) -> Result<()> {
        let mut old = std::mem::take(&mut lane.index.spans);
        let live = lane.live();
        old.retain(|span| live.count_within(span.seqs.clone()) > 0);
        let (mut spans, mut moved) = (Vec::new(), Vec::new());
        let mut rest = old.as_slice();
        for (len, untidy) in self.untidy_groups(&old, live) {
            let group = rest.split_off(..len).expect("the groups cover the spans");
            for span in group {
                if self.victims.contains(&span.file) || (untidy && self.afford(span, live)) {
                    self.move_messages(span, live, pack, &mut moved)?;
                    continue;
                }
                pack.put_spans(pack.id, &std::mem::take(&mut moved), &mut spans)?;
                let page = match self.victims.contains(&span.page.file) {
                    true => pack.put_page(&read_page(self.files, &span.page)?)?,
                    false => span.page,
                };
                spans.push(Span { page, ..span.clone() });
            }
        }
        pack.put_spans(pack.id, &moved, &mut spans)?;
        lane.index.spans = spans;
        Ok(())
    }

    fn afford(&mut self, span: &Span, live: &SeqSet) -> bool {
        let bytes_left = self.bytes_left.checked_sub(live_len(span, live));
        let left = bytes_left.zip(self.extents_left.checked_sub(span.extents.into()));
        (self.bytes_left, self.extents_left) = left.unwrap_or((self.bytes_left, self.extents_left));
        left.is_some()
    }

    /// Copies the span's live messages into the pack, and adds their new extents to `moved`.
    fn move_messages(
        &self,
        span: &Span,
        live: &SeqSet,
        pack: &mut PackWriter,
        moved: &mut Vec<Extent>,
    ) -> Result<()> {
        let file = self.files.open(&name_of(span.file))?;
        for_each_live_run(&file, decode_page(self.files, &span.page)?, live, |extent, data| {
            moved.push(Extent { at: pack.put(data)?, ..extent });
            Ok(())
        })
    }
}
