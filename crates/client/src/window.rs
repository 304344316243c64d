//! Tracks published messages until the broker has answered for them.

use std::collections::VecDeque;

use warren_wire::Method;

use crate::Error;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Outcome {
    /// The broker has taken responsibility for the message.
    Confirmed,
    /// The broker would not or could not take it.
    Nacked,
    /// It reached no queue.
    Returned,
}

/// A `T` for each message in flight on a channel in confirm mode.
///
/// A broker may answer in any order. Outcomes leave here in the order of publishing.
pub struct ConfirmWindow<T> {
    slots: VecDeque<(T, Option<Outcome>)>,
    /// The delivery tag of the first slot.
    first_tag: u64,
    limit: usize,
}

impl<T> ConfirmWindow<T> {
    pub fn new(limit: usize) -> Self {
        Self { slots: VecDeque::new(), first_tag: 1, limit }
    }

    pub fn has_room(&self) -> bool {
        self.slots.len() < self.limit
    }

    pub fn is_empty(&self) -> bool {
        self.slots.is_empty()
    }

    /// Notes the next message published on the channel.
    pub fn push(&mut self, token: T) {
        self.slots.push_back((token, None));
    }

    /// Applies an ack or a nack. Other methods mean nothing here.
    pub fn observe(&mut self, method: &Method) -> Result<(), Error> {
        let (tag, multiple, outcome) = match *method {
            Method::BasicAck { delivery_tag, multiple } => {
                (delivery_tag, multiple, Outcome::Confirmed)
            }
            Method::BasicNack { delivery_tag, multiple, .. } => {
                (delivery_tag, multiple, Outcome::Nacked)
            }
            _ => return Ok(()),
        };
        let last = match tag.checked_sub(self.first_tag) {
            None => return Ok(()),
            Some(index) if index < self.slots.len() as u64 => index as usize,
            Some(_) => return Err(Error::Protocol("it confirmed a message that was never sent")),
        };
        let first = if multiple { 0 } else { last };
        for (_, slot) in self.slots.range_mut(first..=last) {
            slot.get_or_insert(outcome);
        }
        Ok(())
    }

    /// Takes the oldest message, if its outcome is known.
    pub fn pop(&mut self) -> Option<(T, Outcome)> {
        let outcome = self.slots.front()?.1?;
        self.first_tag += 1;
        self.slots.pop_front().map(|(token, _)| (token, outcome))
    }

    /// The messages with no answer yet, oldest first.
    pub(crate) fn unanswered(&mut self) -> impl Iterator<Item = &mut T> {
        self.slots.iter_mut().filter(|(_, outcome)| outcome.is_none()).map(|(token, _)| token)
    }
}

#[cfg(test)]
mod tests {
    use std::iter;

    use super::Outcome::{Confirmed, Nacked};
    use super::*;

    fn full_window(tokens: &str) -> ConfirmWindow<char> {
        let mut window = ConfirmWindow::new(tokens.len());
        tokens.chars().for_each(|token| window.push(token));
        window
    }

    fn ack(delivery_tag: u64, multiple: bool) -> Method<'static> {
        Method::BasicAck { delivery_tag, multiple }
    }

    #[test]
    fn early_answer_waits_for_older_messages() {
        let mut window = full_window("ab");
        window.observe(&ack(2, false)).unwrap();
        assert_eq!(window.pop(), None);
        assert!(!window.has_room());

        window.observe(&ack(1, false)).unwrap();
        assert_eq!([window.pop(), window.pop()], [Some(('a', Confirmed)), Some(('b', Confirmed))]);
        assert!(window.is_empty());
    }

    #[test]
    fn multiple_ack_does_not_undo_a_nack() {
        let mut window = full_window("abcd");
        let nack = Method::BasicNack { delivery_tag: 2, multiple: false, requeue: false };
        window.observe(&nack).unwrap();
        window.observe(&ack(3, true)).unwrap();

        let outcomes: Vec<_> = iter::from_fn(|| window.pop()).collect();
        assert_eq!(outcomes, [('a', Confirmed), ('b', Nacked), ('c', Confirmed)]);
    }

    #[test]
    fn confirm_of_an_unsent_message_is_an_error() {
        assert!(matches!(full_window("a").observe(&ack(2, true)), Err(Error::Protocol(_))));
    }
}
