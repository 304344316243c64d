//! `warren verify`: checks a data folder offline.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Result, bail};
use warren_store::{Folder, Loss};

use crate::output::say;
use crate::progress::{MessageBar, counted, summary};

#[derive(clap::Args)]
pub struct Args {
    /// The folder to check
    #[arg(long, env = "WARREN_DATA_DIR", value_name = "DIR", default_value = "./warren-data")]
    data_dir: PathBuf,

    /// If it is damaged, give up what cannot be read, so that the broker starts with the rest
    #[arg(long)]
    salvage: bool,
}

pub fn run(args: Args) -> Result<()> {
    let folder = Arc::new(Folder::open(&args.data_dir, args.salvage)?);
    let mut bar = MessageBar::new();
    let report = warren_store::verify(folder, args.salvage, |progress| bar.show(progress))?;
    drop(bar);
    let (place, readable) = (args.data_dir.display(), summary(report.messages, report.queues));
    if report.damage.is_empty() {
        return say(format!("{place} is sound: {readable}"));
    }

    for (path, problem) in &report.damage {
        say(format!("damaged: {}: {problem}", path.display()))?;
    }
    for Loss { vhost, queue, messages } in &report.losses {
        say(format!(
            "lost: {} of queue {queue:?} in vhost {vhost:?}",
            counted(*messages, "message")
        ))?;
    }
    if report.has_log_gap {
        say("lost: part of the log, which may have held any messages, acks or declarations")?;
    }
    if !args.salvage {
        bail!("{place} is damaged; with --salvage it would keep {readable}");
    }
    say(format!("salvaged {readable}: the broker can start on {place} again"))
}
