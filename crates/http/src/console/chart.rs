//! Charts of a meter's history, as SVG that stretches to any width. Their text is HTML, so that it
//! does not stretch too.

use maud::{Markup, html};
use warren_core::{Count, Depth, Reading, SAMPLE_EVERY};

use super::words;

/// Its values go from now back in time.
struct Series {
    label: &'static str,
    values: Vec<f64>,
}

/// A point for each sample of the last five minutes.
const STEPS: usize = 60;

fn rates(reading: &Reading, count: Count) -> Vec<f64> {
    let between = reading.history.windows(2).map(|two| {
        (two[0].counts[count] - two[1].counts[count]) as f64 * 1000.0 / SAMPLE_EVERY as f64
    });
    [reading.rates[count]].into_iter().chain(between).collect()
}

fn levels(reading: &Reading, now: &Depth, of: fn(&Depth) -> u64) -> Vec<f64> {
    [now]
        .into_iter()
        .chain(reading.history.iter().map(|point| &point.depth))
        .map(|depth| of(depth) as f64)
        .collect()
}

pub(super) fn charts(reading: &Reading, now: &Depth) -> Markup {
    let flow = [
        ("Published", Count::Published),
        ("Delivered", Count::Delivered),
        ("Acked", Count::Acked),
        ("Redelivered", Count::Redelivered),
    ];
    let level = |label, of| Series { label, values: levels(reading, now, of) };
    let depth = [
        level("Ready", |it| it.ready),
        level("Unacked", |it| it.leased),
        level("Delayed", |it| it.delayed),
        level("Parked", |it| it.parked),
    ];
    let age = [level("Oldest ready message", |it| it.oldest_age.unwrap_or(0))];
    html! {
        div.charts {
            (chart("Messages a second", &flow.map(|(label, count)| Series { label, values: rates(reading, count) }), round_up, words::rate))
            (chart("Depth", &depth, round_up, |value| words::number(value as u64)))
            (chart("Age", &age, round_up_time, |value| if value < 1.0 { "0".into() } else { words::duration(value as u64) }))
        }
    }
}

/// To a number whose half is round too.
fn round_up(value: f64) -> f64 {
    let value = value.max(2.0);
    let unit = 10f64.powf(value.log10().floor());
    [1.0, 2.0, 4.0, 6.0, 8.0]
        .into_iter()
        .map(|step| step * unit)
        .find(|top| *top >= value)
        .unwrap_or(10.0 * unit)
}

fn round_up_time(millis: f64) -> f64 {
    let unit = [3_600_000.0, 60_000.0].into_iter().find(|unit| millis > *unit).unwrap_or(1000.0);
    round_up(millis / unit) * unit
}

fn points(values: &[f64], top: f64) -> String {
    let each = values
        .iter()
        .take(STEPS + 1)
        .enumerate()
        .map(|(back, value)| format!("{},{:.1}", STEPS - back, 100.0 - value / top * 100.0));
    Vec::from_iter(each).join(" ")
}

fn chart(title: &str, all: &[Series], top_for: fn(f64) -> f64, show: fn(f64) -> String) -> Markup {
    let top = top_for(all.iter().flat_map(|series| &series.values).copied().fold(0.0, f64::max));
    let readout = |back: usize| {
        let each = all.iter().filter_map(|series| {
            Some(format!("{}: {}", series.label, show(*series.values.get(back)?)))
        });
        format!("{} s ago\n{}", back as u64 * SAMPLE_EVERY / 1000, Vec::from_iter(each).join("\n"))
    };
    html! {
        section.card.chart {
            h2 { (title) }
            div.plot {
                div.scale aria-hidden="true" { span { (show(top)) } span { (show(top / 2.0)) } span { "0" } }
                svg viewBox={ "0 0 " (STEPS) " 100" } preserveAspectRatio="none" role="img" aria-label={ (title) ", over the last five minutes" } {
                    path.grid d={ "M0 0H" (STEPS) "M0 50H" (STEPS) "M0 100H" (STEPS) } {}
                    @for (at, series) in all.iter().enumerate().rev() { polyline class={ "s" (at) } points=(points(&series.values, top)) {} }
                    @for back in 0..STEPS { rect x=(STEPS - back - 1) width="1" height="100" { title { (readout(back)) } } }
                }
                div.times aria-hidden="true" { span { "5 min ago" } span { "now" } }
            }
            ul.legend { @for (at, series) in all.iter().enumerate() { li class={ "s" (at) } { (series.label) " " b { (show(series.values[0])) } } } }
        }
    }
}

pub(super) fn sparkline(reading: Option<&Reading>, now: &Depth) -> Markup {
    let values = reading
        .map_or(vec![0.0; STEPS + 1], |reading| levels(reading, now, |it| it.ready + it.leased));
    let top = values.iter().copied().fold(0.0, f64::max);
    html! {
        svg.spark.flat[top == 0.0] viewBox={ "0 0 " (STEPS) " 100" } preserveAspectRatio="none" aria-hidden="true" {
            // A handful of messages should not look like a spike.
            polyline.s0 points=(points(&values, top.max(20.0))) {}
        }
    }
}
