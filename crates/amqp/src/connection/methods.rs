//! What each method on an open channel asks of the dispatcher.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use warren_core::{
    Assurance, Binding, Call, ChannelId, Consume, ConsumerId, DIRECT_REPLY_TO, Destination,
    ExchangeKind, ExchangeSpec, Name, Outcome, QueueSpec,
};
use warren_wire::{Method, MethodId, Refusal, ReplyCode, Table};

use super::channel::{ChannelState, Consumer, Mode};
use super::reporting::DELIVERY_EXCHANGE;
use super::{Connection, Fault, Then};

/// As in RabbitMQ, line ends are dropped from the names of queues and exchanges.
fn name(text: &str) -> Name {
    text.replace(['\r', '\n'], "").into()
}

/// A name that cannot be guessed: knowing a reply queue's name is all it takes to publish to it.
fn unique_name(prefix: &str) -> Name {
    let mut bytes = [0; 16];
    getrandom::fill(&mut bytes).expect("the operating system has random numbers");
    format!("{prefix}{}", URL_SAFE_NO_PAD.encode(bytes)).into()
}

fn unless(no_wait: bool, then: Then) -> Then {
    if no_wait { Then::Nothing } else { then }
}

fn answer(no_wait: bool, method: Method<'static>) -> Then {
    unless(no_wait, Then::Send(method))
}

fn binding(source: &str, destination: Destination, key: &str, arguments: Table) -> Binding {
    Binding { destination, source: name(source), key: key.into(), arguments: arguments.to_buf() }
}

impl Connection {
    #[inline]
    pub(super) fn take_method(&mut self, id: ChannelId, method: Method) -> Result<(), Fault> {
        self.check_between_messages(id)?;
        let result = match method {
            Method::BasicPublish { immediate: true, .. } => {
                Err(ReplyCode::NotImplemented.because("immediate=true"))
            }
            Method::BasicPublish { exchange, routing_key, mandatory, .. } => {
                self.take_publish(id, exchange, routing_key, mandatory)
            }
            Method::BasicAck { delivery_tag, multiple } => {
                self.settle(id, delivery_tag, multiple, Outcome::Ack)
            }
            Method::BasicNack { delivery_tag, multiple, requeue } => self.settle(
                id,
                delivery_tag,
                multiple,
                if requeue { Outcome::Return } else { Outcome::Reject },
            ),
            Method::BasicReject { delivery_tag, requeue } => self.settle(
                id,
                delivery_tag,
                false,
                if requeue { Outcome::Fail } else { Outcome::Reject },
            ),
            _ => self.take_call(id, method),
        };
        result.map_err(|refusal| Fault::of(method.id(), refusal))
    }

    #[inline(never)]
    fn take_call(&mut self, id: ChannelId, method: Method) -> Result<(), Refusal> {
        self.end_run();
        let (call, then) = match method.id().numbers() {
            (20, _) => self.channel_call(id, method)?,
            (40, _) => exchange_call(method)?,
            (50, _) => self.queue_call(id, method)?,
            (60, _) => self.basic_call(id, method)?,
            _ => self.mode_call(id, method)?,
        };
        self.call(id, Some(method.id()), call, then);
        Ok(())
    }

    fn channel_call(&mut self, id: ChannelId, method: Method) -> Result<(Call, Then), Refusal> {
        Ok(match method {
            Method::ChannelClose { .. } => {
                self.channel(id).state = ChannelState::Releasing;
                (Call::CloseChannel, Then::ChannelCloseOk)
            }
            Method::ChannelFlow { active: true } => {
                (Call::Ping, Then::Send(Method::ChannelFlowOk { active: true }))
            }
            Method::ChannelFlow { active: false } => {
                return Err(ReplyCode::NotImplemented.because("active=false"));
            }
            Method::ChannelOpen => {
                return Err(ReplyCode::ChannelError.because("second 'channel.open' seen"));
            }
            _ => return Err(unimplemented_method()),
        })
    }

    /// An empty name stands for the queue that the channel declared last.
    fn queue_name(&mut self, id: ChannelId, queue: &str) -> Result<Name, Refusal> {
        if !queue.is_empty() {
            return Ok(name(queue));
        }
        self.channel(id)
            .last_declared
            .clone()
            .ok_or_else(|| ReplyCode::NotFound.because("no previously declared queue"))
    }

    fn queue_binding(
        &mut self,
        id: ChannelId,
        queue: &str,
        exchange: &str,
        key: &str,
        arguments: Table,
    ) -> Result<Binding, Refusal> {
        let name = self.queue_name(id, queue)?;
        let key = if queue.is_empty() && key.is_empty() { &name } else { key };
        Ok(binding(exchange, Destination::Queue(name.clone()), key, arguments))
    }

    fn queue_call(&mut self, id: ChannelId, method: Method) -> Result<(Call, Then), Refusal> {
        Ok(match method {
            Method::QueueDeclare {
                queue,
                passive,
                durable,
                exclusive,
                auto_delete,
                no_wait,
                arguments,
            } => {
                let server_named = !passive && name(queue).is_empty();
                let name = if server_named { unique_name("amq.gen-") } else { name(queue) };
                self.channel(id).last_declared = Some(name.clone());
                let then = unless(no_wait, Then::DeclareOk(name.clone()));
                if passive || name.starts_with(DIRECT_REPLY_TO) {
                    return Ok((Call::InspectQueue { name }, then));
                }
                let spec =
                    QueueSpec { durable, exclusive, auto_delete, arguments: arguments.to_buf() };
                (Call::DeclareQueue { name, spec, server_named }, then)
            }
            Method::QueueBind { queue, exchange, routing_key, no_wait, arguments } => {
                let binding = self.queue_binding(id, queue, exchange, routing_key, arguments)?;
                (Call::Bind(binding), answer(no_wait, Method::QueueBindOk))
            }
            Method::QueueUnbind { queue, exchange, routing_key, arguments } => {
                let binding = self.queue_binding(id, queue, exchange, routing_key, arguments)?;
                (Call::Unbind(binding), Then::Send(Method::QueueUnbindOk))
            }
            Method::QueuePurge { queue, no_wait } => (
                Call::PurgeQueue { name: self.queue_name(id, queue)? },
                unless(no_wait, Then::PurgeOk),
            ),
            Method::QueueDelete { queue, if_unused, if_empty, no_wait } => {
                let name = self.queue_name(id, queue)?;
                (Call::DeleteQueue { name, if_unused, if_empty }, unless(no_wait, Then::DeleteOk))
            }
            _ => return Err(unimplemented_method()),
        })
    }

    fn basic_call(&mut self, id: ChannelId, method: Method) -> Result<(Call, Then), Refusal> {
        Ok(match method {
            Method::BasicQos { prefetch_size: size @ 1.., .. } => {
                return Err(ReplyCode::NotImplemented.because(format!("prefetch_size!=0 ({size})")));
            }
            Method::BasicQos { prefetch_count: prefetch, global, .. } => {
                let running = self.client.qos_reaches_running_consumers;
                let call = if global {
                    Call::ShareLimit { prefetch }
                } else {
                    Call::ConsumerLimit { prefetch, running }
                };
                (call, Then::Send(Method::BasicQosOk))
            }
            Method::BasicConsume {
                queue,
                consumer_tag,
                no_ack,
                exclusive,
                no_wait,
                arguments,
                ..
            } => {
                let (tag, consumer) = self.add_consumer(id, consumer_tag, no_ack)?;
                let queue = match queue {
                    DIRECT_REPLY_TO => self.declare_reply_queue(id, consumer, no_ack)?,
                    _ => self.queue_name(id, queue)?,
                };
                let consume = Consume {
                    queue,
                    consumer,
                    tag: tag.clone(),
                    no_ack,
                    exclusive,
                    arguments: arguments.to_buf(),
                };
                (Call::Consume(consume), unless(no_wait, Then::ConsumeOk(tag)))
            }
            Method::BasicCancel { consumer_tag, no_wait } => {
                let channel = self.channel(id);
                let consumer = channel.consumer_tags.remove(consumer_tag);
                channel.reply_to.take_if(|(_, replies)| Some(*replies) == consumer);
                let call = consumer.map_or(Call::Ping, |consumer| Call::Cancel { consumer });
                (call, Then::CancelOk { tag: consumer_tag.into(), consumer, no_wait })
            }
            // Some clients answer the broker's own cancel.
            Method::BasicCancelOk { .. } => (Call::Ping, Then::Nothing),
            Method::BasicGet { queue, no_ack } => {
                let queue = self.queue_name(id, queue)?;
                self.awaits_all = true;
                (Call::Get { queue, no_ack }, Then::GetOk { no_ack })
            }
            Method::BasicRecover { requeue } | Method::BasicRecoverAsync { requeue } => {
                self.recover(id, requeue)?;
                (
                    Call::Ping,
                    answer(method.id() == MethodId::BasicRecoverAsync, Method::BasicRecoverOk),
                )
            }
            _ => return Err(unimplemented_method()),
        })
    }

    fn add_consumer(
        &mut self,
        id: ChannelId,
        tag: &str,
        no_ack: bool,
    ) -> Result<(Name, ConsumerId), Refusal> {
        self.next_consumer += 1;
        let consumer = ConsumerId(self.next_consumer);
        let channel = self.channel(id);
        if channel.consumer_tags.contains_key(tag) {
            return Err(
                ReplyCode::NotAllowed.because(format!("attempt to reuse consumer tag '{tag}'"))
            );
        }
        let tag = if tag.is_empty() { unique_name("amq.ctag-") } else { tag.into() };
        channel.consumer_tags.insert(tag.clone(), consumer);
        channel.consumers.insert(consumer, Consumer { tag: tag.clone(), no_ack });
        Ok((tag, consumer))
    }

    /// Direct reply-to is an ordinary queue that lives as long as its consumer.
    fn declare_reply_queue(
        &mut self,
        id: ChannelId,
        consumer: ConsumerId,
        no_ack: bool,
    ) -> Result<Name, Refusal> {
        if !no_ack {
            return Err(ReplyCode::PreconditionFailed.because("reply consumer cannot acknowledge"));
        }
        if self.channel(id).reply_to.is_some() {
            return Err(ReplyCode::PreconditionFailed.because("reply consumer already set"));
        }
        let name = unique_name(&format!("{DIRECT_REPLY_TO}."));
        self.channel(id).reply_to = Some((name.clone(), consumer));
        let spec = QueueSpec { exclusive: true, auto_delete: true, ..QueueSpec::default() };
        let declare = Call::DeclareQueue { name: name.clone(), spec, server_named: true };
        self.call(id, Some(MethodId::BasicConsume), declare, Then::Nothing);
        Ok(name)
    }

    fn mode_call(&mut self, id: ChannelId, method: Method) -> Result<(Call, Then), Refusal> {
        let mode = &mut self.channel(id).mode;
        let then = match (method, &mode) {
            (Method::ConfirmSelect { .. }, Mode::Transactional(_)) => {
                return Err(
                    ReplyCode::PreconditionFailed.because("cannot switch from tx to confirm mode")
                );
            }
            (Method::TxSelect, Mode::Confirming { .. }) => {
                return Err(
                    ReplyCode::PreconditionFailed.because("cannot switch from confirm to tx mode")
                );
            }
            (Method::ConfirmSelect { no_wait }, _) => {
                if let Mode::Plain = mode {
                    *mode = Mode::Confirming { published: 0, confirmed: 0 };
                }
                answer(no_wait, Method::ConfirmSelectOk)
            }
            (Method::TxSelect, _) => {
                if let Mode::Plain = mode {
                    *mode = Mode::Transactional(Box::default());
                }
                Then::Send(Method::TxSelectOk)
            }
            (Method::TxCommit, _) => return Ok((self.commit(id)?, Then::Send(Method::TxCommitOk))),
            (Method::TxRollback, _) => {
                self.roll_back(id).map(|()| Then::Send(Method::TxRollbackOk))?
            }
            (Method::AccessRequest, _) => Then::Send(Method::AccessRequestOk { ticket: 1 }),
            _ => return Err(unimplemented_method()),
        };
        let assurance = match self.channel(id).mode {
            Mode::Plain => Assurance::None,
            Mode::Confirming { .. } => Assurance::Confirms,
            Mode::Transactional(_) => Assurance::Transactions,
        };
        Ok((Call::Assure(assurance), then))
    }
}

fn exchange_call(method: Method) -> Result<(Call, Then), Refusal> {
    Ok(match method {
        Method::ExchangeDeclare { exchange: DELIVERY_EXCHANGE, passive: true, no_wait, .. } => {
            (Call::Ping, answer(no_wait, Method::ExchangeDeclareOk))
        }
        Method::ExchangeDeclare { exchange, passive: true, no_wait, .. } => (
            Call::InspectExchange { name: name(exchange) },
            answer(no_wait, Method::ExchangeDeclareOk),
        ),
        Method::ExchangeDeclare {
            exchange,
            kind,
            durable,
            auto_delete,
            internal,
            no_wait,
            arguments,
            ..
        } => {
            let unknown =
                || ReplyCode::PreconditionFailed.because(format!("unknown exchange type '{kind}'"));
            let kind = ExchangeKind::from_name(kind).ok_or_else(unknown)?;
            let spec = ExchangeSpec {
                kind,
                durable,
                auto_delete,
                internal,
                arguments: arguments.to_buf(),
            };
            (
                Call::DeclareExchange { name: name(exchange), spec },
                answer(no_wait, Method::ExchangeDeclareOk),
            )
        }
        Method::ExchangeDelete { exchange, if_unused, no_wait } => (
            Call::DeleteExchange { name: name(exchange), if_unused },
            answer(no_wait, Method::ExchangeDeleteOk),
        ),
        Method::ExchangeBind { destination, source, routing_key, no_wait, arguments } => {
            let binding =
                binding(source, Destination::Exchange(name(destination)), routing_key, arguments);
            (Call::Bind(binding), answer(no_wait, Method::ExchangeBindOk))
        }
        Method::ExchangeUnbind { destination, source, routing_key, no_wait, arguments } => {
            let binding =
                binding(source, Destination::Exchange(name(destination)), routing_key, arguments);
            (Call::Unbind(binding), answer(no_wait, Method::ExchangeUnbindOk))
        }
        _ => return Err(unimplemented_method()),
    })
}

fn unimplemented_method() -> Refusal {
    ReplyCode::CommandInvalid.because("unimplemented method")
}
