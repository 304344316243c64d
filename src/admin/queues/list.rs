//! `warren queues list`.

use std::iter;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::value_parser;
use comfy_table::CellAlignment;
use serde::Deserialize;
use serde_json::Value;

use super::{DELAYED, PARKED, watch};
use crate::admin::{Admin, Vhost};
use crate::api::Api;
use crate::field::parse_time;
use crate::output::{note, print_array, say};
use crate::progress::counted;
use crate::table::{self, cell, flags};

pub const TABLE_ROWS: u64 = 50;
/// The most that the broker gives at once.
const PAGE: u64 = 500;
const SHORTEST_INTERVAL: Duration = Duration::from_millis(100);
const COLUMNS: &str = "vhost,name,type,messages,messages_ready,messages_unacknowledged,\
    messages_delayed,messages_parked,oldest_message_age_ms,consumers,message_stats,owner,paused";
const HEADINGS: [&str; 12] = [
    "VHOST",
    "NAME",
    "READY",
    "UNACKED",
    "DELAYED",
    "PARKED",
    "OLDEST",
    "CONSUMERS",
    "IN/S",
    "ACK/S",
    "OWNER",
    "STATE",
];
const NUMBERS: std::ops::Range<usize> = 2..10;

#[derive(clap::Args, Default, PartialEq)]
pub struct List {
    /// Only the queues whose names contain this
    #[arg(long, visible_alias = "filter", value_name = "TEXT")]
    name: Option<String>,
    /// Numbers go from the largest down [default: name]
    #[arg(long, value_name = "BY")]
    sort: Option<Sort>,
    /// At most this many [default: 50, or all with --json, or a screenful with --watch]
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..))]
    limit: Option<u64>,
    /// Every queue
    #[arg(long, conflicts_with = "limit")]
    all: bool,
    /// Show them again and again, until Ctrl-C
    #[arg(long, short)]
    watch: bool,
    /// How often [default: 2s]
    #[arg(long, value_name = "TIME", requires = "watch", value_parser = parse_interval)]
    pub interval: Option<Duration>,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Sort {
    Name,
    #[value(alias = "messages")]
    Depth,
    Ready,
    Unacked,
    Delayed,
    Parked,
    #[value(alias = "oldest")]
    Age,
    Consumers,
}

impl Sort {
    fn field(self) -> &'static str {
        match self {
            Self::Name => "name",
            Self::Depth => "messages",
            Self::Ready => "messages_ready",
            Self::Unacked => "messages_unacknowledged",
            Self::Delayed => DELAYED,
            Self::Parked => PARKED,
            Self::Age => "oldest_message_age_ms",
            Self::Consumers => "consumers",
        }
    }
}

#[derive(Deserialize)]
struct Page {
    items: Vec<Value>,
    page_count: u64,
    filtered_count: u64,
}

pub fn run(admin: &Admin, vhost: &Vhost, list: &List) -> Result<()> {
    let listing = Listing { api: &admin.api, vhost, list };
    if list.watch {
        return watch::run(&listing, admin.json);
    }
    if admin.json {
        return print_array(listing.queues(u64::MAX)?.1).map(drop);
    }
    let (table, left_out) = listing.table(TABLE_ROWS)?;
    say(table)?;
    if let Some(left_out) = left_out {
        note(&left_out);
    }
    Ok(())
}

pub struct Listing<'a> {
    api: &'a Api,
    vhost: &'a Vhost,
    pub list: &'a List,
}

impl Listing<'_> {
    /// How many match, and those that were asked for, a page at a time. Stop at the first error.
    pub fn queues(
        &self,
        default_limit: u64,
    ) -> Result<(u64, impl Iterator<Item = Result<Value>> + use<'_>)> {
        let limit = if self.list.all { u64::MAX } else { self.list.limit.unwrap_or(default_limit) };
        let size = limit.min(PAGE);
        let Page { items, mut page_count, filtered_count } = self.page(1, size)?;
        let (mut items, mut number) = (items.into_iter(), 1);
        let queues = iter::from_fn(move || {
            if items.len() == 0 && number < page_count {
                number += 1;
                match self.page(number, size) {
                    Ok(page) => (items, page_count) = (page.items.into_iter(), page.page_count),
                    Err(error) => return Some(Err(error)),
                }
            }
            items.next().map(Ok)
        });
        Ok((filtered_count, queues.take(limit as usize)))
    }

    /// The table and, if the default limit cut it short, a line that says so.
    pub fn table(&self, default_limit: u64) -> Result<(String, Option<String>)> {
        let (total, queues) = self.queues(default_limit)?;
        let mut table = table::with_headings(&HEADINGS);
        for queue in queues {
            table.add_row(row(&queue?));
        }
        for column in table.column_iter_mut().take(NUMBERS.end).skip(NUMBERS.start) {
            column.set_cell_alignment(CellAlignment::Right);
        }
        let shown = table.row_count() as u64;
        let is_cut = self.list.limit.is_none() && !self.list.all && shown < total;
        let left_out = is_cut.then(|| {
            let total = counted(total, "queue");
            format!("the first {shown} of {total}; see --sort, --name, --limit and --all")
        });
        Ok((if shown == 0 { "no queues".into() } else { table.trim_fmt() }, left_out))
    }

    fn page(&self, number: u64, size: u64) -> Result<Page> {
        let (number, size) = (number.to_string(), size.to_string());
        let sort = self.list.sort.unwrap_or(Sort::Name);
        let mut query = vec![
            ("page", number.as_str()),
            ("page_size", &size),
            ("columns", COLUMNS),
            ("sort", sort.field()),
            ("sort_reverse", if sort == Sort::Name { "false" } else { "true" }),
        ];
        query.extend(self.list.name.as_deref().map(|name| ("name", name)));
        let page = self.api.query(&self.vhost.list_of("queues"), &query);
        page.with_context(|| self.vhost.cannot_list("queues"))
    }
}

fn row(queue: &Value) -> [String; 12] {
    let rate = |name: &str| {
        let rate = queue["message_stats"][name]["rate"].as_f64();
        format!("{:.1}", rate.unwrap_or(0.0))
    };
    [
        cell(&queue["vhost"]),
        cell(&queue["name"]),
        cell(&queue["messages_ready"]),
        cell(&queue["messages_unacknowledged"]),
        cell(&queue[DELAYED]),
        cell(&queue[PARKED]),
        cell(&queue["oldest_message_age_ms"].as_u64().map(age).into()),
        cell(&queue["consumers"]),
        rate("publish_details"),
        rate("ack_details"),
        cell(&queue["owner"]),
        flags(queue, &["paused"]),
    ]
}

/// In its two largest units.
fn age(millis: u64) -> String {
    let seconds = millis / 1000;
    let (minutes, hours, days) = (seconds / 60, seconds / 3600, seconds / 86_400);
    match seconds {
        0 => format!("{millis}ms"),
        1..60 => format!("{seconds}s"),
        60..3600 => format!("{minutes}m{:02}s", seconds % 60),
        3600..86_400 => format!("{hours}h{:02}m", minutes % 60),
        _ => format!("{days}d{:02}h", hours % 24),
    }
}

fn parse_interval(text: &str) -> Result<Duration> {
    let interval = parse_time(text)?;
    ensure!(interval >= SHORTEST_INTERVAL, "it must be at least {SHORTEST_INTERVAL:?}");
    Ok(interval)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn age_is_given_in_its_two_largest_units() {
        let ages = [999, 59_999, 61_000, 3_660_000, 90_000_000].map(age);
        assert_eq!(ages, ["999ms", "59s", "1m01s", "1h01m", "1d01h"]);
    }
}
