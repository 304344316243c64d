//! Makes and checks password hashes: Argon2id for new ones, and RabbitMQ's for those imported.

use argon2::{Algorithm, Argon2, Params, Version};
use md5::Md5;
use sha2::{Digest, Sha256, Sha512};
use subtle::ConstantTimeEq;
use warren_core::{HashAlgorithm, PasswordHash};

use crate::random;

/// KiB and passes. Of OWASP's equally strong choices, the one that takes least memory.
const COST: (u32, u32) = (7 << 10, 5);

const ALGORITHMS: [HashAlgorithm; 4] =
    [HashAlgorithm::Argon2, HashAlgorithm::Sha256, HashAlgorithm::Sha512, HashAlgorithm::Md5];

/// Of the salt and of the digest.
fn lengths(algorithm: HashAlgorithm) -> (usize, usize) {
    match algorithm {
        HashAlgorithm::Argon2 => (16, 32),
        HashAlgorithm::Sha256 => (4, 32),
        HashAlgorithm::Sha512 => (4, 64),
        HashAlgorithm::Md5 => (4, 16),
    }
}

fn digest(algorithm: HashAlgorithm, salt: &[u8], password: &[u8]) -> Vec<u8> {
    let salted = || [salt, password].concat();
    match algorithm {
        HashAlgorithm::Sha256 => Sha256::digest(salted()).to_vec(),
        HashAlgorithm::Sha512 => Sha512::digest(salted()).to_vec(),
        HashAlgorithm::Md5 => Md5::digest(salted()).to_vec(),
        HashAlgorithm::Argon2 => {
            let mut digest = vec![0; lengths(algorithm).1];
            let params = Params::new(COST.0, COST.1, 1, None).expect("the cost is fixed");
            let argon2 = Argon2::new(Algorithm::Argon2id, Version::V0x13, params);
            argon2
                .hash_password_into(password, salt, &mut digest)
                .expect("the lengths are within its limits");
            digest
        }
    }
}

/// Blocks for some tens of milliseconds if it is Argon2, as does [`verify`].
pub(super) fn hash(algorithm: HashAlgorithm, password: &[u8]) -> PasswordHash {
    let salt = &random::<16>()[..lengths(algorithm).0];
    PasswordHash { algorithm, bytes: [salt, &digest(algorithm, salt, password)].concat() }
}

pub(super) fn verify(hash: &PasswordHash, password: &[u8]) -> bool {
    let parts = hash.bytes.split_at_checked(lengths(hash.algorithm).0);
    parts.is_some_and(|(salt, stored)| digest(hash.algorithm, salt, password).ct_eq(stored).into())
}

/// For a hash that was made elsewhere. No two algorithms give one length.
pub fn recognise_hash(bytes: Vec<u8>) -> Option<PasswordHash> {
    let algorithm =
        ALGORITHMS.into_iter().find(|it| lengths(*it).0 + lengths(*it).1 == bytes.len())?;
    Some(PasswordHash { algorithm, bytes })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_of_hash_is_recognised_and_takes_only_its_password() {
        for algorithm in ALGORITHMS {
            let made = hash(algorithm, b"right");
            assert_eq!(recognise_hash(made.bytes.clone()).as_ref(), Some(&made));
            assert!(verify(&made, b"right") && !verify(&made, b"wrong"));
        }
    }
}
