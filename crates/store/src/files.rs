//! The files of a data folder by what they are, with errors that name them.

use std::collections::BTreeMap;
use std::io::{self, IoSlice};
use std::path::PathBuf;
use std::sync::Arc;

use warren_core::FileId;

use crate::{Disk, DiskFile, Result, Space, StoreError};

pub(crate) fn name_of(id: FileId) -> String {
    match id {
        FileId::Segment(number) => format!("{number:012}.log"),
        FileId::Pack(number) => format!("{number:012}.pack"),
    }
}

pub(crate) fn id_of(name: &str) -> Option<FileId> {
    let id = match name.split_once('.')? {
        (number, "log") => FileId::Segment(number.parse().ok()?),
        (number, "pack") => FileId::Pack(number.parse().ok()?),
        _ => return None,
    };
    // The folder may hold other people's files too.
    (name_of(id) == name).then_some(id)
}

#[derive(Clone)]
pub(crate) struct Files(pub Arc<dyn Disk>);

impl Files {
    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn damaged(&self, name: &str, problem: impl Into<String>) -> StoreError {
        StoreError::Damaged { path: self.path(name), problem: problem.into() }
    }

    fn about_folder<T>(&self, result: io::Result<T>) -> Result<T> {
        result.map_err(|error| StoreError::io(self.0.path().into(), error))
    }

    fn about<T>(&self, name: &str, result: io::Result<T>) -> Result<T> {
        result.map_err(|error| match error.kind() {
            io::ErrorKind::NotFound => self.damaged(name, "the file is missing"),
            _ => StoreError::io(self.path(name), error),
        })
    }

    pub fn list(&self) -> Result<BTreeMap<String, u64>> {
        self.about_folder(self.0.list()).map(BTreeMap::from_iter)
    }

    /// The length of every segment and pack.
    pub fn list_data(&self) -> Result<BTreeMap<FileId, u64>> {
        Ok(self.list()?.into_iter().filter_map(|(name, len)| Some((id_of(&name)?, len))).collect())
    }

    pub fn open(&self, name: &str) -> Result<Handle> {
        Ok(Handle { file: self.about(name, self.0.open(name))?, path: self.path(name) })
    }

    pub fn create(&self, name: &str) -> Result<Handle> {
        Ok(Handle { file: self.about(name, self.0.create(name))?, path: self.path(name) })
    }

    pub fn rename(&self, from: &str, to: &str) -> Result<()> {
        self.about(from, self.0.rename(from, to))
    }

    /// A file that is not there counts as removed.
    pub fn remove(&self, name: &str) -> Result<()> {
        match self.0.remove(name) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            other => self.about(name, other),
        }
    }

    pub fn sync(&self) -> Result<()> {
        self.0.sync().map_err(|error| StoreError::Sync { path: self.0.path().into(), error })
    }

    pub fn space(&self) -> Result<Space> {
        self.about_folder(self.0.space())
    }
}

pub(crate) struct Handle {
    file: Box<dyn DiskFile>,
    path: PathBuf,
}

impl Handle {
    pub fn damaged(&self, problem: impl Into<String>) -> StoreError {
        StoreError::Damaged { path: self.path.clone(), problem: problem.into() }
    }

    fn about<T>(&self, result: io::Result<T>) -> Result<T> {
        result.map_err(|error| match error.kind() {
            io::ErrorKind::UnexpectedEof => self.damaged("the file has been cut short"),
            _ => StoreError::io(self.path.clone(), error),
        })
    }

    pub fn size(&self) -> Result<u64> {
        self.about(self.file.size())
    }

    /// Appends `len` bytes from `offset` to `out`.
    pub fn read_onto(&self, out: &mut Vec<u8>, offset: u64, len: u64) -> Result<()> {
        let start = out.len();
        out.resize(start + len as usize, 0);
        self.about(self.file.read_at(&mut out[start..], offset))
    }

    pub fn read(&self, offset: u64, len: u64) -> Result<Vec<u8>> {
        let mut bytes = vec![0; len as usize];
        self.about(self.file.read_at(&mut bytes, offset)).map(|()| bytes)
    }

    pub fn write<'a>(&self, offset: u64, parts: impl IntoIterator<Item = &'a [u8]>) -> Result<()> {
        let mut parts: Vec<_> = parts.into_iter().map(IoSlice::new).collect();
        self.about(self.file.write_at(&mut parts, offset))
    }

    pub fn allocate(&self, len: u64) -> Result<()> {
        self.about(self.file.allocate(len))
    }

    pub fn sync(&self) -> Result<()> {
        self.file.sync().map_err(|error| StoreError::Sync { path: self.path.clone(), error })
    }
}
