//! Runs Argon2 one hash at a time, which leaves a small machine a core for its messages, and as
//! seldom as it can.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use parking_lot::Mutex;
use subtle::ConstantTimeEq;
use tokio::task::spawn_blocking;
use warren_core::{HashAlgorithm, Name, PasswordHash};

use super::guesses::Fingerprint;
use super::password;

const REMEMBERED_WRONG: usize = 8;

/// What has been tried against one hash.
struct Verdicts {
    hash: PasswordHash,
    right: Option<Fingerprint>,
    wrong: VecDeque<Fingerprint>,
}

#[derive(Default)]
pub(super) struct Checker {
    verdicts: Mutex<HashMap<Name, Verdicts>>,
    /// Goes along with the work, which outlasts a client that hangs up.
    turn: Arc<tokio::sync::Mutex<()>>,
}

impl Checker {
    /// `None` if the runtime is stopping.
    pub async fn hash(&self, password: String) -> Option<PasswordHash> {
        let turn = self.turn.clone().lock_owned().await;
        let hashed = spawn_blocking(move || {
            (password::hash(HashAlgorithm::Argon2, password.as_bytes()), turn).0
        });
        hashed.await.ok()
    }

    pub async fn matches(
        self: &Arc<Self>,
        user: &Name,
        hash: &PasswordHash,
        password: &[u8],
        offered: Fingerprint,
    ) -> bool {
        if hash.algorithm != HashAlgorithm::Argon2 {
            return password::verify(hash, password);
        }
        if let Some(is_right) = self.recall(user, hash, &offered) {
            return is_right;
        }
        // A fleet that connects at once waits here for the first of it.
        let turn = self.turn.clone().lock_owned().await;
        if let Some(is_right) = self.recall(user, hash, &offered) {
            return is_right;
        }
        let (this, user, hash, password) =
            (self.clone(), user.clone(), hash.clone(), password.to_vec());
        let check = move || {
            let (_turn, is_right) = (turn, password::verify(&hash, &password));
            this.remember(user, hash, offered, is_right);
            is_right
        };
        spawn_blocking(check).await.unwrap_or(false)
    }

    fn recall(&self, user: &Name, hash: &PasswordHash, offered: &Fingerprint) -> Option<bool> {
        let all = self.verdicts.lock();
        let known = all.get(user).filter(|known| known.hash == *hash)?;
        let by_the_right_one = known.right.map(|right| right.ct_eq(offered).into());
        by_the_right_one.or(known.wrong.contains(offered).then_some(false))
    }

    fn remember(&self, user: Name, hash: PasswordHash, offered: Fingerprint, is_right: bool) {
        let mut all = self.verdicts.lock();
        let earlier = all.remove(&user).filter(|known| known.hash == hash);
        let mut wrong = earlier.map(|known| known.wrong).unwrap_or_default();
        wrong.truncate(REMEMBERED_WRONG - 1);
        if !is_right {
            wrong.push_front(offered);
        }
        all.insert(user, Verdicts { hash, right: is_right.then_some(offered), wrong });
    }
}
