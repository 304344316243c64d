use std::io;
use std::path::PathBuf;

pub type Result<T> = std::result::Result<T, StoreError>;

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error("{}: {error}", path.display())]
    Io { path: PathBuf, error: io::Error },

    /// The one error that is worth trying again after.
    #[error("{}: the disk is full", path.display())]
    Full { path: PathBuf },

    /// What the disk holds is now unknown, and a second sync would report success regardless.
    #[error("{}: sync failed: {error}", path.display())]
    Sync { path: PathBuf, error: io::Error },

    #[error("{} is damaged: {problem}", path.display())]
    Damaged { path: PathBuf, problem: String },

    #[error("{} is not a Warren data folder", path.display())]
    NotOurs { path: PathBuf },

    #[error("the data folder {} is in use by another Warren", path.display())]
    Locked { path: PathBuf },

    #[error(
        "{} has format {found}, which a newer Warren wrote; this one reads format {}",
        path.display(),
        crate::FORMAT_VERSION
    )]
    NewerFormat { path: PathBuf, found: u32 },
}

impl StoreError {
    pub(crate) fn io(path: PathBuf, error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => Self::Full { path },
            _ => Self::Io { path, error },
        }
    }
}
