//! `warren dead redrive`.

use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use warren_store::Progress;

use super::Choice;
use super::queue::{Queue, Redrive, id_of};
use crate::output::say;
use crate::progress::{MessageBar, counted};

/// Few enough for the broker's limit on the size of a request.
const IDS_PER_REQUEST: usize = 10_000;
const POLL_INTERVAL: Duration = Duration::from_millis(100);

pub fn run(queue: &Queue, choice: &Choice, limit: Option<u64>, rate: Option<u32>) -> Result<()> {
    let state = choice.state_or_guess(queue)?;
    let ids = match limit {
        Some(limit) => {
            let messages = queue.browse(state, limit);
            Some(messages.map(|message| Ok(id_of(&message?).to_owned())).collect::<Result<_>>()?)
        }
        None => Some(choice.ids.clone()).filter(|ids| !ids.is_empty()),
    };
    let requests = match &ids {
        Some(ids) => ids.chunks(IDS_PER_REQUEST).map(Some).collect(),
        None => vec![None],
    };

    let mut total = Redrive::default();
    for ids in requests {
        let redrive = queue.redrive(state, ids, rate)?;
        total.messages += redrive.messages;
        total.left +=
            follow(queue, &redrive).context("lost sight of the redrive, which goes on")?;
    }

    if choice.json {
        say(serde_json::to_string(&total)?)?;
    } else {
        say(format!(
            "redrove {}",
            counted(total.messages - total.left, &format!("{state} message"))
        ))?;
    }
    ensure!(
        total.left == 0,
        "left {} in queue {:?}: the queue to go back to is gone, full or unknown",
        counted(total.left, "message"),
        choice.queue
    );
    choice.check_found(total.messages, state)
}

/// Waits for the broker to finish, and returns how many messages it could not move.
fn follow(queue: &Queue, redrive: &Redrive) -> Result<u64> {
    let (total, mut pending, mut bar) = (redrive.messages, redrive.pending, MessageBar::new());
    let mut left = redrive.left;
    while pending > 0 {
        bar.show(Progress { total, messages: total.saturating_sub(pending), queues: 1 });
        sleep(POLL_INTERVAL);
        let counts = queue.count_again()?;
        (pending, left) = (counts.messages_redriving, left.max(counts.messages_not_redriven));
    }
    Ok(left)
}
