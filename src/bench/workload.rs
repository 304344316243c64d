//! The named workloads, and the flags that change them.

use std::time::Duration;

use anyhow::{Result, ensure};
use clap::builder::PossibleValuesParser;
use clap::{ValueEnum, value_parser};
use serde::Serialize;

use super::payload;
use crate::field::parse_time;

/// The shape of a load. [`Overrides`] describes each field.
#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
pub struct Workload {
    pub name: &'static str,
    pub size: u32,
    pub producers: u16,
    pub consumers: u16,
    pub confirm_window: u32,
    pub prefetch: u16,
    pub queues: u16,
    pub routing: Routing,
    pub priorities: u8,
    pub rate: u32,
    pub queue_type: QueueType,
    pub persistent: bool,
    pub delay_ms: u64,
    pub delay_spread_ms: u64,
    pub retry: bool,
    pub deduplicate_ms: u64,
    pub groups: u32,
    pub group_concurrency: u32,
    #[serde(skip)]
    pub length: Length,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Routing {
    /// To each queue in turn, through the default exchange
    Default,
    /// To each queue in turn, through a topic exchange
    Topic,
    /// A copy to every queue
    Fanout,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum QueueType {
    Classic,
    Quorum,
    /// Read from its first message, by one consumer
    Stream,
}

/// When the producers stop.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Length {
    Time(Duration),
    Messages(u64),
}

const TRANSIENT: Workload = Workload {
    name: "transient",
    size: 16,
    producers: 1,
    consumers: 1,
    confirm_window: 0,
    prefetch: 0,
    queues: 1,
    routing: Routing::Default,
    priorities: 0,
    rate: 0,
    queue_type: QueueType::Classic,
    persistent: false,
    delay_ms: 0,
    delay_spread_ms: 0,
    retry: false,
    deduplicate_ms: 0,
    groups: 0,
    group_concurrency: 0,
    length: Length::Time(Duration::from_secs(3)),
};

const DURABLE: Workload = Workload {
    name: "durable",
    size: 1024,
    confirm_window: 1000,
    prefetch: 300,
    queue_type: QueueType::Quorum,
    persistent: true,
    ..TRANSIENT
};

const CLASSIC: Workload = Workload { size: 256, queue_type: QueueType::Classic, ..DURABLE };

/// What any broker can run.
#[rustfmt::skip]
const WORKLOADS: [Workload; 12] = [
    TRANSIENT,
    Workload { name: "acked", size: 256, prefetch: 500, ..TRANSIENT },
    DURABLE,
    Workload { name: "durable-small", size: 64, confirm_window: 5000, prefetch: 2000, ..DURABLE },
    Workload { name: "web", confirm_window: 1, producers: 64, consumers: 16, prefetch: 20, ..DURABLE },
    Workload { name: "one-at-a-time", confirm_window: 1, prefetch: 20, ..DURABLE },
    Workload { name: "prefetch-1", confirm_window: 100, consumers: 8, prefetch: 1, ..CLASSIC },
    Workload { name: "many-queues", size: 512, queues: 100, routing: Routing::Topic, consumers: 4, prefetch: 100, ..DURABLE },
    Workload { name: "fanout", size: 512, confirm_window: 500, queues: 8, routing: Routing::Fanout, consumers: 8, ..DURABLE },
    Workload { name: "priority", priorities: 5, ..CLASSIC },
    Workload { name: "large", size: 256 * 1024, confirm_window: 16, prefetch: 16, ..DURABLE },
    Workload { name: "latency", rate: 5000, ..DURABLE },
];

pub const SQS: &str = "sqs";

/// Its window and its prefetch are the sizes of its batches.
const OVER_SQS: Workload = Workload {
    name: SQS,
    producers: 32,
    consumers: 64,
    confirm_window: 10,
    prefetch: 10,
    ..CLASSIC
};

/// What needs Warren's own arguments and headers, or more than AMQP.
const FEATURES: [Workload; 5] = [
    OVER_SQS,
    Workload { name: "delay", delay_ms: 20, ..DURABLE },
    Workload { name: "retry", retry: true, ..DURABLE },
    Workload { name: "deduplication", deduplicate_ms: 60_000, ..DURABLE },
    Workload { name: "groups", groups: 1000, ..DURABLE },
];

const ALL: &str = "all";

#[derive(clap::Args)]
pub struct Overrides {
    /// Bytes in each body, from 16
    #[arg(long, value_name = "BYTES", value_parser = value_parser!(u32).range(payload::SIZES))]
    size: Option<u32>,
    /// Publishing connections
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..))]
    producers: Option<u16>,
    /// Consuming connections, spread over the queues; 0 to fill the queues and not drain them
    #[arg(long, value_name = "N")]
    consumers: Option<u16>,
    /// Unconfirmed messages that each producer may have; 0 for no confirms
    #[arg(long, value_name = "N")]
    confirm_window: Option<u32>,
    /// Unacked messages that a consumer may have from each queue; 0 for no acks
    #[arg(long, value_name = "N")]
    prefetch: Option<u16>,
    /// Queues
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..))]
    queues: Option<u16>,
    /// How messages reach the queues
    #[arg(long)]
    routing: Option<Routing>,
    /// Priority levels, used in turn; 0 for none
    #[arg(long, value_name = "N")]
    priorities: Option<u8>,
    /// Messages a second, from all producers together; 0 for as many as possible
    #[arg(long, value_name = "N")]
    rate: Option<u32>,
    /// The queues' x-queue-type
    #[arg(long, value_name = "TYPE")]
    queue_type: Option<QueueType>,
    /// Whether messages have delivery mode 2
    #[arg(long, value_name = "BOOL")]
    persistent: Option<bool>,
    /// How long the broker holds each message, such as 20ms or 1h
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    delay: Option<Duration>,
    /// Add a random time of up to this to each message's delay
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    delay_spread: Option<Duration>,
    /// Whether each message is nacked once, waits 1 ms, and is then acked
    #[arg(long, value_name = "BOOL")]
    retry: Option<bool>,
    /// Give each message its own deduplication key, which is kept this long; 0s for no keys
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    deduplicate: Option<Duration>,
    /// Groups, used in turn; 0 for none
    #[arg(long, value_name = "N")]
    groups: Option<u32>,
    /// Messages of one group that may be in flight; 0 for any number
    #[arg(long, value_name = "N")]
    group_concurrency: Option<u32>,
    /// How long to publish [default: 3]
    #[arg(long, value_name = "SECONDS", value_parser = parse_seconds)]
    duration: Option<Duration>,
    /// Publish this many messages in all, however long it takes
    #[arg(long, value_name = "N", conflicts_with = "duration")]
    #[arg(value_parser = value_parser!(u64).range(1..))]
    count: Option<u64>,
}

impl Workload {
    /// How many deliveries one publish leads to.
    pub fn copies(&self) -> u64 {
        if self.routing == Routing::Fanout { self.queues.into() } else { 1 }
    }

    pub fn longest_delay(&self) -> Duration {
        Duration::from_millis(self.delay_ms + self.delay_spread_ms)
    }

    /// Refuses a shape that would measure something other than what it says.
    pub fn check(&self) -> Result<()> {
        let Self { size, producers, consumers, confirm_window, prefetch, length, .. } = *self;
        let plain =
            Self { size, producers, consumers, confirm_window, prefetch, length, ..OVER_SQS };
        ensure!(
            self.name != SQS
                || (*self == plain
                    && [confirm_window, prefetch.into()].iter().all(|it| (1..=10).contains(it))),
            "it takes only --size, --producers, --consumers, a length, and a --confirm-window and --prefetch of 1 to 10"
        );
        ensure!(
            self.queue_type != QueueType::Stream || self.consumers <= self.queues,
            "a stream takes one consumer"
        );
        ensure!(
            !self.retry || self.prefetch > 0,
            "a retry takes a nack, so --prefetch cannot be 0"
        );
        ensure!(
            self.group_concurrency == 0 || self.groups > 0,
            "--group-concurrency needs --groups"
        );
        Ok(())
    }
}

impl Overrides {
    fn apply(&self, base: Workload) -> Workload {
        let length = self.count.map(Length::Messages).or(self.duration.map(Length::Time));
        let millis = |time: Duration| time.as_millis() as u64;
        Workload {
            name: base.name,
            size: self.size.unwrap_or(base.size),
            producers: self.producers.unwrap_or(base.producers),
            consumers: self.consumers.unwrap_or(base.consumers),
            confirm_window: self.confirm_window.unwrap_or(base.confirm_window),
            prefetch: self.prefetch.unwrap_or(base.prefetch),
            queues: self.queues.unwrap_or(base.queues),
            routing: self.routing.unwrap_or(base.routing),
            priorities: self.priorities.unwrap_or(base.priorities),
            rate: self.rate.unwrap_or(base.rate),
            queue_type: self.queue_type.unwrap_or(base.queue_type),
            persistent: self.persistent.unwrap_or(base.persistent),
            delay_ms: self.delay.map_or(base.delay_ms, millis),
            delay_spread_ms: self.delay_spread.map_or(base.delay_spread_ms, millis),
            retry: self.retry.unwrap_or(base.retry),
            deduplicate_ms: self.deduplicate.map_or(base.deduplicate_ms, millis),
            groups: self.groups.unwrap_or(base.groups),
            group_concurrency: self.group_concurrency.unwrap_or(base.group_concurrency),
            length: length.unwrap_or(base.length),
        }
    }
}

pub fn names() -> PossibleValuesParser {
    let names = WORKLOADS.iter().chain(&FEATURES).map(|workload| workload.name);
    PossibleValuesParser::new(names.chain([ALL]))
}

pub fn select(names: &[String], overrides: &Overrides) -> Vec<Workload> {
    let named = |name: &String| match name.as_str() {
        ALL => WORKLOADS.to_vec(),
        _ => WORKLOADS.into_iter().chain(FEATURES).filter(|known| known.name == name).collect(),
    };
    names.iter().flat_map(named).map(|workload| overrides.apply(workload)).collect()
}

fn parse_seconds(text: &str) -> Result<Duration> {
    let duration = Duration::try_from_secs_f64(text.parse()?)?;
    ensure!(!duration.is_zero(), "it must be more than 0");
    Ok(duration)
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;
    use crate::Command;

    fn parse(arguments: &str) -> Result<Vec<Workload>, clap::Error> {
        let words = ["warren", "bench"].into_iter().chain(arguments.split_whitespace());
        let Command::Bench(args) = Command::try_parse_from(words)? else { unreachable!() };
        Ok(select(&args.workloads, &args.overrides))
    }

    #[test]
    fn workloads_run_in_the_order_named() {
        assert_eq!(parse("").unwrap(), [DURABLE]);
        assert_eq!(parse("durable transient").unwrap(), [DURABLE, TRANSIENT]);
        assert_eq!(parse("all").unwrap(), WORKLOADS);
    }

    #[test]
    fn flag_changes_one_field_of_every_workload() {
        let changed = [DURABLE, TRANSIENT].map(|base| Workload { size: 100, ..base });
        assert_eq!(parse("durable transient --size 100").unwrap(), changed);
    }

    #[test]
    fn flags_can_turn_one_workload_into_another() {
        let flags = "--size 16 --confirm-window 0 --prefetch 0 --queue-type classic \
                     --persistent false";
        assert_eq!(parse(flags).unwrap(), [Workload { name: "durable", ..TRANSIENT }]);
    }

    #[test]
    fn length_is_a_count_or_a_time() {
        assert_eq!(parse("--count 7").unwrap()[0].length, Length::Messages(7));
        let half_a_second = Length::Time(Duration::from_millis(500));
        assert_eq!(parse("--duration 0.5").unwrap()[0].length, half_a_second);
    }

    #[test]
    fn shapes_that_cannot_run_are_refused() {
        for arguments in [
            "durabel",
            "--size 15",
            "--producers 0",
            "--delay 20",
            "--queues 0",
            "--duration 0",
            "--duration nan",
            "--count 1 --duration 1",
        ] {
            assert!(parse(arguments).is_err(), "{arguments}");
        }
        for arguments in ["retry --prefetch 0", "--group-concurrency 1"] {
            assert!(parse(arguments).unwrap()[0].check().is_err(), "{arguments}");
        }
    }
}
