//! Passes, which stand in for a password for a while. Any node of a cluster takes another's.
//!
//! A pass is a user's name and an end time, signed together with the hash of the user's password, so
//! that a new password ends it.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use hmac::{Hmac, KeyInit, Mac};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use sha2::Sha256;
use warren_core::{Millis, Name, User};

use super::{Account, LoginError};
use crate::{Broker, random, unix_time};

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
struct Claim {
    ends_at: Millis,
    user: Name,
    serial: [u8; 16],
}

pub(crate) struct Passes {
    key: Vec<u8>,
    /// Those that were given up here before their end.
    revoked: Mutex<BTreeSet<Claim>>,
}

impl Passes {
    /// With no cluster secret, they end with the process.
    pub fn new(secret: Option<&[u8]>) -> Self {
        Self {
            key: secret.map_or_else(|| random::<32>().into(), Vec::from),
            revoked: Mutex::default(),
        }
    }

    fn sign(&self, claim: &Claim, user: &User) -> Hmac<Sha256> {
        let signed = postcard::to_stdvec(&("pass", claim, &user.password))
            .expect("a vector takes any length");
        Hmac::<Sha256>::new_from_slice(&self.key)
            .expect("a key may have any length")
            .chain_update(signed)
    }
}

fn decode(pass: &str) -> Option<(Claim, [u8; 32])> {
    postcard::from_bytes(&URL_SAFE_NO_PAD.decode(pass).ok()?).ok()
}

impl Broker {
    pub fn issue_pass(&self, account: &Account, lasts: Duration) -> String {
        let claim = Claim {
            ends_at: unix_time() + lasts.as_millis() as Millis,
            user: account.name.clone(),
            serial: random(),
        };
        let signature: [u8; 32] =
            self.shared.passes.sign(&claim, &account.user).finalize().into_bytes().into();
        URL_SAFE_NO_PAD
            .encode(postcard::to_stdvec(&(claim, signature)).expect("a vector takes any length"))
    }

    pub async fn log_in_with_pass(&self, pass: &str, from: IpAddr) -> Result<Account, LoginError> {
        let passes = &self.shared.passes;
        let current = decode(pass).filter(|(claim, _)| {
            unix_time() < claim.ends_at && !passes.revoked.lock().contains(claim)
        });
        let (claim, signature) = current.ok_or(LoginError::Invalid)?;
        let account = self.account(&claim.user, from).await?;
        account
            .filter(|it| passes.sign(&claim, &it.user).verify_slice(&signature).is_ok())
            .ok_or(LoginError::Invalid)
    }

    /// For one that has just logged somebody in.
    pub fn revoke_pass(&self, pass: &str) {
        let (mut revoked, now) = (self.shared.passes.revoked.lock(), unix_time());
        revoked.retain(|claim| now < claim.ends_at);
        revoked.extend(decode(pass).map(|(claim, _)| claim));
    }
}
