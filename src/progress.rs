//! A bar for commands that work through a store's messages. It shows only on a terminal.

use indicatif::{HumanCount, ProgressBar, ProgressFinish, ProgressStyle};
use warren_store::Progress;

pub struct MessageBar {
    bar: ProgressBar,
    last: Progress,
}

impl MessageBar {
    pub fn new() -> Self {
        let style = ProgressStyle::with_template(
            "{bar:40} {human_pos} of {human_len} messages, {eta} left",
        );
        let bar = ProgressBar::no_length().with_style(style.expect("the template is valid"));
        Self { bar: bar.with_finish(ProgressFinish::AndClear), last: Progress::default() }
    }

    pub fn show(&mut self, progress: Progress) {
        if progress.total != self.last.total {
            self.bar.set_length(progress.total);
        }
        self.bar.set_position(progress.messages);
        self.last = progress;
    }

    /// Takes the bar away, and says what it came to.
    pub fn finish(self) -> String {
        summary(self.last.messages, self.last.queues)
    }
}

pub fn summary(messages: u64, queues: usize) -> String {
    format!("{} in {}", counted(messages, "message"), counted(queues as u64, "queue"))
}

pub fn counted(count: u64, noun: &str) -> String {
    format!("{} {noun}{}", HumanCount(count), if count == 1 { "" } else { "s" })
}
