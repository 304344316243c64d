//! `warren backup` and `warren restore`.

use std::fs::File;
use std::io::{self, BufReader, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use percent_encoding::percent_decode_str;
use tempfile::NamedTempFile;
use url::Url;
use warren_store::{ArchiveError, Folder};

use crate::progress::MessageBar;

const BUFFER: usize = 256 << 10;

#[derive(clap::Args)]
pub struct BackupArgs {
    /// Where to put it. A file of this name is replaced only once the backup is whole
    file: PathBuf,

    /// The broker, as http://USER:PASSWORD@HOST:PORT. The user must be an administrator
    // Kept as text because clap quotes a value that fails to parse, password and all.
    #[arg(
        long,
        env = "WARREN_HTTP_URL",
        hide_env_values = true,
        default_value = "http://localhost:15672"
    )]
    http_url: String,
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
    if args.file.metadata().is_ok_and(|found| !found.is_file()) {
        bail!("{name} is not a regular file");
    }
    let folder =
        args.file.parent().filter(|parent| *parent != Path::new("")).unwrap_or(Path::new("."));
    // Readable by its owner alone, as it holds messages and password hashes.
    let draft = NamedTempFile::new_in(folder).with_context(|| format!("cannot write {name}"))?;
    let saved = Saved { from: download(&args.http_url)?, to: draft.as_file() };
    let mut bar = MessageBar::new();
    match warren_store::check_archive(BufReader::with_capacity(BUFFER, saved), |progress| {
        bar.show(progress)
    }) {
        Err(ArchiveError::Truncated) => bail!("the broker broke the backup off; its log says why"),
        other => other.with_context(|| format!("no backup was saved to {name}"))?,
    }
    let keep = || {
        draft.as_file().sync_all()?;
        draft.persist(&args.file)?;
        File::open(folder)?.sync_all()
    };
    keep().with_context(|| format!("cannot write {name}"))?;
    println!("saved {} to {name}", bar.finish());
    Ok(())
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
    println!("restored {} to {place}", bar.finish());
    Ok(())
}

fn download(address: &str) -> Result<impl Read + use<>> {
    let url = Url::parse(address).ok().filter(|url| url.scheme() == "http");
    let url = url.context("bad HTTP URL: expected http://USER:PASSWORD@HOST:PORT")?;
    let (user, password) = match url.username() {
        "" => ("guest", "guest"),
        user => (user, url.password().unwrap_or_default()),
    };
    let login: Vec<u8> = [user, ":", password].into_iter().flat_map(percent_decode_str).collect();
    let base =
        format!("{}{}", url.origin().ascii_serialization(), url.path().trim_end_matches('/'));

    // No proxy: one named in the environment would be shown the password and every message.
    let config =
        ureq::Agent::config_builder().proxy(None).timeout_connect(Some(Duration::from_secs(10)));
    let request = config.build().new_agent().get(format!("{base}/api/backup"));
    match request.header("Authorization", format!("Basic {}", STANDARD.encode(login))).call() {
        Ok(response) => Ok(response.into_body().into_reader()),
        Err(ureq::Error::StatusCode(401)) => {
            bail!("{base} refused user {user:?}: a backup takes an administrator's login")
        }
        Err(error) => Err(error).with_context(|| format!("cannot get a backup from {base}")),
    }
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
