//! What clients saw, and whether the broker's promises held in it.

use std::collections::{BTreeMap, HashMap, HashSet};

/// A publisher is one connection, sending to one queue, and numbers its messages from 0.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Job {
    pub publisher: u32,
    pub number: u32,
}

#[derive(Debug, Clone, Copy)]
pub enum Seen {
    Sent(Job),
    Confirmed(Job),
    Nacked(Job),
    /// A consumer is one connection, too. The job is `None` if the body is not one that was made.
    Delivered {
        consumer: u32,
        job: Option<Job>,
        redelivered: bool,
    },
}

#[derive(Debug, PartialEq, Eq)]
pub enum Breach {
    Lost(Job),
    /// It never came, and a later one of its publisher did.
    Skipped(Job),
    Invented(Option<Job>),
    Reordered(Job),
    RepeatedUnflagged(Job),
    Nacked(Job),
}

/// For a history that ends with every queue drained.
///
/// Only one consumer's deliveries are in a known order: a frozen node may hand its client a message
/// long after another has had it again.
pub fn check(history: &[Seen]) -> Vec<Breach> {
    let mut breaches = Vec::new();
    let (mut sent, mut confirmed) = (HashSet::new(), Vec::new());
    let (mut delivered, mut unflagged, mut had) = (HashSet::new(), HashSet::new(), HashSet::new());
    let (mut latest, mut furthest) = (HashMap::new(), BTreeMap::new());
    for seen in history {
        match *seen {
            Seen::Sent(job) => drop(sent.insert(job)),
            Seen::Confirmed(job) => confirmed.push(job),
            Seen::Nacked(job) => breaches.push(Breach::Nacked(job)),
            Seen::Delivered { consumer, job: Some(job), redelivered } if sent.contains(&job) => {
                delivered.insert(job);
                let end = furthest.entry(job.publisher).or_insert(0);
                *end = job.number.max(*end);
                let is_new_here = had.insert((consumer, job));
                if redelivered {
                    continue;
                }
                if !unflagged.insert(job) || !is_new_here {
                    breaches.push(Breach::RepeatedUnflagged(job));
                } else if latest.insert((consumer, job.publisher), job) > Some(job) {
                    breaches.push(Breach::Reordered(job));
                }
            }
            Seen::Delivered { job, .. } => breaches.push(Breach::Invented(job)),
        }
    }
    let lost = Vec::from_iter(confirmed.into_iter().filter(|job| delivered.insert(*job)));
    let before_furthest = furthest
        .into_iter()
        .flat_map(|(publisher, end)| (0..end).map(move |number| Job { publisher, number }));
    breaches.extend(lost.into_iter().map(Breach::Lost));
    breaches.extend(before_furthest.filter(|job| !delivered.contains(job)).map(Breach::Skipped));
    breaches
}

mod tests {
    use super::*;

    fn job(number: u32) -> Job {
        Job { publisher: 1, number }
    }

    /// Jobs 0 to 2 are sent, and 0 is confirmed. Each delivery is a consumer, a job and its flag.
    fn check_deliveries(deliveries: &[(u32, u32, bool)]) -> Vec<Breach> {
        let start = [0, 1, 2].map(|number| Seen::Sent(job(number)));
        let deliveries = deliveries.iter().map(|&(consumer, number, redelivered)| {
            Seen::Delivered { consumer, job: Some(job(number)), redelivered }
        });
        check(&Vec::from_iter(start.into_iter().chain([Seen::Confirmed(job(0))]).chain(deliveries)))
    }

    #[test]
    fn passes_flagged_repeats_competing_consumers_and_an_unconfirmed_tail_that_never_came() {
        assert_eq!(check_deliveries(&[(7, 1, false), (8, 0, false), (7, 0, true)]), []);
    }

    #[test]
    fn finds_a_lost_message() {
        assert_eq!(check_deliveries(&[]), [Breach::Lost(job(0))]);
    }

    #[test]
    fn finds_a_hole_among_unconfirmed_messages() {
        assert_eq!(check_deliveries(&[(7, 0, false), (7, 2, false)]), [Breach::Skipped(job(1))]);
    }

    #[test]
    fn finds_an_invented_or_changed_message() {
        assert_eq!(
            check_deliveries(&[(7, 0, false), (7, 9, true)]),
            [Breach::Invented(Some(job(9)))]
        );
        let changed = Seen::Delivered { consumer: 7, job: None, redelivered: false };
        assert_eq!(check(&[changed]), [Breach::Invented(None)]);
    }

    #[test]
    fn finds_messages_out_of_order() {
        assert_eq!(check_deliveries(&[(7, 1, false), (7, 0, false)]), [Breach::Reordered(job(0))]);
    }

    #[test]
    fn finds_a_repeat_without_its_flag() {
        for first in [(8, 0, false), (7, 0, true)] {
            let breaches = check_deliveries(&[first, (7, 0, false)]);
            assert_eq!(breaches, [Breach::RepeatedUnflagged(job(0))]);
        }
    }

    #[test]
    fn finds_a_nack() {
        assert_eq!(check(&[Seen::Sent(job(0)), Seen::Nacked(job(0))]), [Breach::Nacked(job(0))]);
    }
}
