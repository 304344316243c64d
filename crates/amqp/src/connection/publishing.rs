//! Puts messages together from their frames, straight into the layout that the log keeps, and
//! gathers those that are alike into runs.

use std::borrow::Cow;
use std::mem;

use bytes::{Bytes, BytesMut};
use smallvec::SmallVec;
use warren_core::{
    Call, ChannelId, Command, DIRECT_REPLY_TO, Draft, Due, IdMap, Message, Millis, Publish, Run,
};
use warren_wire::{BASIC_CLASS, ContentHeader, MethodId, Properties, Refusal, ReplyCode};

use super::channel::Mode;
use super::reporting::DELIVERY_EXCHANGE;
use super::{Connection, Fault, Then};

/// How much one connection may hold in open transactions, and in messages that it has broken off
/// to send others.
const MOST_UNFINISHED: u64 = 256 << 20;

#[derive(Default)]
pub(super) struct Publishing {
    /// Of the channel that published last.
    current: Assembly,
    /// Of channels that are in the middle of a message.
    interrupted: IdMap<ChannelId, Assembly>,
    interrupted_len: u64,
}

#[derive(Default)]
struct Assembly {
    channel: ChannelId,
    stage: Stage,
    /// Inline, as comparing with an empty `Vec` reads its dangling pointer, which is very slow.
    exchange: SmallVec<[u8; 24]>,
    routing_key: SmallVec<[u8; 56]>,
    mandatory: bool,
    priority: Option<u8>,
    ttl: Option<Millis>,
    due: Due,
    /// Whole messages, which make a run so far, and then part of the next.
    data: BytesMut,
    whole_len: usize,
    count: u32,
    body_bytes: u32,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
enum Stage {
    #[default]
    Method,
    Header,
    Body {
        len: u32,
        missing: u32,
        travels_alone: bool,
    },
}

impl Assembly {
    #[inline]
    fn is_report(&self) -> bool {
        self.exchange[..] == *DELIVERY_EXCHANGE.as_bytes()
    }

    fn take_run(&mut self) -> Run {
        Run {
            data: self.data.split_to(mem::take(&mut self.whole_len)).freeze(),
            count: mem::take(&mut self.count),
            body_bytes: mem::take(&mut self.body_bytes),
        }
    }
}

impl Publishing {
    /// Drops the half of a message that a closed channel leaves.
    pub fn abandon(&mut self, channel: ChannelId) {
        if self.current.channel == channel {
            self.current = Assembly::default();
        }
        self.take_interrupted(channel);
    }

    pub fn trim(&mut self) {
        if self.current.stage == Stage::Method {
            self.current = Assembly::default();
        }
    }

    fn take_interrupted(&mut self, channel: ChannelId) -> Option<Assembly> {
        self.interrupted
            .remove(&channel)
            .inspect(|assembly| self.interrupted_len -= assembly.data.len() as u64)
    }

    #[inline]
    fn stage(&self, channel: ChannelId) -> Stage {
        match self.current.channel == channel {
            true => self.current.stage,
            false => {
                self.interrupted.get(&channel).map_or(Stage::Method, |assembly| assembly.stage)
            }
        }
    }
}

#[cold]
fn out_of_turn(stage: Stage) -> Fault {
    let reason = match stage {
        Stage::Method => {
            return ReplyCode::UnexpectedFrame
                .because("expected method frame, got non method frame instead")
                .into();
        }
        Stage::Header => {
            "expected content header for class 60, got non content header frame instead"
        }
        Stage::Body { .. } => "expected content body, got non content body frame instead",
    };
    refused(ReplyCode::UnexpectedFrame.because(reason))
}

fn refused(refusal: Refusal) -> Fault {
    Fault::of(MethodId::BasicPublish, refusal)
}

impl Connection {
    #[inline]
    pub(super) fn check_between_messages(&self, channel: ChannelId) -> Result<(), Fault> {
        match self.publishing.stage(channel) {
            Stage::Method => Ok(()),
            stage => Err(out_of_turn(stage)),
        }
    }

    #[inline]
    pub(super) fn take_publish(
        &mut self,
        channel: ChannelId,
        exchange: &[u8],
        key: &[u8],
        mandatory: bool,
    ) -> Result<(), Refusal> {
        self.turn_to(channel)?;
        let current = &self.publishing.current;
        if (&current.exchange[..], &current.routing_key[..], current.mandatory)
            != (exchange, key, mandatory)
        {
            self.end_run();
            let current = &mut self.publishing.current;
            (current.exchange, current.routing_key) = (exchange.into(), key.into());
            current.mandatory = mandatory;
        }
        self.publishing.current.stage = Stage::Header;
        Ok(())
    }

    #[inline]
    pub(super) fn take_header(&mut self, channel: ChannelId, payload: &[u8]) -> Result<(), Fault> {
        self.turn_to(channel)?;
        if self.publishing.current.stage != Stage::Header {
            return Err(out_of_turn(self.publishing.current.stage));
        }
        let header = ContentHeader::decode(payload)?;
        let len = self.check_header(channel, &header).map_err(refused)?;
        let draft = self.draft(channel, header.properties)?;

        let current = &self.publishing.current;
        let travels_alone = !draft.notes.is_empty() || current.is_report();
        if travels_alone
            || len as usize >= Run::FULL_LEN
            || (current.priority, current.ttl, current.due)
                != (draft.priority, draft.ttl, draft.due)
        {
            self.end_run();
        }
        let current = &mut self.publishing.current;
        (current.priority, current.ttl, current.due) = (draft.priority, draft.ttl, draft.due);
        let (exchange, routing_key) = (&current.exchange[..], &current.routing_key[..]);
        let message = Message {
            exchange,
            routing_key,
            properties: &draft.properties,
            notes: &draft.notes,
            body: &[],
        };
        message.put_head(len, &mut current.data);
        current.stage = Stage::Body { len, missing: len, travels_alone };
        if len == 0 { self.take_body(channel, &[]) } else { Ok(()) }
    }

    #[inline]
    pub(super) fn take_body(&mut self, channel: ChannelId, part: &[u8]) -> Result<(), Fault> {
        self.turn_to(channel)?;
        let current = &mut self.publishing.current;
        let Stage::Body { len, missing, travels_alone } = current.stage else {
            return Err(out_of_turn(current.stage));
        };
        let Some(missing) = missing.checked_sub(part.len() as u32) else {
            return Err(refused(
                ReplyCode::FrameError
                    .because(format!("body is longer than the {len} bytes of its header")),
            ));
        };
        current.data.extend_from_slice(part);
        if missing > 0 {
            current.stage = Stage::Body { len, missing, travels_alone };
            return Ok(());
        }
        current.stage = Stage::Method;
        current.whole_len = current.data.len();
        current.count += 1;
        current.body_bytes += len;
        if travels_alone && current.is_report() {
            let run = current.take_run();
            return self.report(channel, &run.first()).map_err(refused);
        }
        if travels_alone || current.count >= Run::FULL_COUNT || current.whole_len >= Run::FULL_LEN {
            self.end_run();
        }
        Ok(())
    }

    /// Returns the length of the body.
    #[inline]
    fn check_header(&mut self, channel: ChannelId, header: &ContentHeader) -> Result<u32, Refusal> {
        let (ContentHeader { class, body_size, .. }, most) =
            (*header, self.client.max_message_size);
        if class != BASIC_CLASS {
            let reason =
                format!("expected content header for class 60, got one for class {class} instead");
            return Err(ReplyCode::UnexpectedFrame.because(reason));
        }
        if body_size > most {
            let reason =
                format!("message size {body_size} is larger than configured max size {most}");
            return Err(ReplyCode::PreconditionFailed.because(reason));
        }
        if self.uncommitted > MOST_UNFINISHED
            && matches!(self.channel(channel).mode, Mode::Transactional(_))
        {
            let reason = format!(
                "the connection's open transactions are larger than {MOST_UNFINISHED} bytes"
            );
            return Err(ReplyCode::PreconditionFailed.because(reason));
        }
        Ok(body_size as u32)
    }

    #[inline]
    fn draft<'a>(&self, channel: ChannelId, encoded: &'a [u8]) -> Result<Draft<'a>, Fault> {
        let mut properties = Properties::decode(encoded)?;
        self.client.account.check_user_id(properties.user_id).map_err(refused)?;
        let mut encoded = Cow::Borrowed(encoded);
        if properties.reply_to == Some(DIRECT_REPLY_TO.as_bytes()) {
            let Some((queue, _)) = &self.channels[&channel].reply_to else {
                return Err(refused(
                    ReplyCode::PreconditionFailed.because("fast reply consumer does not exist"),
                ));
            };
            properties.reply_to = Some(queue.as_bytes());
            encoded = properties.encode().into();
        }
        Draft::new(&properties, encoded).map_err(refused)
    }

    /// Makes the channel's assembly the current one.
    #[inline]
    fn turn_to(&mut self, channel: ChannelId) -> Result<(), Refusal> {
        if self.publishing.current.channel == channel { Ok(()) } else { self.switch_to(channel) }
    }

    fn switch_to(&mut self, channel: ChannelId) -> Result<(), Refusal> {
        self.end_run();
        let publishing = &mut self.publishing;
        if publishing.current.stage != Stage::Method {
            let interrupted = mem::take(&mut publishing.current);
            publishing.interrupted_len += interrupted.data.len() as u64;
            publishing.interrupted.insert(interrupted.channel, interrupted);
        }
        match publishing.take_interrupted(channel) {
            Some(assembly) => publishing.current = assembly,
            None => publishing.current.channel = channel,
        }
        let most = MOST_UNFINISHED.max(self.client.max_message_size);
        if publishing.interrupted_len > most {
            return Err(ReplyCode::ResourceError
                .because(format!("over {most} bytes of messages are half sent")));
        }
        Ok(())
    }

    /// Sends the whole messages on. Whatever else the client asks for must come after this.
    #[inline]
    pub(super) fn end_run(&mut self) {
        if self.publishing.current.count > 0 {
            self.send_run();
        }
    }

    fn send_run(&mut self) {
        let current = &mut self.publishing.current;
        let run = current.take_run();
        let Assembly { channel, priority, ttl, due, mandatory, .. } = *current;
        let mode = &mut self
            .channels
            .get_mut(&channel)
            .expect("a closed channel's assembly is dropped")
            .mode;
        let mut publish = Publish { channel, run, priority, ttl, due, mandatory, confirm: false };
        if let Mode::Confirming { published, .. } = mode {
            *published += u64::from(publish.run.count);
            publish.confirm = true;
        }
        let Mode::Transactional(pending) = mode else {
            return self.commands.push(Command::Publish(publish));
        };

        // A slice would pin the whole buffer until the commit.
        publish.run.data = Bytes::copy_from_slice(&publish.run.data);
        self.uncommitted += publish.cost();
        let is_checked = pending
            .publishes
            .last()
            .is_some_and(|last| last.run.first().exchange == &current.exchange[..]);
        pending.publishes.push(publish);
        if !is_checked && !current.exchange.is_empty() {
            let check =
                Call::CheckPublish { exchange: String::from_utf8_lossy(&current.exchange).into() };
            self.call(channel, Some(MethodId::BasicPublish), check, Then::Nothing);
        }
    }
}
