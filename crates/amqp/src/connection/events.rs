//! Turns the dispatcher's events into frames.

use smallvec::SmallVec;
use warren_core::{
    Alarm, ChannelId, ConsumerId, Delivery, Event, Message, Obituary, Rank, Reply, Run,
    with_failures, with_offset,
};
use warren_wire::{Method, MethodId, Properties, Refusal, ReplyCode};

use super::channel::{ChannelState, Mode};
use super::output::Output;
use super::{Awaited, Connection, Fault, State, Then};

/// At most what a header frame has beside the stored properties and the text of an error.
const HEADER_OVERHEAD: usize = 96;

fn count(messages: u64) -> u32 {
    messages.try_into().unwrap_or(u32::MAX)
}

impl Connection {
    pub fn take_event(&mut self, event: Event) {
        if self.is_closing() {
            return;
        }
        match event {
            Event::Deliver { channel, consumer, delivery } => {
                self.deliver(channel, consumer, &delivery)
            }
            Event::Confirm { channel, count, stored } => self.confirm(channel, count, stored),
            Event::Return { channel, run } => self.give_back(channel, &run),
            Event::Reply(result) => self.take_reply(result),
            Event::PublishRefused { channel, refusal } => {
                self.refuse(channel, &Fault::of(MethodId::BasicPublish, refusal))
            }
            Event::Cancelled { channel, consumer, timed_out } => {
                self.cancelled(channel, consumer, timed_out)
            }
            Event::Blocked(alarm) if self.client.hears_blocked && alarm != Alarm::Rate => {
                self.is_told_blocked = true;
                self.output.method(0, &Method::ConnectionBlocked { reason: &alarm.to_string() });
            }
            Event::Unblocked if self.is_told_blocked => {
                self.is_told_blocked = false;
                self.output.method(0, &Method::ConnectionUnblocked)
            }
            Event::Closed(refusal) => self.refuse(0, &refusal.into()),
            Event::Blocked(_) | Event::Unblocked | Event::Credit(_) | Event::Notice(_) => {}
        }
    }

    /// The engine has stopped without a word.
    pub fn lose_broker(&mut self) {
        self.take_event(Event::Closed(
            ReplyCode::ConnectionForced.because("the broker has stopped"),
        ));
    }

    fn deliver(&mut self, id: ChannelId, consumer: ConsumerId, delivery: &Delivery) {
        let channel = self.channels.get_mut(&id).expect("no delivery follows a channel's close");
        let (consumer_tag, no_ack) =
            (channel.consumers[&consumer].tag.as_bytes(), channel.consumers[&consumer].no_ack);
        let redelivered = delivery.redelivered;
        let mut body_lens =
            SmallVec::with_capacity(if no_ack { 0 } else { delivery.run.count as usize });
        for (seq, message) in (delivery.first..).zip(delivery.run.messages()) {
            channel.last_tag += 1;
            let Message { exchange, routing_key, .. } = message;
            let delivery_tag = channel.last_tag;
            self.output.method(
                id,
                &Method::BasicDeliver {
                    consumer_tag,
                    delivery_tag,
                    redelivered,
                    exchange,
                    routing_key,
                },
            );
            if delivery.lane.rank == Rank::Replay {
                self.output.content(
                    id,
                    &Message { properties: &with_offset(&message, seq), ..message },
                    self.client.frame_max,
                );
            } else {
                put_delivered(&mut self.output, id, &message, delivery, self.client.frame_max);
            }
            if !no_ack {
                body_lens.push(message.body.len() as u32);
            }
        }
        if !no_ack {
            channel.unacked.insert(channel.last_tag, Some(consumer), delivery, body_lens);
        }
        self.output.count_pushed(delivery.cost());
    }

    fn get_ok(&mut self, id: ChannelId, delivery: &Delivery, remaining: u64, no_ack: bool) {
        let channel = self.channels.get_mut(&id).expect("no delivery follows a channel's close");
        channel.last_tag += 1;
        let message @ Message { exchange, routing_key, .. } = delivery.run.first();
        let (delivery_tag, redelivered) = (channel.last_tag, delivery.redelivered);
        self.output.method(
            id,
            &Method::BasicGetOk {
                delivery_tag,
                redelivered,
                exchange,
                routing_key,
                messages: count(remaining),
            },
        );
        put_delivered(&mut self.output, id, &message, delivery, self.client.frame_max);
        if !no_ack {
            channel.unacked.insert(
                delivery_tag,
                None,
                delivery,
                SmallVec::from_slice(&[delivery.run.body_bytes]),
            );
        }
        self.output.count_got(delivery.cost());
    }

    pub(super) fn confirm(&mut self, id: ChannelId, count: u32, stored: bool) {
        let Mode::Confirming { confirmed, .. } = &mut self.channel(id).mode else {
            unreachable!("the channel asked for it")
        };
        *confirmed += u64::from(count);
        let (delivery_tag, multiple) = (*confirmed, count > 1);
        let method = match stored {
            true => Method::BasicAck { delivery_tag, multiple },
            false => Method::BasicNack { delivery_tag, multiple, requeue: false },
        };
        self.output.method(id, &method);
    }

    fn give_back(&mut self, id: ChannelId, run: &Run) {
        let (code, text) = (ReplyCode::NoRoute as u16, ReplyCode::NoRoute.name().as_bytes());
        for message @ Message { exchange, routing_key, .. } in run.messages() {
            self.output.method(id, &Method::BasicReturn { code, text, exchange, routing_key });
            self.output.content(id, &message, self.client.frame_max);
        }
    }

    fn cancelled(&mut self, id: ChannelId, consumer: ConsumerId, timed_out: bool) {
        let channel = self.channel(id);
        let is_open = channel.state == ChannelState::Open;
        channel.reply_to.take_if(|(_, replies)| *replies == consumer);
        let tag = channel.consumers.remove(&consumer).expect("it had not been cancelled").tag;
        // If the client's own cancel is on its way, the tag may already be another consumer's.
        if channel.consumer_tags.get(&tag) == Some(&consumer) {
            channel.consumer_tags.remove(&tag);
            if self.client.hears_cancel {
                self.output.method(id, &Method::BasicCancel { consumer_tag: &tag, no_wait: true });
            } else if timed_out && is_open && self.state == State::Open {
                // It would otherwise wait for ever on a consumer that is gone.
                let reason = format!("delivery acknowledgement on channel {id} timed out");
                self.fail(id, ReplyCode::PreconditionFailed.because(reason).into());
            }
        }
    }

    fn take_reply(&mut self, result: Result<Reply, Refusal>) {
        let Awaited { channel: id, method, then } =
            self.awaited.pop_front().expect("every reply answers a call");
        self.awaits_all &= !self.awaited.is_empty();
        let reply = match result {
            Ok(reply) => reply,
            Err(refusal) => return self.refuse(id, &Fault { refusal, method }),
        };
        let (messages, consumers) = match reply {
            Reply::Counts { messages, consumers } => (count(messages), consumers),
            _ => (0, 0),
        };
        match (then, reply) {
            (Then::ChannelCloseOk, _) => self.finish_channel_close(id),
            (Then::Refuse(fault), _) => self.refuse(id, &fault),
            (Then::Nothing, _) | (_, Reply::Ignored) => {}
            (Then::Send(method), _) => {
                self.output.method(id, &method);
                if method == Method::ConnectionCloseOk {
                    self.state = State::Closed;
                }
            }
            (Then::DeclareOk(queue), _) => self
                .output
                .method(id, &Method::QueueDeclareOk { queue: &queue, messages, consumers }),
            (Then::Confirm(numbers), _) => {
                self.confirm(id, (numbers.end - numbers.start) as u32, true)
            }
            (Then::PurgeOk, _) => self.output.method(id, &Method::QueuePurgeOk { messages }),
            (Then::DeleteOk, _) => self.output.method(id, &Method::QueueDeleteOk { messages }),
            (Then::ConsumeOk(tag), _) => {
                self.output.method(id, &Method::BasicConsumeOk { consumer_tag: &tag })
            }
            (Then::CancelOk { tag, consumer, no_wait }, _) => {
                consumer.and_then(|consumer| self.channel(id).consumers.remove(&consumer));
                if !no_wait {
                    self.output.method(id, &Method::BasicCancelOk { consumer_tag: &tag });
                }
            }
            (Then::GetOk { no_ack }, Reply::Got { delivery, remaining }) => {
                self.get_ok(id, &delivery, remaining, no_ack)
            }
            (Then::GetOk { .. }, _) => self.output.method(id, &Method::BasicGetEmpty),
        }
    }
}

#[inline]
fn put_delivered(
    output: &mut Output,
    channel: ChannelId,
    message: &Message,
    delivery: &Delivery,
    frame_max: usize,
) {
    let len = message.properties.len() + HEADER_OVERHEAD;
    if delivery.failures == 0 && (len <= frame_max || Obituary::of(message).is_none()) {
        return output.content(channel, message, frame_max);
    }
    // The properties have to fit one frame, so a long error gives way.
    let stored = Obituary::of(message).and_then(|it| it.error);
    let room = (frame_max + stored.map_or(0, <[u8]>::len)).saturating_sub(len);
    let error = delivery.error.as_deref().or(stored).map(String::from_utf8_lossy);
    let error = error.as_ref().map(|text| &text.as_bytes()[..text.floor_char_boundary(room)]);
    let properties = message.decode_properties();
    let headers = with_failures(properties.headers.unwrap_or_default(), delivery.failures, error);
    let properties = Properties { headers: Some(headers.as_table()), ..properties }.encode();
    output.content(channel, &Message { properties: &properties, ..*message }, frame_max);
}
