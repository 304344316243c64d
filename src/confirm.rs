//! Asking before something is destroyed.

use std::io::{IsTerminal, Write, stderr, stdin};

use anyhow::{Result, ensure};

use crate::exit::Status;

#[derive(clap::Args)]
pub struct Confirm {
    /// Do not ask. Needed when there is no terminal to ask on
    #[arg(long, short)]
    yes: bool,
}

impl Confirm {
    pub fn ask(&self, deed: &str) -> Result<()> {
        if self.yes { Ok(()) } else { ask(deed, "--yes") }
    }
}

/// `deed` starts with a verb and says what would be lost. `flag` is how a script agrees to it.
pub fn ask(deed: &str, flag: &str) -> Result<()> {
    ensure!(stdin().is_terminal(), Status::Usage.because(format!("give {flag} to {deed}")));
    write!(stderr(), "This will {deed}. Go on? [y/N] ")?;
    let mut answer = String::new();
    stdin().read_line(&mut answer)?;
    ensure!(matches!(answer.trim().to_lowercase().as_str(), "y" | "yes"), "nothing was changed");
    Ok(())
}
