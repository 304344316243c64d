//! `warren definitions`.

use std::fs;
use std::io::{IsTerminal, Read, Write, stdin};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::json;
use ureq::http::Method;

use super::Admin;
use crate::api::{parse, read_whole};
use crate::draft::{Draft, cannot_write};
use crate::exit::Status;
use crate::output::{print, say};
use crate::table::harmless;

pub const EXAMPLES: &str = "\
Examples:
  warren definitions export definitions.json
  warren definitions import definitions.json
  warren definitions export --vhost staging | warren definitions import --vhost test";

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
    /// Only what is in this vhost, without users or permissions [default: the whole broker]
    #[arg(long, global = true, value_name = "NAME")]
    vhost: Option<String>,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Save users, vhosts, permissions, policies, queues, exchanges and bindings as JSON
    Export {
        /// Only its owner can read it, as it holds password hashes [default: standard output]
        file: Option<PathBuf>,
    },
    /// Add what a file of Warren's or RabbitMQ's defines. If any of it is invalid, nothing is
    Import {
        /// [default: standard input]
        file: Option<PathBuf>,
    },
}

#[derive(Default, Deserialize)]
struct Imported {
    #[serde(default)]
    skipped: Vec<String>,
}

pub fn run(admin: &Admin, Args { command, vhost }: Args) -> Result<()> {
    let path = Vec::from_iter(["definitions"].into_iter().chain(vhost.as_deref()));
    let (Command::Export { file } | Command::Import { file }) = &command;
    let file = file.as_deref().filter(|file| *file != Path::new("-"));
    match command {
        Command::Export { .. } => export(admin, &path, file),
        Command::Import { .. } => import(admin, &path, file),
    }
}

fn export(admin: &Admin, path: &[&str], file: Option<&Path>) -> Result<()> {
    let definitions = download(admin, path).context("cannot export the definitions")?;
    let Some(file) = file else { return print(definitions) };
    let draft = Draft::of(file)?;
    draft.file().write_all(&definitions).with_context(|| cannot_write(file))?;
    draft.keep()?;
    let name = file.to_string_lossy();
    let json = json!({ "action": "exported", "file": name });
    admin.done(format!("exported the definitions to {name}"), json)
}

fn download(admin: &Admin, path: &[&str]) -> Result<Vec<u8>> {
    let mut definitions = read_whole(admin.api.call(Method::GET, path, None)?)?;
    // Half an answer, or a proxy's login page, must not replace a good file.
    parse::<IgnoredAny>(&definitions[..])?;
    if !definitions.ends_with(b"\n") {
        definitions.push(b'\n');
    }
    Ok(definitions)
}

fn import(admin: &Admin, path: &[&str], file: Option<&Path>) -> Result<()> {
    let source = file.map_or("standard input".into(), Path::to_string_lossy);
    let definitions = read(file).with_context(|| format!("cannot read {source}"))?;
    let Imported { skipped } =
        upload(admin, path, &definitions).with_context(|| format!("cannot import {source}"))?;
    if !admin.json {
        skipped.iter().try_for_each(|entry| say(format!("skipped: {}", harmless(entry))))?;
    }
    admin.done(format!("imported {source}"), json!({ "action": "imported", "skipped": skipped }))
}

fn read(file: Option<&Path>) -> Result<Vec<u8>> {
    if let Some(file) = file {
        return Ok(fs::read(file)?);
    }
    ensure!(!stdin().is_terminal(), Status::Usage.because("it is a terminal: name a file"));
    let mut bytes = Vec::new();
    stdin().read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// The bytes go as they are, so that the place that the broker names in an error is right.
fn upload(admin: &Admin, path: &[&str], definitions: &[u8]) -> Result<Imported> {
    let answer = read_whole(admin.api.send(Method::POST, path, &[], definitions)?)?;
    if answer.is_empty() { Ok(Imported::default()) } else { parse(&answer[..]) }
}
