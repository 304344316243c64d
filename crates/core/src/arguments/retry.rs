//! How long a message waits after a failed delivery.

use warren_wire::Refusal;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::Arguments;
use crate::message::LONGEST_DELAY;
use crate::{Millis, Seq};

const MIN: &str = "x-delayed-retry-min";
const MAX: &str = "x-delayed-retry-max";

const IMMEDIATE_RETURNS: u32 = 5;
const FIRST_SPACING: Millis = 100;
const LONGEST_SPACING: Millis = 60_000;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Failure {
    /// A nack, a recover or an expired lease.
    Returned,
    /// A reject or a lost channel.
    Failed,
}

#[derive(Debug, Clone, Copy)]
pub(crate) enum Retry {
    /// The default. Nothing spins, and an outage does not use up the delivery limit in a second.
    Spaced,
    AtOnce,
    /// `only` is the one kind of failure that waits, if the other does not.
    Delayed {
        only: Option<Failure>,
        min: Millis,
        max: Millis,
        multiplier: Option<f64>,
    },
}

/// A wait, and the most that jitter may add to it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Wait {
    pub least: Millis,
    pub spread: Millis,
}

impl Wait {
    fn with_jitter(least: Millis) -> Self {
        Self { least, spread: least / 5 }
    }

    /// Messages that failed together drift apart.
    pub fn draw(self, seq: Seq, failures: u32) -> Millis {
        self.least + xxh3_64_with_seed(&seq.to_le_bytes(), failures.into()) % (self.spread + 1)
    }
}

impl Retry {
    pub(super) fn parse(arguments: &Arguments, has_own_limit: bool) -> Result<Self, Refusal> {
        let kind =
            arguments.one_of("x-delayed-retry-type", &["all", "failed", "returned", "disabled"])?;
        let (min, max) = (arguments.at_least(MIN, 0)?, arguments.at_least(MAX, 0)?);
        let multiplier = arguments.number("x-delayed-retry-multiplier", 1.0)?;
        if kind == Some("disabled") {
            return Ok(Self::AtOnce);
        }
        // Whoever sets only a limit gets their retries at once, as in RabbitMQ.
        let Some(min) = min else {
            return Ok(if has_own_limit { Self::AtOnce } else { Self::Spaced });
        };
        let only = match kind {
            Some("failed") => Some(Failure::Failed),
            Some("returned") => Some(Failure::Returned),
            _ => None,
        };
        let max = max.unwrap_or(if multiplier.is_some() { LONGEST_DELAY } else { min });
        Ok(Self::Delayed { only, min, max: max.max(min).min(LONGEST_DELAY), multiplier })
    }

    pub(super) fn check_complete(arguments: &Arguments) -> Result<(), Refusal> {
        if arguments.name("x-delayed-retry-type")?.as_deref() == Some("disabled") {
            return Ok(());
        }
        for key in ["x-delayed-retry-type", MAX, "x-delayed-retry-multiplier"] {
            arguments.check_needs(key, MIN)?;
        }
        match arguments.integer(MIN)?.zip(arguments.integer(MAX)?) {
            Some((min, max)) if max < min => {
                Err(arguments.invalid(MAX, format_args!("expected at least '{MIN}'")))
            }
            _ => Ok(()),
        }
    }

    /// From a delivery that follows this many failures to the next.
    pub fn spacing(&self, failures: u32) -> Option<Wait> {
        let doublings =
            failures.checked_sub(IMMEDIATE_RETURNS).filter(|_| matches!(self, Self::Spaced))?;
        let spacing = FIRST_SPACING.saturating_mul(2u64.saturating_pow(doublings));
        Some(Wait::with_jitter(spacing.min(LONGEST_SPACING)))
    }

    /// From the failure that brings the count to `failures`.
    pub fn delay(&self, failure: Failure, failures: u32) -> Wait {
        match *self {
            Self::Delayed { only: Some(only), .. } if only != failure => Wait::default(),
            Self::Delayed { min, max, multiplier: Some(multiplier), .. } => {
                let grown = min as f64 * multiplier.powf(f64::from(failures - 1));
                Wait::with_jitter((grown.ceil() as Millis).min(max))
            }
            Self::Delayed { min, max, .. } => {
                Wait { least: min.saturating_mul(failures.into()).min(max), spread: 0 }
            }
            Self::Spaced | Self::AtOnce => Wait::default(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spacing_starts_at_the_sixth_return_and_doubles_up_to_a_minute() {
        assert_eq!(Retry::Spaced.spacing(4), None);
        for (failures, least) in
            [(5, 100), (6, 200), (14, 51_200), (15, 60_000), (u32::MAX, 60_000)]
        {
            let wait = Retry::Spaced.spacing(failures).unwrap();
            let drawn = Vec::from_iter((0..100).map(|seq| wait.draw(seq, failures)));
            assert!(drawn.iter().all(|spacing| (least..=least + least / 5).contains(spacing)));
            assert!(drawn.iter().any(|spacing| *spacing != drawn[0]));
        }
    }

    #[test]
    fn delays_grow_by_steps_or_by_a_factor_up_to_the_most() {
        let waits = |multiplier| {
            let retry = Retry::Delayed { only: None, min: 100, max: 450, multiplier };
            [1, 2, 3, 4, u32::MAX].map(|failures| retry.delay(Failure::Failed, failures).least)
        };
        assert_eq!(waits(None), [100, 200, 300, 400, 450]);
        assert_eq!(waits(Some(2.0)), [100, 200, 400, 450, 450]);
    }
}
