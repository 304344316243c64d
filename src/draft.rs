//! A file that only its owner can read, and that appears whole or not at all.

use std::fs::File;
use std::path::Path;

use anyhow::{Context, Result, bail};
use tempfile::NamedTempFile;

pub struct Draft<'a> {
    file: NamedTempFile,
    target: &'a Path,
}

impl<'a> Draft<'a> {
    pub fn of(target: &'a Path) -> Result<Self> {
        if target.metadata().is_ok_and(|found| !found.is_file()) {
            bail!("{} is not a regular file", target.display());
        }
        let file = NamedTempFile::new_in(folder_of(target));
        Ok(Self { file: file.with_context(|| cannot_write(target))?, target })
    }

    pub fn file(&self) -> &File {
        self.file.as_file()
    }

    /// Replaces the target, for good.
    pub fn keep(self) -> Result<()> {
        let Self { file, target } = self;
        let keep = || {
            file.as_file().sync_all()?;
            file.persist(target)?;
            File::open(folder_of(target))?.sync_all()
        };
        keep().with_context(|| cannot_write(target))
    }
}

pub fn cannot_write(path: &Path) -> String {
    format!("cannot write {}", path.display())
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|parent| *parent != Path::new("")).unwrap_or(Path::new("."))
}
