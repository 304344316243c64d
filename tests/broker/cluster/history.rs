//! What clients saw, and whether the broker's promises held in it.

use std::collections::{BTreeMap, HashMap, HashSet};

/// How many groups each publisher to [`Queue::Grouped`] deals its messages among.
pub const GROUPS: u32 = 4;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Queue {
    Plain,
    /// Nobody works on it until the end, so that there is data to lose.
    Kept,
    /// Its messages are delayed, leased for a short time and retried after a wait.
    Timed,
    /// Its publishers send again whatever was unconfirmed.
    Deduplicated,
    /// One message of a group is in flight at a time.
    Grouped,
    /// It is sent to and received from over SQS.
    Pulled,
    /// A stream, with one consumer group and some readers.
    Streamed,
}

/// A publisher sends to one queue, and numbers its messages from 0. It lasts for one connection,
/// unless its queue is [`Queue::Deduplicated`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Job {
    pub queue: Queue,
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
        /// The connection that published this copy.
        sender: u32,
        is_due: bool,
    },
    /// The ack is about to be sent.
    Done(Job),
    /// By a reader of the stream.
    Read {
        expected: i64,
        offset: i64,
        job: Option<Job>,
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
    Early(Job),
    StoredTwice(Job),
    /// It came before the one ahead of it in its group was done.
    OutOfTurn(Job),
    /// A reader did not get the offset after its last, or two disagree on what is there.
    Misread(i64),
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
    let (mut senders, mut done) = (HashMap::new(), HashSet::new());
    let mut by_offset = HashMap::new();
    for seen in history {
        match *seen {
            Seen::Sent(job) => drop(sent.insert(job)),
            Seen::Confirmed(job) => confirmed.push(job),
            Seen::Nacked(job) => breaches.push(Breach::Nacked(job)),
            Seen::Read { expected, offset, job } => {
                let is_right = offset == expected
                    && job.is_some()
                    && *by_offset.entry(offset).or_insert(job) == job;
                breaches.extend((!is_right).then_some(Breach::Misread(offset)));
            }
            Seen::Done(job) => drop(done.insert(job)),
            Seen::Delivered { consumer, job: Some(job), redelivered, sender, is_due }
                if sent.contains(&job) =>
            {
                delivered.insert(job);
                if !is_due {
                    breaches.push(Breach::Early(job));
                }
                if *senders.entry(job).or_insert(sender) != sender {
                    breaches.push(Breach::StoredTwice(job));
                }
                if job.queue == Queue::Grouped
                    && let Some(number) = job.number.checked_sub(GROUPS)
                    && !done.contains(&Job { number, ..job })
                {
                    breaches.push(Breach::OutOfTurn(job));
                }
                let end = furthest.entry((job.queue, job.publisher)).or_insert(0);
                *end = job.number.max(*end);
                let is_new_here = had.insert((consumer, job));
                if redelivered {
                    continue;
                }
                if !unflagged.insert(job) || !is_new_here {
                    breaches.push(Breach::RepeatedUnflagged(job));
                } else if !matches!(job.queue, Queue::Timed | Queue::Grouped)
                    && latest.insert((consumer, job.publisher), job) > Some(job)
                {
                    breaches.push(Breach::Reordered(job));
                }
            }
            Seen::Delivered { job, .. } => breaches.push(Breach::Invented(job)),
        }
    }
    let lost = Vec::from_iter(confirmed.into_iter().filter(|job| delivered.insert(*job)));
    let before_furthest = furthest.into_iter().flat_map(|((queue, publisher), end)| {
        (0..end).map(move |number| Job { queue, publisher, number })
    });
    breaches.extend(lost.into_iter().map(Breach::Lost));
    breaches.extend(before_furthest.filter(|job| !delivered.contains(job)).map(Breach::Skipped));
    breaches
}

mod tests {
    use super::*;

    fn job(number: u32) -> Job {
        Job { queue: Queue::Plain, publisher: 1, number }
    }

    fn delivery(job: Job, redelivered: bool) -> Seen {
        Seen::Delivered { consumer: 7, job: Some(job), redelivered, sender: 1, is_due: true }
    }

    /// Jobs 0 to 2 are sent, and 0 is confirmed. Each delivery is a consumer, a job and its flag.
    fn check_deliveries(deliveries: &[(u32, u32, bool)]) -> Vec<Breach> {
        let start = [0, 1, 2].map(|number| Seen::Sent(job(number)));
        let deliveries =
            deliveries.iter().map(|&(consumer, number, redelivered)| Seen::Delivered {
                consumer,
                job: Some(job(number)),
                redelivered,
                sender: 1,
                is_due: true,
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
        let changed =
            Seen::Delivered { consumer: 7, job: None, redelivered: false, sender: 1, is_due: true };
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
    fn finds_a_skipped_offset_and_one_that_names_two_messages() {
        let read =
            |expected, offset, number| Seen::Read { expected, offset, job: Some(job(number)) };
        assert_eq!(
            check(&[read(0, 0, 0), read(0, 0, 0), read(1, 2, 2), read(0, 0, 1)]),
            [Breach::Misread(2), Breach::Misread(0)]
        );
    }

    #[test]
    fn finds_a_nack() {
        assert_eq!(check(&[Seen::Sent(job(0)), Seen::Nacked(job(0))]), [Breach::Nacked(job(0))]);
    }

    #[test]
    fn lets_delayed_messages_come_in_any_order_but_not_early() {
        let [first, second] = [0, 1].map(|number| Job { queue: Queue::Timed, ..job(number) });
        let start = [Seen::Sent(first), Seen::Sent(second), delivery(second, false)];
        for (is_due, breaches) in [(true, vec![]), (false, vec![Breach::Early(first)])] {
            let last = Seen::Delivered {
                consumer: 7,
                job: Some(first),
                redelivered: false,
                sender: 1,
                is_due,
            };
            assert_eq!(check(&[&start[..], &[last]].concat()), breaches);
        }
    }

    #[test]
    fn tells_a_second_copy_from_a_redelivery() {
        let job = Job { queue: Queue::Deduplicated, ..job(0) };
        let start = [Seen::Sent(job), Seen::Sent(job), delivery(job, false)];
        for (sender, breaches) in [(1, vec![]), (2, vec![Breach::StoredTwice(job)])] {
            let last = Seen::Delivered {
                consumer: 7,
                job: Some(job),
                redelivered: true,
                sender,
                is_due: true,
            };
            assert_eq!(check(&[&start[..], &[last]].concat()), breaches);
        }
    }

    #[test]
    fn lets_groups_pass_each_other_but_finds_two_of_one_in_flight() {
        let job = |number| Job { queue: Queue::Grouped, ..job(number) };
        let mut start = Vec::from_iter((0..=GROUPS).map(|number| Seen::Sent(job(number))));
        start.extend((0..GROUPS).rev().map(|number| delivery(job(number), false)));
        for (done, breaches) in [(0, vec![]), (1, vec![Breach::OutOfTurn(job(GROUPS))])] {
            let end = [Seen::Done(job(done)), delivery(job(GROUPS), false)];
            assert_eq!(check(&[&start[..], &end].concat()), breaches);
        }
    }
}
