//! What the log holds since the last checkpoint, and when to take the next. It does no I/O, and
//! lives beside the dispatcher.

use std::collections::{BTreeSet, VecDeque};
use std::sync::{Arc, Weak};

use bytes::Bytes;
use warren_core::{Batch, BatchNo, FileId, Ledger, Load, Millis, Source};

use crate::placements::Placements;
use crate::read::Target;
use crate::{Checkpoint, Placed, Position, Read, View, Written};

/// How soon after one checkpoint another is taken to free space, and at the latest after a change.
const SOON: Millis = 1_000;
const EVENTUALLY: Millis = 60_000;

enum Stage {
    Idle,
    /// A snapshot waits for its last batch to be committed.
    Waiting(Box<Ledger>),
    Writing,
}

pub struct Tail {
    segment_len: u64,
    manifest_len: u64,
    placements: Placements,
    committed: BatchNo,
    end: Position,
    /// What has been committed since the last snapshot.
    len: u64,
    entries: u64,
    stage: Stage,
    finished_at: Millis,
    unfinished: bool,
    failed: bool,
    /// Each read holds a clone of the current pin.
    pin: Arc<()>,
    /// Files that may go once the reads that hold the pin beside them, or an earlier one, are done.
    retired: VecDeque<(Arc<()>, Vec<FileId>)>,
    /// Files that only a view or another node still needs, and what each view needs.
    garbage: Vec<FileId>,
    viewed: Vec<Weak<BTreeSet<FileId>>>,
}

impl Tail {
    pub(crate) fn new(
        segment_len: u64,
        manifest_len: u64,
        committed: BatchNo,
        end: Position,
    ) -> Self {
        Self {
            segment_len,
            manifest_len,
            placements: Placements::default(),
            committed,
            end,
            len: 0,
            entries: 0,
            stage: Stage::Idle,
            finished_at: 0,
            unfinished: false,
            failed: false,
            pin: Arc::new(()),
            retired: VecDeque::new(),
            garbage: Vec::new(),
            viewed: Vec::new(),
        }
    }

    /// To be told of each entry in turn, with its batch if the ledger has applied one from it.
    pub fn commit(&mut self, placed: Placed, batch: Option<&Batch>) {
        if let Some(batch) = batch {
            self.committed = batch.number;
            self.placements.push(batch, placed);
        }
        self.end = placed.end();
        self.len += placed.len;
        self.entries += 1;
    }

    /// The ledger has been replaced by another node's, and a checkpoint of that is due at once.
    pub fn skip_to(&mut self, ledger: &Ledger) {
        (self.committed, self.placements) = (ledger.batch(), Placements::default());
        (self.unfinished, self.finished_at) = (true, 0);
    }

    pub fn committed(&self) -> BatchNo {
        self.committed
    }

    pub fn locate(&self, load: Load) -> Read {
        let target = match load.source {
            Source::Span(span) => Target::Span { span, from: load.from, len: load.len },
            Source::Log(extents) => {
                let (file, _) = self.placements.locate(extents[0]);
                let located = extents.into_iter().map(|extent| self.placements.locate(extent));
                let extents = located
                    .take_while(|(other, _)| *other == file)
                    .map(|(_, extent)| extent)
                    .collect();
                Target::Extents { file, extents }
            }
        };
        let most = match &target {
            Target::Span { span, .. } => span.len,
            Target::Extents { extents, .. } => {
                extents.iter().map(|extent| u64::from(extent.len)).sum()
            }
        };
        let buffer = Vec::with_capacity(load.len.min(most).next_power_of_two() as usize);
        Read { ticket: load.ticket, target, buffer, _pin: self.pin.clone() }
    }

    /// A view of a ledger whose batches must all be sealed and committed.
    pub fn view(&mut self, ledger: Ledger) -> View {
        assert_eq!(ledger.batch(), self.committed, "a view is of what is committed");
        let view = View::new(ledger, self.placements.clone());
        self.viewed.push(Arc::downgrade(&view.files));
        view
    }

    /// How many times over the tail has reached the size that calls for a checkpoint: in bytes to
    /// replay, or in entries or extents to remember. A large manifest is written less often.
    fn fullness(&self, ledger: &Ledger) -> u64 {
        let most_bytes = (4 * self.segment_len).max(32 * self.manifest_len);
        let most_items = (self.segment_len / 512).max(self.manifest_len / 16);
        let items = self.entries.max(ledger.churn().extents.max(0) as u64);
        (self.len / most_bytes).max(items / most_items)
    }

    /// When to call [`Self::begin`], unless something changes first.
    pub fn due_at(&self, ledger: &Ledger) -> Option<Millis> {
        let wait = match self.stage {
            Stage::Waiting(_) | Stage::Writing => return None,
            _ if self.failed => SOON,
            _ if self.fullness(ledger) > 0 => 0,
            _ if self.unfinished
                || ledger.churn().freed >= self.segment_len / 2 + self.manifest_len =>
            {
                SOON
            }
            _ if self.entries > 0 => EVENTUALLY,
            Stage::Idle => return None,
        };
        Some(self.finished_at + wait)
    }

    /// Whether checkpoints have fallen so far behind that publishers must wait for one.
    pub fn is_overdue(&self, ledger: &Ledger) -> bool {
        self.fullness(ledger) >= 2
    }

    pub fn is_idle(&self) -> bool {
        matches!(self.stage, Stage::Idle)
    }

    pub fn begin(&mut self, snapshot: Ledger) {
        self.stage = Stage::Waiting(snapshot.into());
    }

    /// The checkpoint to write, once its snapshot is committed. Ask after `begin` and each `commit`.
    pub fn take_ready(&mut self, consensus: impl FnOnce() -> Bytes) -> Option<Checkpoint> {
        if !matches!(&self.stage, Stage::Waiting(snapshot) if snapshot.batch() == self.committed) {
            return None;
        }
        let Stage::Waiting(ledger) = std::mem::replace(&mut self.stage, Stage::Writing) else {
            return None;
        };
        (self.len, self.entries) = (0, 0);
        Some(Checkpoint {
            ledger: *ledger,
            placements: self.placements.clone(),
            replay_from: self.end,
            consensus: consensus(),
        })
    }

    /// Returns the ledger for the dispatcher to adopt, which it must before it is asked for a load.
    pub fn finish(&mut self, written: Written, now: Millis) -> Ledger {
        self.placements.forget_below(written.ledger.address());
        self.retired.push_back((std::mem::take(&mut self.pin), written.garbage));
        (self.manifest_len, self.unfinished) = (written.manifest_len, written.unfinished);
        (self.stage, self.finished_at, self.failed) = (Stage::Idle, now, false);
        written.ledger
    }

    /// The checkpoint found the disk full.
    pub fn give_up(&mut self, now: Millis) {
        (self.stage, self.finished_at, self.failed) = (Stage::Idle, now, true);
    }

    /// Files that nothing needs any more, for [`crate::Store::tidy`]. The log is kept from segment
    /// `wanted_from` on, for nodes that lag.
    pub fn take_garbage(&mut self, wanted_from: u64) -> Vec<FileId> {
        while let Some((_, files)) =
            self.retired.pop_front_if(|(pin, _)| Arc::strong_count(pin) == 1)
        {
            self.garbage.extend(files);
        }
        self.viewed.retain(|files| files.strong_count() > 0);
        let is_viewed = |id: &FileId| {
            self.viewed.iter().filter_map(Weak::upgrade).any(|files| files.contains(id))
        };
        let is_wanted = |id: &FileId| matches!(*id, FileId::Segment(at) if at >= wanted_from);
        self.garbage.extract_if(.., |id| !is_wanted(id) && !is_viewed(id)).collect()
    }
}
