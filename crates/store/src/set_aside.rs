//! Empties a damaged folder so that a node can fetch its data anew, and keeps the old files until
//! it has.

use std::fs;
use std::os::unix::fs::DirBuilderExt;
use std::sync::Arc;

use crate::files::Files;
use crate::recover::{UNFINISHED, is_ours};
use crate::{Disk, Folder, Result, Store, StoreError};

const SUBFOLDER: &str = "damaged";

impl Folder {
    /// The folder is new from the first step on, so a crash cannot leave half of the old one.
    pub fn set_aside(self: &Arc<Self>) -> Result<()> {
        let (files, aside) = (Files(self.clone()), self.path().join(SUBFOLDER));
        // Files that are there already are from before an unfinished repair, and so are the fuller.
        let is_first = !aside.exists();
        let made = fs::DirBuilder::new().recursive(true).mode(0o700).create(&aside);
        made.map_err(|error| StoreError::io(aside, error))?;
        files.create(UNFINISHED)?;
        files.sync()?;
        for name in files.list()?.keys().filter(|name| is_ours(name) && *name != UNFINISHED) {
            match is_first {
                true => files.rename(name, &format!("{SUBFOLDER}/{name}"))?,
                false => files.remove(name)?,
            }
        }
        files.sync()
    }
}

impl Store {
    /// Returns whether there was anything to delete.
    pub fn discard_set_aside(&self) -> Result<bool> {
        let aside = self.path().join(SUBFOLDER);
        if !aside.exists() {
            return Ok(false);
        }
        fs::remove_dir_all(&aside).map(|()| true).map_err(|error| StoreError::io(aside, error))
    }
}
