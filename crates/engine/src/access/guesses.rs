//! Slows down whoever guesses at a user's password.
//!
//! It is checking that is rationed, not refusing, or a guesser would simply not wait for refusals.
//! The same password again is no new guess, so workers with a stale one hold up nobody.

use std::collections::{HashMap, VecDeque};
use std::net::{IpAddr, Ipv6Addr};
use std::time::Duration;

use tokio::time::Instant;

const FREE_GUESSES: u32 = 5;
/// Each further guess is this much further from the last, up to the second.
const SPACING_STEP: Duration = Duration::from_millis(50);
const MOST_SPACING: Duration = Duration::from_secs(1);
const LONGEST_WAIT: Duration = Duration::from_secs(5);
const FORGOTTEN_AFTER: Duration = Duration::from_secs(300);

const MOST_GUESSERS: usize = 10_000;
const REMEMBERED_GUESSES: usize = 8;

/// A keyed digest, which tells nothing of what it was made from.
pub(super) type Fingerprint = [u8; 32];

/// An address, and the user that it tries.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Guesser(IpAddr, Fingerprint);

impl Guesser {
    /// One machine may have a whole IPv6 network.
    pub fn new(from: IpAddr, user: Fingerprint) -> Self {
        match from.to_canonical() {
            IpAddr::V6(address) => {
                Self(Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(), user)
            }
            address => Self(address, user),
        }
    }
}

struct Record {
    count: u32,
    /// The latest guesses, each with the time from which it may be checked.
    latest: VecDeque<(Fingerprint, Instant)>,
    last_turn: Instant,
}

#[derive(Default)]
pub(super) struct Guesses(HashMap<Guesser, Record>);

impl Guesses {
    /// When the password may be checked. `None` if too many are waiting for that.
    pub fn turn(
        &mut self,
        guesser: Guesser,
        password: Fingerprint,
        now: Instant,
    ) -> Option<Instant> {
        if self.0.len() >= MOST_GUESSERS {
            self.make_room(now);
        }
        let new = || Record { count: 0, latest: VecDeque::new(), last_turn: now };
        let record = self.0.entry(guesser).or_insert_with(new);
        if now > record.last_turn + FORGOTTEN_AFTER {
            *record = new();
        }
        if let Some((_, turn)) = record.latest.iter().find(|(earlier, _)| *earlier == password) {
            return Some(*turn);
        }
        let spacing =
            (SPACING_STEP * (record.count + 1).saturating_sub(FREE_GUESSES)).min(MOST_SPACING);
        let turn =
            Some(now.max(record.last_turn + spacing)).filter(|turn| *turn <= now + LONGEST_WAIT)?;
        record.latest.truncate(REMEMBERED_GUESSES - 1);
        record.latest.push_front((password, turn));
        (record.count, record.last_turn) = (record.count + 1, turn);
        Some(turn)
    }

    /// The right password was no guess, and gives its turn back.
    pub fn forgive(&mut self, guesser: Guesser, password: Fingerprint) {
        let Some(record) = self.0.get_mut(&guesser) else { return };
        let before = record.latest.len();
        record.latest.retain(|(earlier, _)| *earlier != password);
        record.count -= (before - record.latest.len()) as u32;
        match record.latest.front() {
            Some((_, turn)) => record.last_turn = *turn,
            None => drop(self.0.remove(&guesser)),
        }
    }

    /// Those that have guessed least go first, so that a flood of names wipes out no real record.
    fn make_room(&mut self, now: Instant) {
        let mut least = 1;
        while self.0.len() > MOST_GUESSERS / 2 {
            self.0.retain(|_, record| {
                record.count > least && now <= record.last_turn + FORGOTTEN_AFTER
            });
            least *= 2;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn guesser(address: &str) -> Guesser {
        Guesser::new(address.parse().unwrap(), [0; 32])
    }

    #[test]
    fn guesses_are_spaced_out_and_then_turned_away_until_they_are_forgotten() {
        let (mut guesses, now) = (Guesses::default(), Instant::now());
        let waits = (0..=255).map_while(|n| guesses.turn(guesser("fd00::1"), [n; 32], now));
        let waits = Vec::from_iter(waits.map(|turn| (turn - now).as_millis()));
        assert_eq!(waits[..8], [0, 0, 0, 0, 0, 50, 150, 300]);
        assert_eq!(waits.len(), 18);

        assert_eq!(guesses.turn(guesser("fd00::2"), [200; 32], now), None);
        assert_eq!(guesses.turn(guesser("10.0.0.1"), [200; 32], now), Some(now));
        let later = now + LONGEST_WAIT + FORGOTTEN_AFTER;
        assert!((0..5).all(|n| guesses.turn(guesser("fd00::1"), [n; 32], later) == Some(later)));
    }

    #[test]
    fn right_password_waits_once_after_some_typos() {
        let (mut guesses, now, host) = (Guesses::default(), Instant::now(), guesser("10.0.0.1"));
        (0..12).for_each(|n| _ = guesses.turn(host, [n; 32], now));
        let first = guesses.turn(host, [99; 32], now).unwrap();
        for _ in 0..100 {
            guesses.forgive(host, [99; 32]);
            assert_eq!(guesses.turn(host, [99; 32], first), Some(first));
        }
    }

    #[test]
    fn one_stale_password_beside_the_right_one_slows_nobody() {
        let (mut guesses, now, host) = (Guesses::default(), Instant::now(), guesser("10.0.0.1"));
        for _ in 0..100 {
            assert_eq!(guesses.turn(host, [1; 32], now), Some(now));
            assert_eq!(guesses.turn(host, [2; 32], now), Some(now));
            guesses.forgive(host, [2; 32]);
        }
    }
}
