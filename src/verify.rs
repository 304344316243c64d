//! `warren verify`: checks a data folder offline.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Result, bail};
use warren_store::{Folder, Loss};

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
        println!("{place} is sound: {readable}");
        return Ok(());
    }

    for (path, problem) in &report.damage {
        println!("damaged: {}: {problem}", path.display());
    }
    for Loss { vhost, queue, messages } in &report.losses {
        println!("lost: {} of queue {queue:?} in vhost {vhost:?}", counted(*messages, "message"));
    }
    if report.has_log_gap {
        println!("lost: part of the log, which may have held any messages, acks or declarations");
    }
    if !args.salvage {
        bail!("{place} is damaged; with --salvage it would keep {readable}");
    }
    println!("salvaged {readable}: the broker can start on {place} again");
    Ok(())
}
