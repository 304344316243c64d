//! This node's ledgers.

use warren_core::{Batch, Dispatcher, Ledger, UnreadableBatch};

use super::lead::Lead;
use crate::raft::{Applied, Committed};

/// At least one of `replica` and `lead` is there.
pub(crate) struct State {
    /// What is committed, and no more. The leader's dispatcher runs ahead on a copy.
    pub(super) replica: Option<Ledger>,
    pub(super) lead: Option<Lead>,
    pub(super) applied: Applied,
}

impl State {
    /// The one that checkpoints are taken of.
    pub fn ledger(&self) -> &Ledger {
        let led = self.lead.as_ref().map(|lead| lead.dispatcher.ledger());
        self.replica.as_ref().or(led).expect("one is there")
    }

    pub(super) fn dispatcher(&mut self) -> Option<&mut Dispatcher> {
        self.lead.as_mut().map(|lead| &mut lead.dispatcher)
    }

    /// Returns the entry's batch, if it has one that counts.
    pub(super) fn commit<'a>(
        &mut self,
        entry: &'a Committed,
    ) -> Result<Option<&'a Batch>, UnreadableBatch> {
        entry.advance(&mut self.applied);
        let Some(batch) = &entry.batch else { return Ok(None) };
        if let Some(replica) = &mut self.replica
            && !replica.apply_batch(batch)?
        {
            return Ok(None);
        }
        if let Some(dispatcher) = self.dispatcher() {
            dispatcher.commit(batch.number);
        }
        Ok(Some(batch))
    }

    /// A copy of [`Self::ledger`], which may have batches that are yet to be committed.
    pub(super) fn copy(&mut self) -> Ledger {
        if self.replica.is_none() {
            self.dispatcher().expect("one is there").seal();
        }
        self.ledger().clone()
    }

    /// The same, for a checkpoint.
    pub(super) fn snapshot(&mut self) -> Ledger {
        match &mut self.replica {
            Some(replica) => replica.snapshot(),
            None => self.dispatcher().expect("one is there").snapshot(),
        }
    }

    pub(super) fn adopt(&mut self, checkpoint: &Ledger) {
        if let Some(replica) = &mut self.replica {
            replica.adopt(checkpoint, |_| false);
        }
        if let Some(dispatcher) = self.dispatcher() {
            dispatcher.adopt(checkpoint);
        }
    }
}
