//! Exit statuses that tell a script why a command failed.

use anyhow::Error;

pub const HELP: &str = "\
Exit status:
  0  Success
  1  Any failure not named here
  2  A mistake in the arguments, or a missing --yes or password
Commands that use the HTTP API also give:
  3  The broker cannot be reached, or cannot serve just now
  4  The login was refused, or lacks a permission
  5  What was named does not exist
  6  doctor: there are alerts
  7  doctor --strict: there is advice";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Status {
    Failed = 1,
    Usage = 2,
    Unreachable = 3,
    Refused = 4,
    NotFound = 5,
    Alerts = 6,
    Advice = 7,
}

#[derive(Debug, thiserror::Error)]
#[error("{message}")]
struct Failure {
    status: Status,
    message: String,
}

impl Status {
    /// An error that keeps this status, whatever context is added to it.
    pub fn because(self, message: impl Into<String>) -> Error {
        Failure { status: self, message: message.into() }.into()
    }

    pub fn of(error: &Error) -> Self {
        error.downcast_ref::<Failure>().map_or(Self::Failed, |failure| failure.status)
    }
}
