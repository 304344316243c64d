//! What the three batch actions share. A bad entry fails alone, and a badly formed batch as a whole.

use serde::{Deserialize, Serialize};

use crate::error::{Kind, Result};

const MOST_ENTRIES: usize = 10;

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase", bound = "E: Deserialize<'de>")]
pub(crate) struct Batch<E> {
    pub queue_url: String,
    #[serde(default)]
    pub entries: Vec<E>,
}

impl<E> Batch<E> {
    pub fn check(&self, id: fn(&E) -> &str) -> Result<()> {
        match self.entries.len() {
            0 => return Err(Kind::EmptyBatchRequest.because("a batch has at least one entry")),
            1..=MOST_ENTRIES => {}
            count => {
                return Err(Kind::TooManyEntriesInBatchRequest
                    .because(format!("a batch has at most {MOST_ENTRIES} entries, not {count}")));
            }
        }
        for (at, this) in self.entries.iter().map(id).enumerate() {
            if !is_plain_name(this) {
                return Err(Kind::InvalidBatchEntryId
                    .because("an entry's Id is 1 to 80 letters, digits, hyphens and underscores"));
            }
            if self.entries[..at].iter().any(|earlier| id(earlier) == this) {
                return Err(
                    Kind::BatchEntryIdsNotDistinct.because(format!("the Id {this} is repeated"))
                );
            }
        }
        Ok(())
    }
}

pub(crate) fn is_plain_name(name: &str) -> bool {
    (1..=80).contains(&name.len())
        && name.bytes().all(|it| it.is_ascii_alphanumeric() || b"-_".contains(&it))
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
pub(crate) struct Outcomes<T> {
    successful: Vec<Success<T>>,
    failed: Vec<Failure>,
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct Success<T> {
    id: String,
    #[serde(flatten)]
    answer: T,
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct Failure {
    id: String,
    sender_fault: bool,
    code: String,
    message: String,
}

impl<T> FromIterator<(String, Result<T>)> for Outcomes<T> {
    fn from_iter<I: IntoIterator<Item = (String, Result<T>)>>(all: I) -> Self {
        let (mut successful, mut failed) = (Vec::new(), Vec::new());
        for (id, outcome) in all {
            match outcome {
                Ok(answer) => successful.push(Success { id, answer }),
                Err(error) => failed.push(Failure {
                    id,
                    sender_fault: error.kind.is_senders_fault(),
                    code: error.kind.code(),
                    message: error.message,
                }),
            }
        }
        Self { successful, failed }
    }
}
