//! `warren backup` and `warren restore`.

use std::fs::File;
use std::io::{self, BufReader, Read, Write};
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use ureq::http::Method;
use warren_store::{ArchiveError, Folder};

use crate::api::ApiArgs;
use crate::draft::Draft;
use crate::output::say;
use crate::progress::MessageBar;

const BUFFER: usize = 256 << 10;

#[derive(clap::Args)]
pub struct BackupArgs {
    /// Where to put it. A file of this name is replaced only once the backup is whole
    file: PathBuf,

    #[command(flatten)]
    api: ApiArgs,
}

#[derive(clap::Args)]
pub struct RestoreArgs {
    /// The backup
    file: PathBuf,

    /// A folder that holds no data of Warren's. It is made if it is missing
    #[arg(long, env = "WARREN_DATA_DIR", value_name = "DIR", default_value = "./warren-data")]
    data_dir: PathBuf,
}

pub fn backup(args: BackupArgs) -> Result<()> {
    let name = args.file.display();
    // Private, as it holds messages and password hashes.
    let draft = Draft::of(&args.file)?;
    let download =
        args.api.open()?.call(Method::GET, &["backup"], None).context("cannot get a backup")?;
    let saved = Saved { from: download, to: draft.file() };
    let mut bar = MessageBar::new();
    match warren_store::check_archive(BufReader::with_capacity(BUFFER, saved), |progress| {
        bar.show(progress)
    }) {
        Err(ArchiveError::Truncated) => bail!("the broker broke the backup off; its log says why"),
        other => other.with_context(|| format!("no backup was saved to {name}"))?,
    }
    draft.keep()?;
    say(format!("saved {} to {name}", bar.finish()))
}

pub fn restore(args: RestoreArgs) -> Result<()> {
    let (name, place) = (args.file.display(), args.data_dir.display());
    let file = File::open(&args.file).with_context(|| format!("cannot read {name}"))?;
    let folder = Arc::new(Folder::create(&args.data_dir)?);
    let (input, mut bar) = (BufReader::with_capacity(BUFFER, file), MessageBar::new());
    warren_store::restore(folder, warren_engine::store_options(None), input, |progress| {
        bar.show(progress)
    })
    .with_context(|| format!("cannot restore {name} to {place}"))?;
    say(format!("restored {} to {place}", bar.finish()))
}

/// Writes down all that is read through it, so that a backup is checked as it is saved.
struct Saved<'a, R> {
    from: R,
    to: &'a File,
}

impl<R: Read> Read for Saved<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let len = self.from.read(buffer)?;
        self.to.write_all(&buffer[..len]).map(|()| len)
    }
}
