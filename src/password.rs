//! Ways to give a password that keep it out of the process list and the shell's history.

use std::io::{self, IsTerminal, stderr, stdin};
use std::path::PathBuf;
use std::{env, fs};

use anyhow::{Context, Result, bail, ensure};

use crate::exit::Status;

const VARIABLE: &str = "WARREN_PASSWORD";

/// The caller's own, for a URL that names a user and no password.
pub fn of_caller(user: &str) -> Result<String> {
    if let Some(password) = env::var_os(VARIABLE).filter(|password| !password.is_empty()) {
        return password.into_string().ok().with_context(|| format!("{VARIABLE} is not UTF-8"));
    }
    // Standard input may well be a file of messages, so it tells nothing about who is there.
    if !stderr().is_terminal() {
        let advice = format!("the URL has no password for user {user:?}: set {VARIABLE}");
        bail!(Status::Usage.because(advice));
    }
    prompt(&format!("Password of {user:?}: "))
}

#[derive(clap::Args)]
#[group(multiple = false)]
pub struct NewPassword {
    /// Read the password from standard input [default: ask on the terminal]
    #[arg(long)]
    password_stdin: bool,
    /// Read the password from this file
    #[arg(long, value_name = "FILE")]
    password_file: Option<PathBuf>,
    /// Have no password, so that only a client certificate can log in
    #[arg(long)]
    no_password: bool,
}

impl NewPassword {
    pub fn read(&self, user: &str) -> Result<Option<String>> {
        let text = if self.no_password {
            return Ok(None);
        } else if let Some(path) = &self.password_file {
            fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))?
        } else if stdin().is_terminal() {
            let password = prompt(&format!("New password of {user:?}: "))?;
            ensure!(prompt("Once more: ")? == password, "the two passwords differ");
            password
        } else if self.password_stdin {
            io::read_to_string(stdin()).context("cannot read standard input")?
        } else {
            bail!(Status::Usage.because("give --password-stdin, --password-file or --no-password"));
        };
        let password = text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']);
        ensure!(!password.is_empty(), "the password is empty");
        ensure!(!password.contains(['\r', '\n']), "the password is more than one line");
        Ok(Some(password.to_owned()))
    }
}

fn prompt(question: &str) -> Result<String> {
    rpassword::prompt_password(question).context("cannot read a password from the terminal")
}
