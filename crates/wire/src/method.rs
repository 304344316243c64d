//! Every method of AMQP 0-9-1, with RabbitMQ's extensions.

use std::fmt;

use crate::codec::{Reader, Writer};
use crate::{LongString, Malformed, Table};

/// Each line is `Variant(class, method, "name") [reserved] { fields } [reserved]`.
/// Reserved fields are skipped when read, and written empty.
macro_rules! methods {
    ($(
        $variant:ident($class:literal, $id:literal, $name:literal)
        [$($before:ty),*] $({ $($field:ident: $type:ty),* $(,)? })? $([$($after:ty),*])?;
    )*) => {
        /// Names are text, except on methods with content: routing keys may be any bytes there.
        #[derive(Debug, Clone, Copy, PartialEq)]
        pub enum Method<'a> {
            $($variant $({ $($field: $type),* })?,)*
        }

        /// Which method, without its fields.
        #[derive(Debug, Clone, Copy, PartialEq, Eq)]
        pub enum MethodId {
            $($variant,)*
        }

        impl<'a> Method<'a> {
            /// Decodes the payload of a method frame.
            #[inline]
            pub fn decode(payload: &'a [u8]) -> Result<Self, Malformed> {
                let mut reader = Reader::new(payload);
                let method = match (reader.read()?, reader.read()?) {
                    $(($class, $id) => {
                        $(reader.read::<$before>()?;)*
                        let method = Self::$variant $({ $($field: reader.read()?),* })?;
                        $($(reader.read::<$after>()?;)*)?
                        method
                    })*
                    (class, id) => return Err(Malformed::UnknownMethod(class, id)),
                };
                reader.finish().map(|()| method)
            }

            // Inlined so that the match folds away where the caller names the variant.
            #[inline(always)]
            pub(crate) fn encode(&self, out: &mut Vec<u8>) {
                let mut writer = Writer::new(out);
                match *self {
                    $(Self::$variant $({ $($field),* })? => {
                        writer.write::<u16>($class).write::<u16>($id);
                        $(writer.write(<$before>::default());)*
                        $($(writer.write($field);)*)?
                        $($(writer.write(<$after>::default());)*)?
                    })*
                }
            }

            pub fn id(&self) -> MethodId {
                match self {
                    $(Self::$variant { .. } => MethodId::$variant,)*
                }
            }
        }

        impl MethodId {
            /// The class and method numbers.
            pub fn numbers(self) -> (u16, u16) {
                match self {
                    $(Self::$variant => ($class, $id),)*
                }
            }
        }

        impl fmt::Display for MethodId {
            fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str(match self {
                    $(Self::$variant => $name,)*
                })
            }
        }
    };
}

methods! {
    ConnectionStart(10, 10, "connection.start") [] {
        version_major: u8, version_minor: u8, server_properties: Table<'a>,
        mechanisms: LongString<'a>, locales: LongString<'a>,
    };
    ConnectionStartOk(10, 11, "connection.start-ok") [] {
        client_properties: Table<'a>, mechanism: &'a str, response: LongString<'a>, locale: &'a str,
    };
    ConnectionSecure(10, 20, "connection.secure") [] { challenge: LongString<'a> };
    ConnectionSecureOk(10, 21, "connection.secure-ok") [] { response: LongString<'a> };
    ConnectionTune(10, 30, "connection.tune") [] { channel_max: u16, frame_max: u32, heartbeat: u16 };
    ConnectionTuneOk(10, 31, "connection.tune-ok") [] { channel_max: u16, frame_max: u32, heartbeat: u16 };
    ConnectionOpen(10, 40, "connection.open") [] { vhost: &'a str } [&[u8], bool];
    ConnectionOpenOk(10, 41, "connection.open-ok") [&[u8]];
    ConnectionClose(10, 50, "connection.close") [] { code: u16, text: &'a [u8], class: u16, method: u16 };
    ConnectionCloseOk(10, 51, "connection.close-ok") [];
    ConnectionBlocked(10, 60, "connection.blocked") [] { reason: &'a str };
    ConnectionUnblocked(10, 61, "connection.unblocked") [];
    ConnectionUpdateSecret(10, 70, "connection.update-secret") [] { secret: LongString<'a>, reason: &'a str };
    ConnectionUpdateSecretOk(10, 71, "connection.update-secret-ok") [];

    ChannelOpen(20, 10, "channel.open") [&[u8]];
    ChannelOpenOk(20, 11, "channel.open-ok") [LongString];
    ChannelFlow(20, 20, "channel.flow") [] { active: bool };
    ChannelFlowOk(20, 21, "channel.flow-ok") [] { active: bool };
    ChannelClose(20, 40, "channel.close") [] { code: u16, text: &'a [u8], class: u16, method: u16 };
    ChannelCloseOk(20, 41, "channel.close-ok") [];

    AccessRequest(30, 10, "access.request") [&[u8], u8];
    AccessRequestOk(30, 11, "access.request-ok") [] { ticket: u16 };

    ExchangeDeclare(40, 10, "exchange.declare") [u16] {
        exchange: &'a str, kind: &'a str, passive: bool, durable: bool, auto_delete: bool,
        internal: bool, no_wait: bool, arguments: Table<'a>,
    };
    ExchangeDeclareOk(40, 11, "exchange.declare-ok") [];
    ExchangeDelete(40, 20, "exchange.delete") [u16] { exchange: &'a str, if_unused: bool, no_wait: bool };
    ExchangeDeleteOk(40, 21, "exchange.delete-ok") [];
    ExchangeBind(40, 30, "exchange.bind") [u16] {
        destination: &'a str, source: &'a str, routing_key: &'a str, no_wait: bool, arguments: Table<'a>,
    };
    ExchangeBindOk(40, 31, "exchange.bind-ok") [];
    ExchangeUnbind(40, 40, "exchange.unbind") [u16] {
        destination: &'a str, source: &'a str, routing_key: &'a str, no_wait: bool, arguments: Table<'a>,
    };
    ExchangeUnbindOk(40, 51, "exchange.unbind-ok") [];

    QueueDeclare(50, 10, "queue.declare") [u16] {
        queue: &'a str, passive: bool, durable: bool, exclusive: bool, auto_delete: bool,
        no_wait: bool, arguments: Table<'a>,
    };
    QueueDeclareOk(50, 11, "queue.declare-ok") [] { queue: &'a str, messages: u32, consumers: u32 };
    QueueBind(50, 20, "queue.bind") [u16] {
        queue: &'a str, exchange: &'a str, routing_key: &'a str, no_wait: bool, arguments: Table<'a>,
    };
    QueueBindOk(50, 21, "queue.bind-ok") [];
    QueuePurge(50, 30, "queue.purge") [u16] { queue: &'a str, no_wait: bool };
    QueuePurgeOk(50, 31, "queue.purge-ok") [] { messages: u32 };
    QueueDelete(50, 40, "queue.delete") [u16] { queue: &'a str, if_unused: bool, if_empty: bool, no_wait: bool };
    QueueDeleteOk(50, 41, "queue.delete-ok") [] { messages: u32 };
    QueueUnbind(50, 50, "queue.unbind") [u16] {
        queue: &'a str, exchange: &'a str, routing_key: &'a str, arguments: Table<'a>,
    };
    QueueUnbindOk(50, 51, "queue.unbind-ok") [];

    BasicQos(60, 10, "basic.qos") [] { prefetch_size: u32, prefetch_count: u16, global: bool };
    BasicQosOk(60, 11, "basic.qos-ok") [];
    BasicConsume(60, 20, "basic.consume") [u16] {
        queue: &'a str, consumer_tag: &'a str, no_local: bool, no_ack: bool, exclusive: bool,
        no_wait: bool, arguments: Table<'a>,
    };
    BasicConsumeOk(60, 21, "basic.consume-ok") [] { consumer_tag: &'a str };
    BasicCancel(60, 30, "basic.cancel") [] { consumer_tag: &'a str, no_wait: bool };
    BasicCancelOk(60, 31, "basic.cancel-ok") [] { consumer_tag: &'a str };
    BasicPublish(60, 40, "basic.publish") [u16] {
        exchange: &'a [u8], routing_key: &'a [u8], mandatory: bool, immediate: bool,
    };
    BasicReturn(60, 50, "basic.return") [] { code: u16, text: &'a [u8], exchange: &'a [u8], routing_key: &'a [u8] };
    BasicDeliver(60, 60, "basic.deliver") [] {
        consumer_tag: &'a [u8], delivery_tag: u64, redelivered: bool, exchange: &'a [u8], routing_key: &'a [u8],
    };
    BasicGet(60, 70, "basic.get") [u16] { queue: &'a str, no_ack: bool };
    BasicGetOk(60, 71, "basic.get-ok") [] {
        delivery_tag: u64, redelivered: bool, exchange: &'a [u8], routing_key: &'a [u8], messages: u32,
    };
    BasicGetEmpty(60, 72, "basic.get-empty") [&[u8]];
    BasicAck(60, 80, "basic.ack") [] { delivery_tag: u64, multiple: bool };
    BasicReject(60, 90, "basic.reject") [] { delivery_tag: u64, requeue: bool };
    BasicRecoverAsync(60, 100, "basic.recover-async") [] { requeue: bool };
    BasicRecover(60, 110, "basic.recover") [] { requeue: bool };
    BasicRecoverOk(60, 111, "basic.recover-ok") [];
    BasicNack(60, 120, "basic.nack") [] { delivery_tag: u64, multiple: bool, requeue: bool };

    ConfirmSelect(85, 10, "confirm.select") [] { no_wait: bool };
    ConfirmSelectOk(85, 11, "confirm.select-ok") [];

    TxSelect(90, 10, "tx.select") [];
    TxSelectOk(90, 11, "tx.select-ok") [];
    TxCommit(90, 20, "tx.commit") [];
    TxCommitOk(90, 21, "tx.commit-ok") [];
    TxRollback(90, 30, "tx.rollback") [];
    TxRollbackOk(90, 31, "tx.rollback-ok") [];
}
