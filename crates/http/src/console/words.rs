//! Numbers and times as people read them.

use bytesize::ByteSize;
use warren_core::{Millis, Reading, State};

pub(super) fn number(value: u64) -> String {
    let digits = value.to_string();
    let groups = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy);
    Vec::from_iter(groups).join(",")
}

/// Such as `1 message` and `2 messages`.
pub(super) fn count(value: u64, thing: &str) -> String {
    match (value, thing) {
        (1, _) => format!("1 {thing}"),
        (_, "policy") => format!("{} policies", number(value)),
        _ => format!("{} {thing}s", number(value)),
    }
}

pub(super) fn rate(per_second: f64) -> String {
    match per_second {
        ..=0.0 => "0".into(),
        ..9.95 => format!("{per_second:.1}"),
        _ => number(per_second.round() as u64),
    }
}

pub(super) fn bytes(value: u64) -> String {
    ByteSize(value).to_string()
}

/// In its two largest units at most.
pub(super) fn duration(time: Millis) -> String {
    let (seconds, minutes, hours) = (time / 1000, time / 60_000, time / 3_600_000);
    let both = |large: String, small: u64, unit: &str| {
        if small == 0 { large } else { format!("{large} {small} {unit}") }
    };
    match () {
        () if seconds == 0 => format!("{time} ms"),
        () if minutes == 0 => format!("{seconds} s"),
        () if minutes < 10 => both(format!("{minutes} min"), seconds % 60, "s"),
        () if hours == 0 => format!("{minutes} min"),
        () if hours < 48 => both(format!("{hours} h"), minutes % 60, "min"),
        () => both(format!("{} d", hours / 24), hours % 24, "h"),
    }
}

/// How long a backlog takes to go, if things go on as they are.
pub(super) fn time_to_drain(ready: u64, reading: Option<&Reading>) -> Option<String> {
    let growth = reading.map_or(0.0, |reading| reading.growth[0]);
    (ready > 0).then(|| match growth {
        ..0.0 => duration(((ready as f64 / -growth).ceil() * 1000.0) as Millis),
        0.0 => "not moving".into(),
        _ => "growing".into(),
    })
}

pub(super) fn state(state: State) -> &'static str {
    match state {
        State::Ready => "ready",
        State::Delayed => "delayed",
        State::Parked => "parked",
    }
}

pub(super) fn reason(reason: &str) -> &str {
    match reason {
        "delivery_limit" => "out of attempts",
        "maxlen" => "queue was full",
        other => other,
    }
}

/// The line of an error that says most. Python puts it last.
pub(super) fn headline(error: &str) -> String {
    let mut lines = error.lines().map(str::trim).filter(|line| !line.is_empty());
    shortened(
        if error.contains("Traceback (most recent") { lines.next_back() } else { lines.next() }
            .unwrap_or_default(),
        160,
    )
}

pub(super) fn shortened(text: &str, most: usize) -> String {
    text.char_indices().nth(most).map_or(text.into(), |(end, _)| format!("{}…", &text[..end]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn figures_read_well_at_every_size() {
        assert_eq!([0, 999, 1_000, 12_345_678].map(number), ["0", "999", "1,000", "12,345,678"]);
        assert_eq!([0.0, 0.14, 9.96, 1234.5].map(rate), ["0", "0.1", "10", "1,235"]);
        let times = [999, 59_999, 61_000, 601_000, 3_660_000, 176_400_000];
        assert_eq!(
            times.map(duration),
            ["999 ms", "59 s", "1 min 1 s", "10 min", "1 h 1 min", "2 d 1 h"]
        );
    }

    #[test]
    fn time_to_drain_follows_the_net_rate() {
        let at = |growth| {
            time_to_drain(900, Some(&Reading { growth: [growth, 0.0], ..Reading::default() }))
                .unwrap()
        };
        assert_eq!([-10.0, 0.0, 3.0].map(at), ["1 min 30 s", "not moving", "growing"]);
    }
}
