//! One open connection, with no I/O: bytes and events in, commands and bytes out.
//!
//! Nothing here waits for the dispatcher. Each method becomes a call, and its answer is written
//! when the call's reply comes, which is always in order. Even an answer that needs nothing from
//! the dispatcher goes by way of it, so that it cannot overtake an earlier one.

mod channel;
mod events;
mod fault;
mod methods;
mod output;
mod publishing;
mod reporting;
mod settling;
mod unacked;

use std::collections::VecDeque;
use std::mem;
use std::ops::Range;

use tracing::{debug, warn};
use warren_core::{Call, ChannelId, Command, ConsumerId, IdMap, Name};
use warren_engine::Account;
use warren_wire::{Frame, FrameKind, Method, MethodId, ReplyCode};

use self::channel::{Channel, ChannelState};
pub(crate) use self::fault::Fault;
use self::output::Output;
use self::publishing::Publishing;

/// How many calls a client may have unanswered before its input waits.
const MOST_AWAITED: usize = 1024;

/// What the handshake settled.
pub(crate) struct Client {
    pub account: Account,
    pub frame_max: usize,
    pub channel_max: u16,
    pub max_message_size: u64,
    pub hears_cancel: bool,
    pub hears_blocked: bool,
    /// Celery counts on this from any broker that is not named RabbitMQ.
    pub qos_reaches_running_consumers: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum State {
    Open,
    /// The dispatcher is winding the session up. Input waits.
    Releasing,
    /// The broker has sent `connection.close`, and ignores all but the answer.
    Closing,
    /// Nothing is left but to write the output.
    Closed,
}

/// A call that has yet to be answered.
struct Awaited {
    channel: ChannelId,
    /// What to blame for a refusal.
    method: Option<MethodId>,
    then: Then,
}

/// What to do when a call succeeds.
enum Then {
    Nothing,
    Send(Method<'static>),
    DeclareOk(Name),
    PurgeOk,
    DeleteOk,
    ConsumeOk(Name),
    CancelOk {
        tag: Name,
        consumer: Option<ConsumerId>,
        no_wait: bool,
    },
    GetOk {
        no_ack: bool,
    },
    ChannelCloseOk,
    /// The channel's publishes of these numbers, which the dispatcher did not see as such.
    Confirm(Range<u64>),
    /// The connection found a fault itself, and the dispatcher has now let go of what it affects.
    Refuse(Box<Fault>),
}

pub(crate) struct Connection {
    client: Client,
    state: State,
    channels: IdMap<ChannelId, Channel>,
    publishing: Publishing,
    awaited: VecDeque<Awaited>,
    /// Input waits until every call is answered.
    awaits_all: bool,
    /// Whether the input can still be cut into frames.
    is_framed: bool,
    /// Whether the close was the client's wish.
    is_leaving: bool,
    /// Whether the client has heard `connection.blocked`, and not yet its end.
    is_told_blocked: bool,
    next_consumer: u64,
    /// The bytes in uncommitted transactions.
    uncommitted: u64,
    commands: Vec<Command>,
    output: Output,
}

impl Connection {
    pub fn new(client: Client) -> Self {
        Self {
            client,
            state: State::Open,
            channels: IdMap::default(),
            publishing: Publishing::default(),
            awaited: VecDeque::new(),
            awaits_all: false,
            is_framed: true,
            is_leaving: false,
            is_told_blocked: false,
            next_consumer: 0,
            uncommitted: 0,
            commands: Vec::new(),
            output: Output::default(),
        }
    }

    /// Acts on as many whole frames as it can, and returns how many bytes they took.
    pub fn take_input(&mut self, input: &[u8]) -> usize {
        if self.is_backed_up() {
            return 0;
        }
        let mut rest = input;
        while !self.is_stalled() {
            let frame = match Frame::parse(rest, self.client.frame_max) {
                Ok(Some(frame)) => frame,
                Ok(None) => break,
                Err(error) => {
                    self.is_framed = false;
                    self.fail(0, error.into());
                    break;
                }
            };
            match self.take_frame(frame) {
                Ok(Step::Done) => {}
                Ok(Step::Later) => break,
                Err(fault) => self.fail(frame.channel, fault),
            }
            rest = &rest[frame.encoded_len()..];
        }
        self.end_run();
        input.len() - rest.len()
    }

    pub fn take_commands(&mut self) -> Vec<Command> {
        mem::take(&mut self.commands)
    }

    pub fn output(&self) -> &[u8] {
        self.output.unwritten()
    }

    pub fn wrote(&mut self, len: usize) {
        if let Some(cost) = self.output.wrote(len) {
            self.commands.push(Command::Drained(cost));
        }
    }

    pub fn send_heartbeat(&mut self) {
        if self.output().is_empty() {
            warren_wire::put_heartbeat(self.output.buffer());
        }
    }

    /// Whether input has to wait for the dispatcher.
    pub fn is_stalled(&self) -> bool {
        matches!(self.state, State::Releasing | State::Closed)
            || self.awaits_all
            || self.awaited.len() >= MOST_AWAITED
    }

    /// Whether input has to wait for the client to read its answers.
    pub fn is_backed_up(&self) -> bool {
        self.output.is_backed_up()
    }

    pub fn expects_events(&self) -> bool {
        !self.is_closing()
    }

    pub fn is_closing(&self) -> bool {
        matches!(self.state, State::Closing | State::Closed)
    }

    pub fn is_leaving(&self) -> bool {
        self.is_leaving
    }

    pub fn is_finished(&self) -> bool {
        self.state == State::Closed && self.output().is_empty()
    }

    /// Gives back the memory of buffers that are empty.
    pub fn trim(&mut self) {
        self.output.trim();
        self.publishing.trim();
        self.awaited.shrink_to_fit();
    }

    #[inline]
    fn take_frame(&mut self, frame: Frame) -> Result<Step, Fault> {
        let Frame { kind, channel, payload } = frame;
        if channel == 0 || self.state != State::Open {
            return self.take_connection_frame(frame).map(|()| Step::Done);
        }
        match self.channels.get(&channel).map(|channel| channel.state) {
            Some(ChannelState::Open) => match kind {
                FrameKind::Method => self.take_method(channel, Method::decode(payload)?)?,
                FrameKind::Header => self.take_header(channel, payload)?,
                FrameKind::Body => self.take_body(channel, payload)?,
                FrameKind::Heartbeat => return Err(unexpected_frame(frame)),
            },
            Some(ChannelState::Releasing) => {
                self.awaits_all = true;
                return Ok(Step::Later);
            }
            Some(ChannelState::Closing) => self.take_frame_on_closing_channel(frame),
            None if kind == FrameKind::Method => {
                self.open_channel(channel, Method::decode(payload)?)?
            }
            None => return Err(unexpected_frame(frame)),
        }
        Ok(Step::Done)
    }

    fn take_connection_frame(&mut self, frame: Frame) -> Result<(), Fault> {
        let method = ((frame.kind, frame.channel) == (FrameKind::Method, 0))
            .then(|| Method::decode(frame.payload));
        if self.state == State::Closing {
            match method {
                Some(Ok(Method::ConnectionCloseOk)) => self.state = State::Closed,
                Some(Ok(Method::ConnectionClose { .. })) => {
                    self.output.method(0, &Method::ConnectionCloseOk);
                    self.state = State::Closed;
                }
                _ => {}
            }
            return Ok(());
        }
        match method.transpose()? {
            None if frame.kind == FrameKind::Heartbeat => {}
            None => return Err(unexpected_frame(frame)),
            Some(Method::ConnectionClose { .. }) => {
                self.call(0, None, Call::Close, Then::Send(Method::ConnectionCloseOk));
                (self.state, self.is_leaving) = (State::Releasing, true);
            }
            // A password, unlike a token, does not run out, so there is nothing to renew.
            Some(Method::ConnectionUpdateSecret { .. }) => {
                self.output.method(0, &Method::ConnectionUpdateSecretOk)
            }
            Some(other) => {
                let refusal = ReplyCode::ChannelError
                    .because("unexpected method in connection state running");
                return Err(Fault::of(other.id(), refusal));
            }
        }
        Ok(())
    }

    fn call(&mut self, channel: ChannelId, method: Option<MethodId>, call: Call, then: Then) {
        self.end_run();
        self.commands.push(Command::Call(channel, call.into()));
        self.awaited.push_back(Awaited { channel, method, then });
    }

    /// Starts to close the channel or the connection, after whatever came before the fault.
    #[cold]
    fn fail(&mut self, channel: ChannelId, fault: Fault) {
        if self.state == State::Closing {
            self.state = State::Closed;
        } else if fault.refusal.code.closes_connection() {
            self.call(0, None, Call::Close, Then::Refuse(fault.into()));
            self.state = State::Releasing;
        } else {
            self.call(channel, None, Call::CloseChannel, Then::Refuse(fault.into()));
            self.channels.get_mut(&channel).expect("it was open").state = ChannelState::Releasing;
        }
    }

    /// Tells the client of a fault that the dispatcher has already acted on.
    fn refuse(&mut self, channel: ChannelId, fault: &Fault) {
        if !fault.refusal.code.closes_connection() {
            return self.refuse_channel(channel, fault);
        }
        match fault.refusal.code {
            ReplyCode::ConnectionForced => debug!("closing the connection: {fault}"),
            _ => warn!(user = ?self.client.account.name, "closing the connection: {fault}"),
        }
        fault.put_close(self.output.buffer(), 0);
        self.state = if self.is_framed { State::Closing } else { State::Closed };
        self.awaits_all = false;
        self.awaited.clear();
    }
}

enum Step {
    Done,
    /// The frame has to wait for an answer that is on its way.
    Later,
}

fn unexpected_frame(frame: Frame) -> Fault {
    ReplyCode::UnexpectedFrame
        .because(format!("unexpected {:?} frame on channel {}", frame.kind, frame.channel))
        .into()
}
