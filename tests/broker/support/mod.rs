//! What the tests share. Nothing here waits for longer than [`DEADLINE`].

mod api;
mod broker;
mod client;
mod cluster;
mod command;
mod network;
mod process;
mod queue;
mod raw;
mod sqs;
mod worker;

use std::time::{Duration, Instant, UNIX_EPOCH};

pub use self::api::{Api, PASSWORD};
pub use self::broker::Broker;
pub use self::client::{
    Client, Consumer, arguments, assert_refused_naming, dead_letter_to, delayed_by, failures,
    header, headers, latest_death, numbers, refusal, string, text,
};
pub use self::cluster::{Cluster, NAMES, SPARE};
pub use self::command::{Finished, finish, warren};
pub use self::process::{Places, Process};
pub use self::raw::Raw;
pub use self::sqs::Sqs;
pub use self::worker::{Relay, Worker};

/// Only a test that fails waits this long.
pub const DEADLINE: Duration = Duration::from_secs(30);

/// In milliseconds. No test sees the end of it.
pub const HOUR: i64 = 3_600_000;

/// The broker counts in whole milliseconds.
pub const ROUNDING: i64 = 3;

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

#[track_caller]
pub fn assert_waited(since: Instant, millis: i64) {
    let waited = since.elapsed().as_millis() as i64;
    assert!(waited + ROUNDING >= millis, "it took {waited} ms, which is sooner than {millis} ms");
}

pub fn unix_millis() -> i64 {
    UNIX_EPOCH.elapsed().unwrap().as_millis() as i64
}
