//! Who may log in, for every front door.

use std::fmt;
use std::net::IpAddr;

use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;
use warren_core::{Finding, Query, User};

use crate::{Broker, Unavailable, random};

/// Everybody knows its password, so it works from this machine only.
const GUEST: &str = "guest";

const SALT_LEN: usize = 4;

#[derive(Clone)]
pub struct Credentials {
    pub name: String,
    pub password: Vec<u8>,
}

impl Credentials {
    pub fn guest() -> Self {
        Self { name: GUEST.into(), password: GUEST.into() }
    }

    pub(crate) fn administrator(&self) -> User {
        User { password_hash: hash(&random::<SALT_LEN>(), &self.password), administrator: true }
    }
}

impl fmt::Debug for Credentials {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Credentials").field("name", &self.name).finish_non_exhaustive()
    }
}

/// What a user who has logged in may do.
#[derive(Debug, Clone, Copy)]
pub struct Account {
    pub administrator: bool,
}

/// For the log. A client is told no more than that it was refused.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum LoginError {
    #[error("unknown user or wrong password")]
    Invalid,
    #[error("guest may log in from loopback only")]
    RemoteGuest,
    #[error(transparent)]
    Unavailable(#[from] Unavailable),
}

/// RabbitMQ's scheme, so that the two can exchange users: the salt, then SHA-256 of both.
fn hash(salt: &[u8], password: &[u8]) -> Vec<u8> {
    [salt, &Sha256::new().chain_update(salt).chain_update(password).finalize()].concat()
}

impl Broker {
    pub async fn log_in(
        &self,
        credentials: &Credentials,
        from: IpAddr,
    ) -> Result<Account, LoginError> {
        let User { password_hash: stored, administrator } =
            self.user(&credentials.name).await?.unwrap_or_default();
        let offered = hash(stored.get(..SALT_LEN).unwrap_or_default(), &credentials.password);
        if !bool::from(offered.ct_eq(&stored)) {
            return Err(LoginError::Invalid);
        }
        if credentials.name == GUEST && !from.to_canonical().is_loopback() {
            return Err(LoginError::RemoteGuest);
        }
        Ok(Account { administrator })
    }

    /// With no leader this node's own copy has to do, so that an operator can see what is wrong.
    async fn user(&self, name: &str) -> Result<Option<User>, Unavailable> {
        if let Ok(Finding::User(user)) = self.query(Query::User(name.into())).await {
            return Ok(user);
        }
        let name = name.to_owned();
        let own = self.inbox().inspect(move |state| {
            (!state.ledger().is_new()).then(|| state.ledger().user(&name).cloned())
        });
        own.await.flatten().ok_or_else(|| self.excuse())
    }
}
