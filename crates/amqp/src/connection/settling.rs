//! Acks, nacks, rejects and the transactions that may hold them back.

use std::mem;

use warren_core::{Call, ChannelId, Command, Outcome, Settle, Transaction};
use warren_wire::{Refusal, ReplyCode};

use super::Connection;
use super::channel::{Mode, Pending};
use super::unacked::Lease;

/// Workers settle in order, mostly, so a whole read of acks becomes a command or two.
#[inline]
fn push_settle(commands: &mut Vec<Command>, next: Settle) {
    match commands.last_mut() {
        Some(Command::Settle(last))
            if last.seqs.end == next.seqs.start
                && (last.channel, last.consumer, last.lane, last.failures)
                    == (next.channel, next.consumer, next.lane, next.failures)
                && last.outcome == next.outcome =>
        {
            last.seqs.end = next.seqs.end;
            last.body_bytes += next.body_bytes;
        }
        _ => commands.push(Command::Settle(next)),
    }
}

impl Connection {
    /// With `multiple`, every tag up to this one, where 0 means all.
    #[inline]
    pub(super) fn settle(
        &mut self,
        id: ChannelId,
        tag: u64,
        multiple: bool,
        outcome: Outcome,
    ) -> Result<(), Refusal> {
        self.end_run();
        let channel = self.channels.get_mut(&id).expect("the channel is open");
        let unknown =
            || ReplyCode::PreconditionFailed.because(format!("unknown delivery tag {tag}"));
        let mut record = |tag, lease: Lease| match &mut channel.mode {
            Mode::Transactional(pending) => pending.settles.push((tag, lease, outcome.clone())),
            _ => push_settle(&mut self.commands, lease.settle(id, outcome.clone())),
        };
        if !multiple {
            record(tag, channel.unacked.take(tag).ok_or_else(unknown)?);
            return Ok(());
        }
        if tag != 0 && channel.unacked.get(tag).is_none() {
            return Err(unknown());
        }
        while let Some(first) =
            channel.unacked.first_tag().filter(|&first| tag == 0 || first <= tag)
        {
            record(first, channel.unacked.take(first).expect("it is the first"));
        }
        Ok(())
    }

    /// Takes effect at once, even in a transaction.
    pub(super) fn recover(&mut self, id: ChannelId, requeue: bool) -> Result<(), Refusal> {
        if !requeue {
            return Err(ReplyCode::NotImplemented.because("requeue=false"));
        }
        let mode = mem::take(&mut self.channel(id).mode);
        let result = self.settle(id, 0, true, Outcome::Return);
        self.channel(id).mode = mode;
        result
    }

    fn end_transaction(&mut self, id: ChannelId) -> Result<Pending, Refusal> {
        let Mode::Transactional(pending) = &mut self.channel(id).mode else {
            return Err(ReplyCode::PreconditionFailed.because("channel is not transactional"));
        };
        let pending = mem::take(&mut **pending);
        self.uncommitted -= pending.cost();
        Ok(pending)
    }

    pub(super) fn commit(&mut self, id: ChannelId) -> Result<Call, Refusal> {
        let Pending { publishes, settles } = self.end_transaction(id)?;
        let settles =
            settles.into_iter().map(|(_, lease, outcome)| lease.settle(id, outcome)).collect();
        Ok(Call::Commit(Transaction { publishes, settles }))
    }

    pub(super) fn roll_back(&mut self, id: ChannelId) -> Result<(), Refusal> {
        for (tag, lease, _) in self.end_transaction(id)?.settles {
            self.channel(id).unacked.restore(tag, lease);
        }
        Ok(())
    }
}
