//! Checks a whole folder offline, and can make a sound one of whatever is still readable.

use std::collections::BTreeMap;

use std::path::PathBuf;
use std::sync::Arc;

use warren_core::{
    Batch, Extent, FileId, IdMap, Lane, LaneId, Ledger, Name, QueueId, Rank, SeqSet, Span,
};

use crate::files::{Files, name_of};
use crate::frame::Kind;
use crate::manifest::{self, Layout, Manifest};
use crate::pack::PackWriter;
use crate::placements::Placements;
use crate::read::{decode_page, for_each_live_run, read_extents};
use crate::recover::check_is_ours;
use crate::scan::{Scanner, Segment};
use crate::{Disk, Entry, Placed, Position, Progress, Result, StoreError};

#[derive(Debug, Default)]
pub struct Report {
    /// The first problem found in each file.
    pub damage: BTreeMap<PathBuf, String>,
    pub queues: usize,
    /// How many messages are readable.
    pub messages: u64,
    pub losses: Vec<Loss>,
    /// Whether entries of the log are unreadable. What they held is unknown, and is not among the
    /// `losses`: messages, acks or declarations.
    pub has_log_gap: bool,
}

/// Messages that a queue is known to have had, and that cannot be read.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Loss {
    pub vhost: Name,
    pub queue: Name,
    pub messages: u64,
}

/// Reads every live message. With `salvage`, a damaged folder then gets a checkpoint of all that
/// was readable. Otherwise nothing is changed.
pub fn verify(
    disk: Arc<dyn Disk>,
    salvage: bool,
    mut on_progress: impl FnMut(Progress),
) -> Result<Report> {
    let files = Files(disk);
    check_is_ours(&files)?;
    let mut report = Report::default();
    let manifest = match report.note(Manifest::read(&files, manifest::NAME))? {
        Some((manifest, _)) => manifest,
        None => Manifest::read(&files, manifest::COPY_NAME)?.0,
    };
    for error in manifest.check_files(&files)? {
        report.note::<()>(Err(error))?;
    }
    let Manifest { layout, replay_from, next_pack, mut ledger, .. } = manifest;
    let mut survey = Survey {
        files: &files,
        layout,
        report,
        placements: Placements::default(),
        logged: BTreeMap::new(),
    };
    survey.replay(&mut ledger, replay_from)?;
    ledger.drop_transient();

    survey.check_lanes(&mut ledger.clone(), None, &mut on_progress)?;
    if salvage && !survey.report.damage.is_empty() {
        let (mut segment, mut pack_number) = (replay_from.segment + 1, next_pack);
        for id in files.list_data()?.into_keys() {
            match id {
                FileId::Segment(number) => segment = segment.max(number + 1),
                FileId::Pack(number) => pack_number = pack_number.max(number + 1),
            }
        }
        let mut pack = PackWriter::new(&files, pack_number);
        survey.check_lanes(&mut ledger, Some(&mut pack), &mut on_progress)?;
        pack.finish()?;
        Manifest::start_afresh(&files, layout, ledger, segment, pack_number + 1)?;
    }
    Ok(survey.report)
}

impl Report {
    /// Damage is noted and gives `None`. So does a read error, which is how a bad sector shows.
    fn note<T>(&mut self, result: Result<T>) -> Result<Option<T>> {
        let (path, problem) = match result {
            Ok(value) => return Ok(Some(value)),
            Err(StoreError::Damaged { path, problem }) => (path, problem),
            Err(StoreError::Io { path, error })
                if error.raw_os_error() == Some(rustix::io::Errno::IO.raw_os_error()) =>
            {
                (path, error.to_string())
            }
            Err(other) => return Err(other),
        };
        self.damage.entry(path).or_insert(problem);
        Ok(None)
    }
}

struct Survey<'a> {
    files: &'a Files,
    layout: Layout,
    report: Report,
    placements: Placements,
    /// The extents that the entries of a segment tell of, for where their index page is lost.
    logged: BTreeMap<u64, IdMap<LaneId, Vec<Extent>>>,
}

impl Survey<'_> {
    /// Replays as a start-up would until it meets damage, and from there whatever can be read.
    fn replay(&mut self, ledger: &mut Ledger, from: Position) -> Result<()> {
        let (mut damaged_at, mut batches) = (Some(from), Vec::<(Batch, Placed)>::new());
        if let Some(mut scanner) =
            self.report.note(Scanner::new(self.files.clone(), self.layout, from))?
        {
            damaged_at = loop {
                match self.report.note(scanner.next())? {
                    Some(Some((Entry { batch: Some(batch), .. }, placed))) => {
                        // In a cluster, a later leader's batch overrules any of its number or more.
                        while batches.pop_if(|(last, _)| last.number >= batch.number).is_some() {}
                        batches.push((batch, placed));
                    }
                    Some(Some(_)) => {}
                    Some(None) => break None,
                    None => break Some(scanner.at),
                }
            };
        }
        for (batch, placed) in batches {
            if batch.number == ledger.batch() + 1 {
                self.apply(ledger, &batch, placed)?;
            }
        }
        let Some(damaged_at) = damaged_at else { return Ok(()) };
        let mut expected = damaged_at;
        for id in self.files.list_data()?.into_keys() {
            let FileId::Segment(number) = id else { continue };
            if number < damaged_at.segment {
                continue;
            }
            for found in self.frames_of(damaged_at.max(Position::start_of(number)))? {
                self.report.has_log_gap |= found.placed.start != expected;
                expected = found.next;
                if let Some(batch) = found.batch.filter(|batch| batch.number > ledger.batch()) {
                    self.apply(ledger, &batch, found.placed)?;
                }
            }
        }
        // With no end mark where the last readable frame stops, more may have followed it.
        self.report.has_log_gap |= !self.ends_at(expected);
        if self.report.has_log_gap {
            ledger.mend();
        }
        Ok(())
    }

    fn ends_at(&self, at: Position) -> bool {
        let segment = Segment::read(self.files, self.layout, at, Vec::new());
        segment
            .is_ok_and(|segment| segment.header(at).is_some_and(|header| header.kind == Kind::End))
    }

    fn apply(&mut self, ledger: &mut Ledger, batch: &Batch, placed: Placed) -> Result<()> {
        let name = name_of(FileId::Segment(placed.start.segment));
        ledger
            .apply_past_gap(batch)
            .map_err(|error| self.files.damaged(&name, error.to_string()))?;
        self.placements.push(batch, placed);
        Ok(())
    }

    /// Every seal, and every entry whose metadata is sound, in one segment from `start` on.
    fn frames_of(&mut self, start: Position) -> Result<Vec<Found>> {
        let Some(segment) =
            self.report.note(Segment::read(self.files, self.layout, start, Vec::new()))?
        else {
            return Ok(Vec::new());
        };
        let found = segment.headers_from(start).filter_map(|(at, header)| {
            let placed = Placed { start: at, len: header.frame_len() };
            match header.kind {
                Kind::End => None,
                Kind::Seal => {
                    Some(Found { placed, next: Position::start_of(at.segment + 1), batch: None })
                }
                Kind::Entry => {
                    let entry: Entry =
                        postcard::from_bytes(header.parts(segment.from(at)).1?).ok()?;
                    Some(Found { placed, next: placed.end(), batch: entry.batch })
                }
            }
        });
        Ok(found.collect())
    }

    /// Counts what is readable. With a pack, also gives the ledger an index of just that.
    fn check_lanes(
        &mut self,
        ledger: &mut Ledger,
        mut pack: Option<&mut PackWriter>,
        on_progress: &mut impl FnMut(Progress),
    ) -> Result<()> {
        let lanes: Vec<_> = ledger.lanes().map(|(id, _)| id).collect();
        let queues = ledger.queues().filter(|(_, queue)| queue.is_durable()).count();
        let mut progress = Progress { messages: 0, total: ledger.durable_messages(), queues };
        let mut totals = BTreeMap::<QueueId, (u64, u64)>::new();
        let mut untimed = Vec::new();
        for id in lanes {
            let lane = ledger.lane_mut(id).expect("just listed");
            let (mut lost, mut spans) = (lane.live().clone(), Vec::new());
            // A queue's own notes are not among its messages.
            let weight = u64::from(id.rank.holds_messages());
            let (lost_count, body_bytes) = totals.entry(id.queue).or_default();
            for (file, extents) in self.groups_of(lane) {
                let extents = match extents {
                    Listed::Here(extents) => extents,
                    Listed::In(span) => self.extents_of(id, &span)?,
                };
                let sound = self.sound_extents(file, extents, lane.live(), |extent| {
                    progress.messages += lost.remove(extent.seqs()) * weight;
                    *body_bytes +=
                        if id.rank.is_delivered() { extent.body_bytes.into() } else { 0 };
                })?;
                pack.as_mut().map(|pack| pack.put_spans(file, &sound, &mut spans)).transpose()?;
                on_progress(progress);
            }
            *lost_count += lost.len() * weight;
            if id.rank == Rank::Timers && !lost.is_empty() {
                untimed.push(id.queue);
            }
            (lane.index.spans, lane.index.recent) = (spans, Default::default());
            lost.runs().for_each(|seqs| ledger.write_off(id, seqs));
        }

        self.report.losses.clear();
        for (id, (lost, body_bytes)) in totals {
            ledger.set_body_bytes(id, body_bytes);
            if self.report.has_log_gap || untimed.contains(&id) {
                ledger.forget_timers(id);
            }
            let queue = ledger.queue(id).expect("it has lanes");
            let loss =
                Loss { vhost: queue.vhost.clone(), queue: queue.name.clone(), messages: lost };
            self.report.losses.extend((lost > 0).then_some(loss));
        }
        self.report.losses.sort_unstable();
        (self.report.queues, self.report.messages) = (queues, progress.messages);
        Ok(())
    }

    fn groups_of(&self, lane: &Lane) -> Vec<(FileId, Listed)> {
        let spans =
            lane.index.spans.iter().filter(|span| lane.live().count_within(span.seqs.clone()) > 0);
        let recent = self
            .placements
            .unindexed(lane)
            .into_iter()
            .map(|(file, extents)| (file, Listed::Here(extents)));
        spans.map(|span| (span.file, Listed::In(span.clone()))).chain(recent).collect()
    }

    /// From its page or, if that is lost, from the log entries that the page was made from.
    fn extents_of(&mut self, lane: LaneId, span: &Span) -> Result<Vec<Extent>> {
        let from_page = self.report.note(decode_page(self.files, &span.page))?;
        let (None, FileId::Segment(number)) = (&from_page, span.file) else {
            return Ok(from_page.unwrap_or_default());
        };
        if !self.logged.contains_key(&number) {
            let mut logged = IdMap::<LaneId, Vec<Extent>>::default();
            for Found { placed, batch, .. } in self.frames_of(Position::start_of(number))? {
                let Some(batch) = batch else { continue };
                for (lane, extent) in batch.appends() {
                    logged.entry(lane).or_default().push(Extent {
                        at: placed.data().offset + (extent.at - batch.address),
                        ..extent
                    });
                }
            }
            self.logged.insert(number, logged);
        }
        let logged = self.logged[&number].get(&lane).into_iter().flatten();
        Ok(logged.filter(|extent| span.seqs.contains(&extent.first)).copied().collect())
    }

    /// The extents that pass their checksums. `on_live` is told of each run of live messages there.
    fn sound_extents(
        &mut self,
        file: FileId,
        extents: Vec<Extent>,
        live: &SeqSet,
        mut on_live: impl FnMut(Extent),
    ) -> Result<Vec<Extent>> {
        let Some(file) = self.report.note(self.files.open(&name_of(file)))? else {
            return Ok(Vec::new());
        };
        let mut sound = Vec::new();
        for extent in extents {
            // A dead extent is read too: the broker would read it along with its neighbours.
            let checked = match live.count_within(extent.seqs()) {
                0 => read_extents(&file, &mut [extent], Vec::new()).map(drop),
                _ => for_each_live_run(&file, vec![extent], live, |run, _| {
                    on_live(run);
                    Ok(())
                }),
            };
            sound.extend(self.report.note(checked)?.map(|()| extent));
        }
        Ok(sound)
    }
}

struct Found {
    placed: Placed,
    /// Where the frame after it should be.
    next: Position,
    batch: Option<Batch>,
}

/// Where to find a group of extents.
enum Listed {
    In(Span),
    Here(Vec<Extent>),
}
