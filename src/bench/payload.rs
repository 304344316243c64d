//! Message bodies that show when they were due and whether they arrived intact.
//!
//! A body is a [`Stamp`] followed by fixed noise, from which compression gains nothing.

use std::ops::RangeInclusive;

const STAMP_LEN: usize = 16;

/// Up to the most that RabbitMQ can be set to take.
pub const SIZES: RangeInclusive<i64> = STAMP_LEN as i64..=512 << 20;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Stamp {
    /// When it was sent, plus any delay, in nanoseconds into the run.
    pub due_at: u64,
    /// Unique within the run.
    pub serial: u64,
}

impl Stamp {
    /// Added up on both sides, these reveal a lost, doubled or altered stamp, in any order.
    pub fn checksum(self) -> u64 {
        // Not linear, so that one loss and one duplicate cannot make up for another pair.
        let mixed = (self.serial ^ self.due_at.rotate_left(32)).wrapping_mul(0x9E37_79B9_7F4A_7C15);
        mixed ^ (mixed >> 29)
    }
}

#[derive(Clone)]
pub struct Payload(Vec<u8>);

impl Payload {
    pub fn new(size: u32) -> Self {
        let mut body = vec![0; size as usize];
        fastrand::fill(&mut body);
        Self(body)
    }

    pub fn stamped(&mut self, stamp: Stamp) -> &[u8] {
        self.0[..8].copy_from_slice(&stamp.due_at.to_le_bytes());
        self.0[8..STAMP_LEN].copy_from_slice(&stamp.serial.to_le_bytes());
        &self.0
    }

    /// The stamp of `body`, if the rest of it is as it was sent.
    pub fn verify(&self, body: &[u8]) -> Option<Stamp> {
        let (due_at, rest) = body.split_first_chunk()?;
        let (serial, noise) = rest.split_first_chunk()?;
        (noise == &self.0[STAMP_LEN..]).then(|| Stamp {
            due_at: u64::from_le_bytes(*due_at),
            serial: u64::from_le_bytes(*serial),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn change_to_any_byte_or_to_the_length_is_noticed() {
        let stamp = Stamp { due_at: 5, serial: 9 };
        let mut payload = Payload::new(40);
        let body = payload.stamped(stamp).to_vec();
        assert_eq!(payload.verify(&body), Some(stamp));

        for at in 0..body.len() {
            let mut damaged = body.clone();
            damaged[at] ^= 1;
            assert_ne!(payload.verify(&damaged).map(Stamp::checksum), Some(stamp.checksum()));
            assert_eq!(payload.verify(&body[..at]), None);
        }
    }

    #[test]
    fn duplicates_do_not_hide_losses() {
        let sum = |serials: [u64; 3]| {
            let checksums = serials.map(|serial| Stamp { due_at: 5, serial }.checksum());
            checksums.into_iter().fold(0, u64::wrapping_add)
        };
        assert_eq!(sum([1, 2, 3]), sum([3, 1, 2]));
        assert_ne!(sum([1, 2, 3]), sum([2, 2, 2]));
    }
}
