//! Prometheus's text format.

use std::fmt::Write;

use warren_core::{Bounds, Histogram};

#[derive(Default)]
pub(super) struct Text {
    pub out: String,
    /// The family that lines are being added to.
    name: String,
}

/// `name="value"` with commas between. A value stays text, whatever is in it.
pub(super) fn labels(pairs: &[(&str, &str)]) -> String {
    let mut out = String::new();
    for (name, value) in pairs {
        out.extend([if out.is_empty() { "" } else { "," }, name, "=\""]);
        for character in value.chars() {
            match character {
                '\\' | '"' => out.extend(['\\', character]),
                '\n' => out.push_str("\\n"),
                _ => out.push(character),
            }
        }
        out.push('"');
    }
    out
}

impl Text {
    pub fn family(&mut self, name: &str, kind: &str, help: &str) -> &mut Self {
        self.out.extend(["# HELP ", name, " ", help, "\n# TYPE ", name, " ", kind, "\n"]);
        name.clone_into(&mut self.name);
        self
    }

    /// A family of one line. It is a counter if its name says so.
    pub fn single(&mut self, name: &str, help: &str, value: u64) {
        self.family(name, if name.ends_with("_total") { "counter" } else { "gauge" }, help)
            .whole(&[], value);
    }

    pub fn whole(&mut self, labels: &[&str], value: u64) {
        self.whole_as("", labels, value);
    }

    pub fn fraction(&mut self, labels: &[&str], value: f64) {
        self.fraction_as("", labels, value);
    }

    /// `unit` of its values make one of what its name ends with.
    pub fn histogram(
        &mut self,
        labels: &str,
        histogram: &Histogram,
        bounds: &[String; 9],
        unit: f64,
    ) {
        let mut count = 0;
        for (bound, within) in bounds.iter().zip(histogram.buckets) {
            count += within;
            self.whole_as("_bucket", &[labels, bound], count);
        }
        self.fraction_as("_sum", &[labels], histogram.sum as f64 / unit);
        self.whole_as("_count", &[labels], count);
    }

    fn whole_as(&mut self, suffix: &str, labels: &[&str], value: u64) {
        self.start_line(suffix, labels);
        self.out.extend([itoa::Buffer::new().format(value), "\n"]);
    }

    fn fraction_as(&mut self, suffix: &str, labels: &[&str], value: f64) {
        self.start_line(suffix, labels);
        writeln!(self.out, "{value}").expect("a string takes any length");
    }

    fn start_line(&mut self, suffix: &str, labels: &[&str]) {
        self.out.extend([&*self.name, suffix]);
        let mut before = "{";
        for label in labels.iter().filter(|label| !label.is_empty()) {
            self.out.extend([std::mem::replace(&mut before, ","), label]);
        }
        self.out.push_str(if before == "{" { " " } else { "} " });
    }
}

/// The `le` label of each bucket.
pub(super) fn bound_labels(bounds: &Bounds, unit: f64) -> [String; 9] {
    std::array::from_fn(|at| {
        labels(&[(
            "le",
            &bounds.get(at).map_or("+Inf".into(), |bound| (*bound as f64 / unit).to_string()),
        )])
    })
}
