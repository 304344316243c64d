//! Counts with their rates and history, as RabbitMQ lays them out.

use serde_json::{Map, Value, json};
use warren_core::{Count, Depth, Point, Reading};

pub(crate) const OF_A_QUEUE: [(&str, Count); 10] = [
    ("publish", Count::Published),
    ("deliver_get", Count::Delivered),
    ("deliver", Count::Pushed),
    ("deliver_no_ack", Count::PushedWithNoAck),
    ("get", Count::Got),
    ("get_no_ack", Count::GotWithNoAck),
    ("get_empty", Count::GotNothing),
    ("redeliver", Count::Redelivered),
    ("ack", Count::Acked),
    ("dead_letter", Count::DeadLettered),
];
const OF_PUBLISHERS: [(&str, Count); 3] = [
    ("confirm", Count::Confirmed),
    ("drop_unroutable", Count::DroppedUnroutable),
    ("return_unroutable", Count::ReturnedUnroutable),
];
pub(crate) const CHURN: [(&str, Count); 7] = [
    ("connection_created", Count::ConnectionsOpened),
    ("connection_closed", Count::ConnectionsClosed),
    ("channel_created", Count::ChannelsOpened),
    ("channel_closed", Count::ChannelsClosed),
    ("queue_declared", Count::QueuesDeclared),
    ("queue_created", Count::QueuesCreated),
    ("queue_deleted", Count::QueuesDeleted),
];

pub(crate) fn counts<'a>(
    reading: &Reading,
    names: impl IntoIterator<Item = &'a (&'a str, Count)>,
) -> Value {
    let mut object = Map::new();
    for &(name, count) in names {
        object.insert(name.into(), reading.counts[count].into());
        object.insert(
            format!("{name}_details"),
            details(reading, reading.rates[count], |it| it.counts[count]),
        );
    }
    object.into()
}

pub(crate) fn of_a_vhost(reading: &Reading) -> Value {
    counts(reading, OF_A_QUEUE.iter().chain(&OF_PUBLISHERS))
}

pub(crate) fn depth(depth: &Depth, reading: &Reading) -> Value {
    let [ready, leased] = reading.growth;
    let mut object = json!({
        "messages": depth.ready + depth.leased,
        "messages_details": details(reading, ready + leased, |it| it.depth.ready + it.depth.leased),
        "messages_ready": depth.ready,
        "messages_ready_details": details(reading, ready, |it| it.depth.ready),
        "messages_unacknowledged": depth.leased,
        "messages_unacknowledged_details": details(reading, leased, |it| it.depth.leased),
        "messages_delayed": depth.delayed,
        "messages_parked": depth.parked,
        "oldest_message_age_ms": depth.oldest_age,
    });
    if !reading.history.is_empty() {
        object["oldest_message_age_ms_details"] =
            json!({ "samples": samples(reading, |it| it.depth.oldest_age.unwrap_or(0)) });
    }
    object
}

fn details(reading: &Reading, rate: f64, of: impl Fn(&Point) -> u64) -> Value {
    let mut details = json!({ "rate": (rate * 10.0).round() / 10.0 });
    if let [newest, .., oldest] = &reading.history[..] {
        let sum: f64 = reading.history.iter().map(|point| of(point) as f64).sum();
        details["avg"] = (sum / reading.history.len() as f64).into();
        details["avg_rate"] = ((of(newest) as f64 - of(oldest) as f64) * 1000.0
            / (newest.time - oldest.time) as f64)
            .into();
        details["samples"] = samples(reading, of);
    }
    details
}

fn samples(reading: &Reading, of: impl Fn(&Point) -> u64) -> Value {
    reading
        .history
        .iter()
        .map(|point| json!({ "sample": of(point), "timestamp": point.time }))
        .collect()
}
