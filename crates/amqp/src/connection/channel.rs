//! A channel's state, and its life from open to closed.

use std::collections::HashMap;

use tracing::info;
use warren_core::{Call, ChannelId, ConsumerId, IdMap, Name, Outcome, Publish};
use warren_wire::{Frame, FrameKind, Method, ReplyCode};

use super::unacked::{Lease, Unacked};
use super::{Connection, Fault, Then};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum ChannelState {
    #[default]
    Open,
    /// The dispatcher is closing it. Its frames wait.
    Releasing,
    /// The broker has sent `channel.close`, and ignores all but the answer.
    Closing,
}

#[derive(Default)]
pub(super) struct Channel {
    pub state: ChannelState,
    pub mode: Mode,
    pub unacked: Unacked,
    pub last_tag: u64,
    /// The tags in use. A consumer leaves this at its cancel, and `consumers` at the answer.
    pub consumer_tags: HashMap<Name, ConsumerId>,
    pub consumers: IdMap<ConsumerId, Consumer>,
    pub last_declared: Option<Name>,
    /// The queue behind direct reply-to, and its consumer.
    pub reply_to: Option<(Name, ConsumerId)>,
}

pub(super) struct Consumer {
    pub tag: Name,
    pub no_ack: bool,
}

#[derive(Default)]
pub(super) enum Mode {
    #[default]
    Plain,
    Confirming {
        published: u64,
        confirmed: u64,
    },
    Transactional(Box<Pending>),
}

/// An open transaction.
#[derive(Default)]
pub(super) struct Pending {
    pub publishes: Vec<Publish>,
    pub settles: Vec<(u64, Lease, Outcome)>,
}

impl Pending {
    pub fn cost(&self) -> u64 {
        self.publishes.iter().map(Publish::cost).sum()
    }
}

impl Connection {
    pub(super) fn channel(&mut self, id: ChannelId) -> &mut Channel {
        self.channels.get_mut(&id).expect("frames are taken only for channels that exist")
    }

    pub(super) fn open_channel(&mut self, id: ChannelId, method: Method) -> Result<(), Fault> {
        let (open, most) = (self.channels.len(), self.client.channel_max);
        match method {
            // The late answer to a close that crossed with the client's own.
            Method::ChannelCloseOk => {}
            Method::ChannelOpen if open >= most.into() => {
                let reason = format!(
                    "number of channels opened ({open}) has reached the negotiated channel_max ({most})"
                );
                return Err(ReplyCode::NotAllowed.because(reason).into());
            }
            Method::ChannelOpen => {
                self.channels.insert(id, Channel::default());
                self.call(
                    id,
                    Some(method.id()),
                    Call::OpenChannel,
                    Then::Send(Method::ChannelOpenOk),
                );
            }
            _ => {
                return Err(Fault::of(
                    method.id(),
                    ReplyCode::ChannelError.because("expected 'channel.open'"),
                ));
            }
        }
        Ok(())
    }

    pub(super) fn take_frame_on_closing_channel(&mut self, frame: Frame) {
        match (frame.kind == FrameKind::Method).then(|| Method::decode(frame.payload)) {
            Some(Ok(Method::ChannelCloseOk)) => drop(self.channels.remove(&frame.channel)),
            Some(Ok(Method::ChannelClose { .. })) => self.finish_channel_close(frame.channel),
            _ => {}
        }
    }

    /// Answers the client's `channel.close`.
    pub(super) fn finish_channel_close(&mut self, id: ChannelId) {
        self.forget_channel(id);
        self.output.method(id, &Method::ChannelCloseOk);
    }

    /// Only the first fault of a channel is told.
    pub(super) fn refuse_channel(&mut self, id: ChannelId, fault: &Fault) {
        if self.channels.get(&id).is_none_or(|channel| channel.state == ChannelState::Closing) {
            return;
        }
        info!(user = ?self.client.account.name, "closing channel {id}: {fault}");
        self.forget_channel(id);
        self.channels.insert(id, Channel { state: ChannelState::Closing, ..Channel::default() });
        fault.put_close(self.output.buffer(), id);
        // Calls that were already on their way must not touch a new channel of this number.
        self.awaits_all |= self.awaited.iter().any(|awaited| awaited.channel == id);
    }

    fn forget_channel(&mut self, id: ChannelId) {
        self.publishing.abandon(id);
        if let Some(Channel { mode: Mode::Transactional(pending), .. }) = self.channels.remove(&id)
        {
            self.uncommitted -= pending.cost();
        }
    }
}
