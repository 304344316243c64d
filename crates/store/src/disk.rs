//! All that the store asks of a file system.

use std::fs::{self, File, TryLockError};
use std::io::{self, IoSlice};
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::FallocateFlags;
use rustix::io::Errno;

use crate::{Result, StoreError};

/// One flat folder. No change to it is certain to survive a power cut until it has been synced.
pub trait Disk: Send + Sync {
    fn path(&self) -> &Path;
    /// The name and length of every file.
    fn list(&self) -> io::Result<Vec<(String, u64)>>;
    fn open(&self, name: &str) -> io::Result<Box<dyn DiskFile>>;
    /// Empties the file if it exists.
    fn create(&self, name: &str) -> io::Result<Box<dyn DiskFile>>;
    fn rename(&self, from: &str, to: &str) -> io::Result<()>;
    fn remove(&self, name: &str) -> io::Result<()>;
    /// Makes creations, renames and removals durable.
    fn sync(&self) -> io::Result<()>;
    fn space(&self) -> io::Result<Space>;
}

pub trait DiskFile: Send + Sync {
    fn size(&self) -> io::Result<u64>;
    /// Fills `buffer`, or fails.
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()>;
    /// Writes all of `parts`, or fails.
    fn write_at(&self, parts: &mut [IoSlice], offset: u64) -> io::Result<()>;
    /// Makes the file at least this long, and claims the space.
    fn allocate(&self, len: u64) -> io::Result<()>;
    fn sync(&self) -> io::Result<()>;
}

#[derive(Debug, Clone, Copy)]
pub struct Space {
    pub free: u64,
    pub total: u64,
}

/// A real folder, locked against other processes for as long as this lives.
pub struct Folder {
    path: PathBuf,
    handle: File,
    is_writable: bool,
}

impl Folder {
    /// Makes the folder, readable by its owner alone, if it is missing.
    pub fn create(path: &Path) -> Result<Self> {
        let create = || {
            let absolute = std::path::absolute(path)?;
            let missing = absolute.ancestors().take_while(|folder| !folder.exists()).count();
            fs::DirBuilder::new().recursive(true).mode(0o700).create(path)?;
            // A new folder, and so all that is confirmed in it, lasts only once its parent is synced.
            absolute
                .ancestors()
                .skip(1)
                .take(missing)
                .try_for_each(|parent| File::open(parent)?.sync_all())
        };
        create().map_err(|error| StoreError::io(path.into(), error))?;
        Self::open(path, true)
    }

    pub fn open(path: &Path, is_writable: bool) -> Result<Self> {
        let handle = File::open(path).map_err(|error| StoreError::io(path.into(), error))?;
        match handle.try_lock() {
            Ok(()) => Ok(Self { path: path.into(), handle, is_writable }),
            Err(TryLockError::WouldBlock) => Err(StoreError::Locked { path: path.into() }),
            Err(TryLockError::Error(error)) => Err(StoreError::io(path.into(), error)),
        }
    }

    fn open_file(&self, name: &str, create: bool) -> io::Result<Box<dyn DiskFile>> {
        let mut options = File::options();
        options.read(true).write(self.is_writable).create(create).truncate(create).mode(0o600);
        Ok(Box::new(options.open(self.path.join(name))?))
    }
}

impl Disk for Folder {
    fn path(&self) -> &Path {
        &self.path
    }

    fn list(&self) -> io::Result<Vec<(String, u64)>> {
        let describe = |entry: fs::DirEntry| {
            Ok((entry.file_name().to_string_lossy().into(), entry.metadata()?.len()))
        };
        fs::read_dir(&self.path)?.map(|entry| describe(entry?)).collect()
    }

    fn open(&self, name: &str) -> io::Result<Box<dyn DiskFile>> {
        self.open_file(name, false)
    }

    fn create(&self, name: &str) -> io::Result<Box<dyn DiskFile>> {
        self.open_file(name, true)
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        fs::rename(self.path.join(from), self.path.join(to))
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        fs::remove_file(self.path.join(name))
    }

    fn sync(&self) -> io::Result<()> {
        self.handle.sync_all()
    }

    fn space(&self) -> io::Result<Space> {
        let volume = rustix::fs::fstatvfs(&self.handle)?;
        Ok(Space {
            free: volume.f_bavail * volume.f_frsize,
            total: volume.f_blocks * volume.f_frsize,
        })
    }
}

impl DiskFile for File {
    fn size(&self) -> io::Result<u64> {
        Ok(self.metadata()?.len())
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        self.read_exact_at(buffer, offset)
    }

    fn write_at(&self, mut parts: &mut [IoSlice], mut offset: u64) -> io::Result<()> {
        IoSlice::advance_slices(&mut parts, 0);
        while !parts.is_empty() {
            let written = rustix::io::retry_on_intr(|| rustix::io::pwritev(self, parts, offset))?;
            IoSlice::advance_slices(&mut parts, written);
            offset += written as u64;
        }
        Ok(())
    }

    fn allocate(&self, len: u64) -> io::Result<()> {
        match rustix::io::retry_on_intr(|| {
            rustix::fs::fallocate(self, FallocateFlags::empty(), 0, len)
        }) {
            // Some network and copy-on-write file systems cannot promise space.
            Err(Errno::OPNOTSUPP) => self.set_len(len.max(self.size()?)),
            other => Ok(other?),
        }
    }

    fn sync(&self) -> io::Result<()> {
        self.sync_data()
    }
}
