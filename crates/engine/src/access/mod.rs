//! Who a client is, for every front door. What it may then do is the dispatcher's to say.

mod checker;
mod guesses;
mod pass;
mod password;

use std::fmt;
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use parking_lot::Mutex;
use sha2::{Digest, Sha256};
use tokio::time::{Instant, sleep_until};
use warren_core::{AccessKey, Actor, Finding, HashAlgorithm, Name, PasswordHash, Query, Tag, User};
use warren_wire::{Refusal, ReplyCode};

use self::checker::Checker;
use self::guesses::{Fingerprint, Guesser, Guesses};
pub(crate) use self::pass::Passes;
pub use self::password::recognise_hash;
use crate::{Broker, Unavailable, random};

/// Everybody knows its password, so it works from this machine only.
const GUEST: &str = "guest";

/// Longer than a check of Argon2, so that the time does not tell which users exist.
const REFUSAL_TAKES: Duration = Duration::from_millis(50);

#[derive(Clone)]
pub struct Credentials {
    pub name: String,
    pub password: Vec<u8>,
}

impl Credentials {
    pub fn guest() -> Self {
        Self { name: GUEST.into(), password: GUEST.into() }
    }

    fn is_public(&self) -> bool {
        self.name == GUEST && self.password == GUEST.as_bytes()
    }

    /// Only the guest whom everybody knows starts with one.
    pub(crate) fn first_access_key(&self) -> Option<(Name, AccessKey)> {
        self.is_public().then(|| {
            (
                GUEST.into(),
                AccessKey { user: GUEST.into(), vhost: "/".into(), secret: GUEST.into() },
            )
        })
    }

    /// Blocks, but for guest's password, which is no secret to be protected.
    pub(crate) fn hash(&self) -> PasswordHash {
        password::hash(
            if self.is_public() { HashAlgorithm::Sha256 } else { HashAlgorithm::Argon2 },
            &self.password,
        )
    }
}

impl fmt::Debug for Credentials {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Credentials").field("name", &self.name).finish_non_exhaustive()
    }
}

/// A user who has logged in, as it was then.
#[derive(Debug, Clone)]
pub struct Account {
    pub name: Name,
    pub user: User,
}

impl Account {
    pub fn actor(&self) -> Actor {
        Actor::User(self.name.clone())
    }

    /// Consumers may trust a message's `user_id`.
    #[inline]
    pub fn check_user_id(&self, claimed: Option<&[u8]>) -> Result<(), Refusal> {
        let is_false =
            |claimed: &&[u8]| *claimed != self.name.as_bytes() && !self.user.has(Tag::Impersonator);
        let Some(claimed) = claimed.filter(is_false).map(String::from_utf8_lossy) else {
            return Ok(());
        };
        let reason = format!(
            "user_id property set to '{claimed}' but authenticated user was '{}'",
            self.name
        );
        Err(ReplyCode::PreconditionFailed.because(reason))
    }
}

/// For the log. A client is told no more than that it was refused.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum LoginError {
    #[error("unknown user or wrong password")]
    Invalid,
    #[error("the certificate names no user")]
    UnknownSubject,
    #[error("guest may log in from loopback only")]
    RemoteGuest,
    #[error("too many wrong passwords from this address")]
    Throttled,
    #[error(transparent)]
    Unavailable(#[from] Unavailable),
}

pub(crate) struct Doorman {
    key: [u8; 32],
    guesses: Mutex<Guesses>,
    checker: Arc<Checker>,
    /// Those that succeeded, and those that failed.
    attempts: [AtomicU64; 2],
}

impl Default for Doorman {
    fn default() -> Self {
        let (guesses, checker, attempts) = Default::default();
        Self { key: random(), guesses, checker, attempts }
    }
}

impl Doorman {
    fn fingerprint(&self, text: &[u8]) -> Fingerprint {
        Sha256::new().chain_update(self.key).chain_update(text).finalize().into()
    }
}

fn check_origin(user: &str, from: IpAddr) -> Result<(), LoginError> {
    if user == GUEST && !from.to_canonical().is_loopback() {
        Err(LoginError::RemoteGuest)
    } else {
        Ok(())
    }
}

impl Broker {
    pub async fn log_in(
        &self,
        credentials: &Credentials,
        from: IpAddr,
    ) -> Result<Account, LoginError> {
        let (doorman, Credentials { name, password }) = (&self.shared.doorman, credentials);
        let guesser = Guesser::new(from, doorman.fingerprint(name.as_bytes()));
        let guess = doorman.fingerprint(password);
        let check = async {
            let now = Instant::now();
            let turn =
                doorman.guesses.lock().turn(guesser, guess, now).ok_or(LoginError::Throttled)?;
            if turn > now {
                sleep_until(turn).await;
            }
            let account = self.account(name, from).await?.ok_or(LoginError::Invalid)?;
            let hash = account.user.password.as_ref().ok_or(LoginError::Invalid)?;
            doorman
                .checker
                .matches(&account.name, hash, password, guess)
                .await
                .then_some(())
                .ok_or(LoginError::Invalid)?;
            doorman.guesses.lock().forgive(guesser, guess);
            Ok(account)
        };
        self.conclude(check).await
    }

    /// For a client whose certificate has been verified. The first of these that is a user counts.
    pub async fn log_in_as_subject(
        &self,
        names: &[String],
        from: IpAddr,
    ) -> Result<Account, LoginError> {
        let check = async {
            for name in names {
                if let Some(account) = self.account(name, from).await? {
                    return Ok(account);
                }
            }
            Err(LoginError::UnknownSubject)
        };
        self.conclude(check).await
    }

    /// The caller has yet to check a signature against it.
    pub async fn access_key(&self, id: &str, from: IpAddr) -> Result<AccessKey, LoginError> {
        let Finding::AccessKeys(mut keys) = self.query(Query::AccessKey(id.into())).await? else {
            unreachable!("a query gets its own kind of finding")
        };
        let (_, key) = keys.pop().ok_or(LoginError::Invalid)?;
        check_origin(&key.user, from).map(|()| key)
    }

    pub async fn hash_password(&self, password: String) -> Result<PasswordHash, Unavailable> {
        self.shared.doorman.checker.hash(password).await.ok_or(Unavailable::Stopping)
    }

    /// How many have succeeded on this node, and how many have failed.
    pub fn logins(&self) -> [u64; 2] {
        self.shared.doorman.attempts.each_ref().map(|count| count.load(Relaxed))
    }

    async fn conclude(
        &self,
        check: impl Future<Output = Result<Account, LoginError>>,
    ) -> Result<Account, LoginError> {
        let (start, result) = (Instant::now(), check.await);
        self.shared.doorman.attempts[usize::from(result.is_err())].fetch_add(1, Relaxed);
        if result.is_err() {
            sleep_until(start + REFUSAL_TAKES).await;
        }
        result
    }

    /// With no leader this node's own copy has to do, so that an operator can see what is wrong.
    async fn account(&self, name: &str, from: IpAddr) -> Result<Option<Account>, LoginError> {
        check_origin(name, from)?;
        let name = Name::from(name);
        if let Ok(Finding::Users(mut users)) = self.query(Query::User(name.clone())).await {
            return Ok(users.pop().map(|(name, user)| Account { name, user }));
        }
        let own = self.inbox().inspect(move |state| {
            let user = (!state.ledger().is_new()).then(|| state.ledger().user(&name).cloned())?;
            Some(user.map(|user| Account { name, user }))
        });
        Ok(own.await.flatten().ok_or_else(|| self.excuse())?)
    }
}
