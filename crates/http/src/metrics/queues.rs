//! The metrics of each queue.

use std::sync::LazyLock;

use warren_core::{Count, Histogram, QueueSummary, Traffic};

use super::text::{Text, bound_labels, labels};

#[derive(Clone, Copy)]
pub(super) struct Family {
    pub name: &'static str,
    pub kind: &'static str,
    pub help: &'static str,
    /// Is given the queue's labels.
    pub write: fn(&mut Text, &str, &QueueSummary),
}

const fn family(
    name: &'static str,
    kind: &'static str,
    help: &'static str,
    write: fn(&mut Text, &str, &QueueSummary),
) -> Family {
    Family { name, kind, help, write }
}

/// RabbitMQ's, each with the `family` that asks for it.
pub(super) const COMPATIBLE: [(&str, Family); 7] = [
    (
        "queue_coarse_metrics",
        family("info", "gauge", "Its type", |text, of, it| {
            text.whole(
                &[of, &labels(&[("queue_type", it.spec.kind()), ("membership", "leader")])],
                1,
            )
        }),
    ),
    (
        "queue_coarse_metrics",
        family("messages", "gauge", "Ready or unacked", |text, of, it| {
            text.whole(&[of], it.depth.ready + it.depth.leased)
        }),
    ),
    (
        "queue_coarse_metrics",
        family("messages_ready", "gauge", "Ready", |text, of, it| {
            text.whole(&[of], it.depth.ready)
        }),
    ),
    (
        "queue_coarse_metrics",
        family("messages_unacked", "gauge", "Held by consumers", |text, of, it| {
            text.whole(&[of], it.depth.leased)
        }),
    ),
    ("queue_consumer_count", CONSUMERS),
    ("queue_metrics", UTILISATION),
    (
        "queue_metrics",
        family(
            "messages_bytes",
            "gauge",
            "The bodies of those that are ready or unacked",
            |text, of, it| text.whole(&[of], it.ready_bytes + it.leased_bytes),
        ),
    ),
];

const CONSUMERS: Family = family("consumers", "gauge", "Consumers", |text, of, it| {
    text.whole(&[of], it.consumers.into())
});
const UTILISATION: Family = family(
    "consumer_utilisation",
    "gauge",
    "The share of time in which a ready message could leave at once",
    |text, of, it| {
        if it.consumers > 0 {
            text.fraction(&[of], it.utilisation())
        }
    },
);

/// A series is left out until it has something to say, which keeps a scrape of many queues small.
pub(super) const OWN: [Family; 14] = [
    family("messages", "gauge", "Messages by state", depth),
    CONSUMERS,
    UTILISATION,
    family(
        "oldest_message_age_seconds",
        "gauge",
        "How long the first ready message has waited",
        |text, of, it| {
            it.depth.oldest_age.into_iter().for_each(|age| text.fraction(&[of], age as f64 / 1e3))
        },
    ),
    family("owner_info", "gauge", "Who answers for the queue", |text, of, it| {
        it.owner.iter().for_each(|owner| text.whole(&[of, &labels(&[("owner", owner)])], 1))
    }),
    family(
        "group_lag",
        "gauge",
        "What a stream's consumer group has yet to ack",
        |text, of, it| {
            let groups = it.stream.iter().flat_map(|stream| &stream.groups);
            groups
                .for_each(|group| text.whole(&[of, &labels(&[("group", &group.name)])], group.lag))
        },
    ),
    family("published_total", "counter", "Messages that have entered", |text, of, it| {
        count(text, of, it, Count::Published)
    }),
    family("delivered_total", "counter", "Deliveries", |text, of, it| {
        count(text, of, it, Count::Delivered)
    }),
    family("redelivered_total", "counter", "Those flagged as redelivered", |text, of, it| {
        count(text, of, it, Count::Redelivered)
    }),
    family("acked_total", "counter", "Acks", |text, of, it| count(text, of, it, Count::Acked)),
    family("dead_lettered_total", "counter", "Messages dead-lettered or parked", |text, of, it| {
        count(text, of, it, Count::DeadLettered)
    }),
    family("dropped_total", "counter", "Messages that went with no ack, by why", |text, of, it| {
        let causes = it.drops.by_cause().filter(|(_, count)| *count > 0);
        causes.for_each(|(cause, count)| text.whole(&[of, &labels(&[("cause", cause)])], count))
    }),
    family(
        "wait_seconds",
        "histogram",
        "From when a message was ready until its first delivery",
        |text, of, it| times(text, of, it, |it| &it.waits),
    ),
    family(
        "processing_seconds",
        "histogram",
        "From a delivery until it was settled",
        |text, of, it| times(text, of, it, |it| &it.holds),
    ),
];

fn depth(text: &mut Text, of: &str, QueueSummary { depth, traffic, .. }: &QueueSummary) {
    text.whole(&[of, r#"state="ready""#], depth.ready);
    let others = [
        (r#"state="unacked""#, depth.leased),
        (r#"state="delayed""#, depth.delayed),
        (r#"state="parked""#, depth.parked),
    ];
    others
        .into_iter()
        .filter(|_| traffic.is_some())
        .for_each(|(state, count)| text.whole(&[of, state], count));
}

fn count(text: &mut Text, of: &str, queue: &QueueSummary, count: Count) {
    queue.traffic.iter().for_each(|it| text.whole(&[of], it.reading.counts[count]));
}

fn times(text: &mut Text, of: &str, queue: &QueueSummary, which: fn(&Traffic) -> &Histogram) {
    static BOUNDS: LazyLock<[String; 9]> = LazyLock::new(|| bound_labels(&Histogram::MILLIS, 1e3));
    if let Some(histogram) = queue.traffic.as_deref().map(which).filter(|it| it.buckets != [0; 9]) {
        text.histogram(of, histogram, &BOUNDS, 1e3);
    }
}
