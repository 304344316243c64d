//! The figures of one run, for people and for scripts.

use indicatif::HumanCount;
use serde::Serialize;

use super::tally::Totals;
use super::workload::Workload;

#[derive(Serialize)]
pub struct Report {
    workload: Workload,
    messages: u64,
    seconds: f64,
    messages_per_second: u64,
    /// `None` if nothing was consumed.
    latency_us: Option<Latency>,
}

#[derive(Serialize)]
struct Latency {
    p50: u64,
    p90: u64,
    p99: u64,
    p999: u64,
    max: u64,
}

impl Report {
    pub fn new(workload: Workload, totals: &Totals) -> Self {
        let (messages, seconds) = (totals.moved(&workload), totals.last_progress.as_secs_f64());
        let micros = |quantile| totals.latencies.value_at_quantile(quantile) / 1000;
        Self {
            workload,
            messages,
            seconds,
            messages_per_second: (messages as f64 / seconds).round() as u64,
            latency_us: (workload.consumers > 0).then(|| Latency {
                p50: micros(0.5),
                p90: micros(0.9),
                p99: micros(0.99),
                p999: micros(0.999),
                max: micros(1.0),
            }),
        }
    }

    pub fn row(&self) -> String {
        let counts = [self.messages, self.messages_per_second].map(|n| HumanCount(n).to_string());
        let millis = match self.latency_us {
            Some(Latency { p50, p90, p99, p999, max }) => {
                [p50, p90, p99, p999, max].map(|micros| format!("{:.2}", micros as f64 / 1e3))
            }
            None => ["-"; 5].map(String::from),
        };
        columns(self.workload.name, &counts, &millis)
    }
}

pub fn heading() -> String {
    let latencies = ["p50", "p90", "p99", "p99.9", "max"].map(|name| format!("{name} ms"));
    columns("workload", &["messages", "per second"].map(String::from), &latencies)
}

fn columns(name: &str, counts: &[String], latencies: &[String]) -> String {
    let counts: String = counts.iter().map(|cell| format!(" {cell:>10}")).collect();
    let latencies: String = latencies.iter().map(|cell| format!(" {cell:>8}")).collect();
    format!("{name:13}{counts}{latencies}")
}
