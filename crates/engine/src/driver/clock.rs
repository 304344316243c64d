//! The time that the dispatcher is told.

use std::time::Duration;

use tokio::time::Instant;
use warren_core::Millis;

use crate::unix_time;

/// The wall clock as it stood at start-up, carried forward by the monotonic one, so that setting
/// the machine's clock expires nothing early.
pub(crate) struct Clock {
    started: Instant,
    started_at: Millis,
}

impl Clock {
    /// The log's time never goes back, even if the machine's has.
    pub fn not_before(last_logged: Millis) -> Self {
        Self { started: Instant::now(), started_at: unix_time().max(last_logged) }
    }

    /// The last leader's clock may have been ahead of this one.
    pub fn catch_up(&mut self, last_logged: Millis) {
        self.started_at += last_logged.saturating_sub(self.now());
    }

    pub fn now(&self) -> Millis {
        self.started_at + self.started.elapsed().as_millis() as Millis
    }

    /// Both within one millisecond, even if the thread is put aside between the two.
    pub fn now_and_wall(&self) -> (Millis, Millis) {
        loop {
            let (now, wall) = (self.now(), unix_time());
            if self.now() == now {
                return (now, wall);
            }
        }
    }

    pub fn instant_of(&self, time: Millis) -> Instant {
        self.started + Duration::from_millis(time.saturating_sub(self.started_at))
    }
}
