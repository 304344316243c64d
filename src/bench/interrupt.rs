//! Turns Ctrl-C and SIGTERM into an error, so that a run can clean up after itself.

use std::process;

use anyhow::{Result, bail, ensure};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;

pub struct Interrupt(watch::Receiver<bool>);

impl Interrupt {
    /// A second signal ends the process at once.
    pub fn listen() -> Result<Self> {
        let mut ctrl_c = signal(SignalKind::interrupt())?;
        let mut terminate = signal(SignalKind::terminate())?;
        let (interrupted, receiver) = watch::channel(false);
        tokio::spawn(async move {
            loop {
                tokio::select! {
                    _ = ctrl_c.recv() => {}
                    _ = terminate.recv() => {}
                }
                if interrupted.send_replace(true) {
                    process::exit(1);
                }
            }
        });
        Ok(Self(receiver))
    }

    pub fn check(&self) -> Result<()> {
        ensure!(!*self.0.borrow(), "interrupted");
        Ok(())
    }

    /// Runs `work` until it ends or a signal comes.
    pub async fn guard<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let mut interrupted = self.0.clone();
        tokio::select! {
            result = work => result,
            _ = interrupted.wait_for(|&yes| yes) => bail!("interrupted"),
        }
    }
}
