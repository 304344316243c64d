//! What the tests share. Nothing here waits for longer than [`DEADLINE`].

mod broker;
mod client;
mod cluster;
mod command;
mod network;
mod process;
mod raw;
mod worker;

use std::time::{Duration, Instant};

pub use self::broker::Broker;
pub use self::client::{
    Client, Consumer, arguments, dead_letter_to, header, latest_death, refusal, string, text,
};
pub use self::cluster::{Cluster, NAMES, SPARE};
pub use self::command::{Finished, finish, warren};
pub use self::process::{Places, Process};
pub use self::raw::Raw;
pub use self::worker::{Relay, Worker};

/// Only a test that fails waits this long.
pub const DEADLINE: Duration = Duration::from_secs(30);

const POLL_INTERVAL: Duration = Duration::from_millis(5);

pub async fn in_time<T>(future: impl Future<Output = T>) -> T {
    tokio::time::timeout(DEADLINE, future).await.expect("the deadline passed")
}

/// Asks again and again, until there is an answer.
pub async fn eventually<T>(what: &str, mut ask: impl AsyncFnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(answer) = ask().await {
            return answer;
        }
        assert!(start.elapsed() < DEADLINE, "the deadline passed while waiting for {what}");
        tokio::time::sleep(POLL_INTERVAL).await;
    }
}
