//! A disk in memory that keeps only what POSIX promises.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind, IoSlice};
use std::path::Path;
use std::sync::Arc;

use fastrand::Rng;
use parking_lot::{Mutex, MutexGuard};
use warren_store::{Disk, DiskFile, Space};

use crate::world::Bug;

/// The unit that is written whole or not at all.
const SECTOR: usize = 512;

#[derive(Clone)]
pub struct FakeDisk(Arc<Mutex<State>>);

type Inode = Arc<Mutex<Contents>>;

struct State {
    rng: Rng,
    bug: Option<Bug>,
    names: BTreeMap<String, Inode>,
    synced_names: BTreeMap<String, Inode>,
    unsynced: Vec<Relink>,
    capacity: u64,
    /// Whether another program takes every free byte.
    is_hogged: bool,
    /// After so many more changes, the process is dead and every call fails.
    changes_left: Option<u32>,
    next_sync_fails: bool,
}

/// A creation, rename or removal.
struct Relink {
    from: Option<String>,
    to: Option<String>,
    inode: Inode,
}

#[derive(Default)]
struct Contents {
    cached: Vec<u8>,
    on_disk: Vec<u8>,
    unsynced: Vec<Change>,
}

enum Change {
    Write(usize, Vec<u8>),
    Resize(usize),
}

impl Contents {
    /// Puts each unsynced sector, and each change of size, on disk if `survives` says so.
    fn write_back(&mut self, mut survives: impl FnMut() -> bool) {
        for change in self.unsynced.drain(..) {
            match change {
                Change::Resize(len) if survives() => self.on_disk.resize(len, 0),
                Change::Resize(_) => {}
                Change::Write(mut offset, bytes) => {
                    let (first, rest) = bytes.split_at(bytes.len().min(SECTOR - offset % SECTOR));
                    for part in [first].into_iter().chain(rest.chunks(SECTOR)) {
                        if survives() {
                            put(&mut self.on_disk, offset, part);
                        }
                        offset += part.len();
                    }
                }
            }
        }
    }
}

fn put(file: &mut Vec<u8>, offset: usize, bytes: &[u8]) {
    file.resize(file.len().max(offset + bytes.len()), 0);
    file[offset..offset + bytes.len()].copy_from_slice(bytes);
}

impl State {
    fn free(&self) -> u64 {
        let used: usize = self.names.values().map(|inode| inode.lock().cached.len()).sum();
        if self.is_hogged { 0 } else { self.capacity.saturating_sub(used as u64) }
    }

    fn relink(&mut self, from: Option<&str>, to: Option<&str>, inode: Inode) {
        let relink = Relink { from: from.map(Into::into), to: to.map(Into::into), inode };
        relink.apply(&mut self.names);
        self.unsynced.push(relink);
    }

    fn find(&self, name: &str) -> io::Result<Inode> {
        self.names.get(name).cloned().ok_or(ErrorKind::NotFound.into())
    }
}

impl Relink {
    fn apply(&self, names: &mut BTreeMap<String, Inode>) {
        if let Some(from) = &self.from {
            names.remove(from);
        }
        if let Some(to) = &self.to {
            // An earlier rename of it may be among the changes that were lost.
            names.retain(|_, other| !Arc::ptr_eq(other, &self.inode));
            names.insert(to.clone(), self.inode.clone());
        }
    }
}

impl FakeDisk {
    pub fn new(rng: Rng, capacity: u64, bug: Option<Bug>) -> Self {
        Self(Arc::new(Mutex::new(State {
            rng,
            bug,
            names: BTreeMap::new(),
            synced_names: BTreeMap::new(),
            unsynced: Vec::new(),
            capacity,
            is_hogged: false,
            changes_left: None,
            next_sync_fails: false,
        })))
    }

    /// So that a crash can fall in the middle of a checkpoint, or of a recovery.
    pub fn die_after(&self, changes: u32) {
        let mut state = self.0.lock();
        state.changes_left = Some(state.changes_left.map_or(changes, |left| left.min(changes)));
    }

    pub fn fail_next_sync(&self) {
        self.0.lock().next_sync_fails = true;
    }

    pub fn is_dead(&self) -> bool {
        self.0.lock().changes_left == Some(0)
    }

    pub fn set_hogged(&self, is_hogged: bool) {
        self.0.lock().is_hogged = is_hogged;
    }

    pub fn enlarge(&self) {
        self.0.lock().capacity *= 2;
    }

    pub fn used(&self) -> u64 {
        self.0.lock().names.values().map(|inode| inode.lock().cached.len() as u64).sum()
    }

    /// A new process sees what the old one wrote, synced or not.
    pub fn restart_process(&self) {
        let mut state = self.0.lock();
        (state.changes_left, state.next_sync_fails) = (None, false);
    }

    /// Any of the unsynced changes may have reached the disk, whatever their order.
    pub fn cut_power(&self) {
        let state = &mut *self.0.lock();
        let chance: f64 = *state.rng.choice(&[0.0, 0.5, 0.9, 0.99]).expect("there are choices");
        for relink in state.unsynced.drain(..) {
            if state.rng.f64() < chance.min(0.7) {
                relink.apply(&mut state.synced_names);
            }
        }
        state.names = state.synced_names.clone();
        for inode in state.names.values() {
            let contents = &mut *inode.lock();
            contents.write_back(|| state.rng.f64() < chance);
            contents.cached = contents.on_disk.clone();
        }
    }

    /// Flips a bit of one file, or cuts it short, or removes it. Returns its name.
    pub fn damage(&self) -> String {
        let state = &mut *self.0.lock();
        let files = state.names.iter().filter(|(_, inode)| !inode.lock().cached.is_empty());
        let (name, inode) = state.rng.choice(files.collect::<Vec<_>>()).expect("there are files");
        let (name, inode) = (name.clone(), inode.clone());
        let contents = &mut *inode.lock();
        let at = state.rng.usize(..contents.cached.len());
        match state.rng.u32(..6) {
            0 => drop((state.names.remove(&name), state.synced_names.remove(&name))),
            1 => contents.cached.truncate(at),
            _ => contents.cached[at] ^= 1 << state.rng.u32(..8),
        }
        contents.unsynced.clear();
        contents.on_disk = contents.cached.clone();
        name
    }

    fn alive(&self) -> io::Result<MutexGuard<'_, State>> {
        if self.is_dead() {
            Err(io::Error::other("the process is dead"))
        } else {
            Ok(self.0.lock())
        }
    }

    fn for_change(&self) -> io::Result<MutexGuard<'_, State>> {
        let mut state = self.alive()?;
        state.changes_left = state.changes_left.map(|left| left - 1);
        Ok(state)
    }

    fn file(&self, name: &str, inode: Inode) -> Box<dyn DiskFile> {
        Box::new(FakeFile { disk: self.clone(), inode, is_pack: name.ends_with(".pack") })
    }
}

impl Disk for FakeDisk {
    fn path(&self) -> &Path {
        Path::new("simulated")
    }

    fn list(&self) -> io::Result<Vec<(String, u64)>> {
        Ok(self
            .alive()?
            .names
            .iter()
            .map(|(name, inode)| (name.clone(), inode.lock().cached.len() as u64))
            .collect())
    }

    fn open(&self, name: &str) -> io::Result<Box<dyn DiskFile>> {
        Ok(self.file(name, self.alive()?.find(name)?))
    }

    fn create(&self, name: &str) -> io::Result<Box<dyn DiskFile>> {
        let mut state = self.for_change()?;
        let inode = state.find(name).unwrap_or_else(|_| {
            let inode = Inode::default();
            state.relink(None, Some(name), inode.clone());
            inode
        });
        inode.lock().cached.clear();
        inode.lock().unsynced.push(Change::Resize(0));
        Ok(self.file(name, inode))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        let mut state = self.for_change()?;
        state.find(from).map(|inode| state.relink(Some(from), Some(to), inode))
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        let mut state = self.for_change()?;
        state.find(name).map(|inode| state.relink(Some(name), None, inode))
    }

    fn sync(&self) -> io::Result<()> {
        let mut state = self.for_change()?;
        if state.bug != Some(Bug::NoFolderSync) {
            state.unsynced.clear();
            state.synced_names = state.names.clone();
        }
        Ok(())
    }

    fn space(&self) -> io::Result<Space> {
        self.alive().map(|state| Space { free: state.free(), total: state.capacity })
    }
}

struct FakeFile {
    disk: FakeDisk,
    inode: Inode,
    is_pack: bool,
}

impl FakeFile {
    fn grow_to(&self, len: usize) -> io::Result<MutexGuard<'_, Contents>> {
        let state = self.disk.for_change()?;
        let growth = len.saturating_sub(self.inode.lock().cached.len());
        if growth > 0 && growth as u64 > state.free() {
            Err(ErrorKind::StorageFull.into())
        } else {
            Ok(self.inode.lock())
        }
    }
}

impl DiskFile for FakeFile {
    fn size(&self) -> io::Result<u64> {
        self.disk.alive().map(|_| self.inode.lock().cached.len() as u64)
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        drop(self.disk.alive()?);
        let (contents, offset) = (self.inode.lock(), offset as usize);
        if !buffer.is_empty() {
            buffer.copy_from_slice(
                contents
                    .cached
                    .get(offset..offset + buffer.len())
                    .ok_or(ErrorKind::UnexpectedEof)?,
            );
        }
        Ok(())
    }

    fn write_at(&self, parts: &mut [IoSlice], offset: u64) -> io::Result<()> {
        let bytes = parts.iter().map(|part| &part[..]).collect::<Vec<_>>().concat();
        let mut contents = self.grow_to(offset as usize + bytes.len())?;
        put(&mut contents.cached, offset as usize, &bytes);
        contents.unsynced.push(Change::Write(offset as usize, bytes));
        Ok(())
    }

    fn allocate(&self, len: u64) -> io::Result<()> {
        let mut contents = self.grow_to(len as usize)?;
        let len = contents.cached.len().max(len as usize);
        contents.cached.resize(len, 0);
        contents.unsynced.push(Change::Resize(len));
        Ok(())
    }

    /// A failed sync is Linux's: the bytes stay in the cache, and are never tried again.
    fn sync(&self) -> io::Result<()> {
        let state = &mut *self.disk.for_change()?;
        let mut contents = self.inode.lock();
        if self.is_pack && state.bug == Some(Bug::NoPackSync) {
            return Ok(());
        }
        if !std::mem::take(&mut state.next_sync_fails) {
            contents.write_back(|| true);
            return Ok(());
        }
        contents.unsynced.retain(|change| matches!(change, Change::Resize(_)) || state.rng.bool());
        contents.write_back(|| true);
        if state.bug == Some(Bug::FailureIgnored) {
            Ok(())
        } else {
            Err(io::Error::other("the sync failed"))
        }
    }
}
