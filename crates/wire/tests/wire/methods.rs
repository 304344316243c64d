use proptest::prelude::*;
use warren_wire::{Frame, LongString, Malformed, Method, Table, put_method};

use crate::{hex, tables};

fn encode(method: &Method) -> Vec<u8> {
    let mut out = Vec::new();
    put_method(&mut out, 1, method);
    Frame::parse(&out, usize::MAX).unwrap().unwrap().payload.to_vec()
}

/// Every method, with the bytes that pika encodes it as.
#[rustfmt::skip]
fn vectors() -> impl Iterator<Item = (Vec<u8>, Method<'static>)> {
    use Method::*;
    let table = Table::decode(b"\x01kt\x01").unwrap();
    [
        ("000a 000a 010200000004016b7401000000016d000000016c", ConnectionStart { version_major: 1, version_minor: 2, server_properties: table, mechanisms: LongString(b"m"), locales: LongString(b"l") }),
        ("000a 000b 00000004016b7401016d0000000172016c", ConnectionStartOk { client_properties: table, mechanism: "m", response: LongString(b"r"), locale: "l" }),
        ("000a 0014 0000000163", ConnectionSecure { challenge: LongString(b"c") }),
        ("000a 0015 0000000172", ConnectionSecureOk { response: LongString(b"r") }),
        ("000a 001e 0001000000020003", ConnectionTune { channel_max: 1, frame_max: 2, heartbeat: 3 }),
        ("000a 001f 0001000000020003", ConnectionTuneOk { channel_max: 1, frame_max: 2, heartbeat: 3 }),
        ("000a 0028 01760000", ConnectionOpen { vhost: "v" }),
        ("000a 0029 00", ConnectionOpenOk),
        ("000a 0032 0001017400020003", ConnectionClose { code: 1, text: b"t", class: 2, method: 3 }),
        ("000a 0033", ConnectionCloseOk),
        ("000a 003c 0172", ConnectionBlocked { reason: "r" }),
        ("000a 003d", ConnectionUnblocked),
        ("000a 0046 00000001730172", ConnectionUpdateSecret { secret: LongString(b"s"), reason: "r" }),
        ("000a 0047", ConnectionUpdateSecretOk),
        ("0014 000a 00", ChannelOpen),
        ("0014 000b 00000000", ChannelOpenOk),
        ("0014 0014 01", ChannelFlow { active: true }),
        ("0014 0015 01", ChannelFlowOk { active: true }),
        ("0014 0028 0001017400020003", ChannelClose { code: 1, text: b"t", class: 2, method: 3 }),
        ("0014 0029", ChannelCloseOk),
        ("001e 000a 0000", AccessRequest),
        ("001e 000b 0001", AccessRequestOk { ticket: 1 }),
        ("0028 000a 00000165016b1500000004016b7401", ExchangeDeclare { exchange: "e", kind: "k", passive: true, durable: false, auto_delete: true, internal: false, no_wait: true, arguments: table }),
        ("0028 000b", ExchangeDeclareOk),
        ("0028 0014 0000016501", ExchangeDelete { exchange: "e", if_unused: true, no_wait: false }),
        ("0028 0015", ExchangeDeleteOk),
        ("0028 001e 00000164017301720100000004016b7401", ExchangeBind { destination: "d", source: "s", routing_key: "r", no_wait: true, arguments: table }),
        ("0028 001f", ExchangeBindOk),
        ("0028 0028 00000164017301720100000004016b7401", ExchangeUnbind { destination: "d", source: "s", routing_key: "r", no_wait: true, arguments: table }),
        ("0028 0033", ExchangeUnbindOk),
        ("0032 000a 000001711500000004016b7401", QueueDeclare { queue: "q", passive: true, durable: false, exclusive: true, auto_delete: false, no_wait: true, arguments: table }),
        ("0032 000b 01710000000100000002", QueueDeclareOk { queue: "q", messages: 1, consumers: 2 }),
        ("0032 0014 00000171016501720100000004016b7401", QueueBind { queue: "q", exchange: "e", routing_key: "r", no_wait: true, arguments: table }),
        ("0032 0015", QueueBindOk),
        ("0032 001e 0000017101", QueuePurge { queue: "q", no_wait: true }),
        ("0032 001f 00000001", QueuePurgeOk { messages: 1 }),
        ("0032 0028 0000017105", QueueDelete { queue: "q", if_unused: true, if_empty: false, no_wait: true }),
        ("0032 0029 00000001", QueueDeleteOk { messages: 1 }),
        ("0032 0032 000001710165017200000004016b7401", QueueUnbind { queue: "q", exchange: "e", routing_key: "r", arguments: table }),
        ("0032 0033", QueueUnbindOk),
        ("003c 000a 00000001000201", BasicQos { prefetch_size: 1, prefetch_count: 2, global: true }),
        ("003c 000b", BasicQosOk),
        ("003c 0014 0000017101630500000004016b7401", BasicConsume { queue: "q", consumer_tag: "c", no_local: true, no_ack: false, exclusive: true, no_wait: false, arguments: table }),
        ("003c 0015 0163", BasicConsumeOk { consumer_tag: "c" }),
        ("003c 001e 016301", BasicCancel { consumer_tag: "c", no_wait: true }),
        ("003c 001f 0163", BasicCancelOk { consumer_tag: "c" }),
        ("003c 0028 00000165017201", BasicPublish { exchange: b"e", routing_key: b"r", mandatory: true, immediate: false }),
        ("003c 0032 0001017401650172", BasicReturn { code: 1, text: b"t", exchange: b"e", routing_key: b"r" }),
        ("003c 003c 016300000000000000010101650172", BasicDeliver { consumer_tag: b"c", delivery_tag: 1, redelivered: true, exchange: b"e", routing_key: b"r" }),
        ("003c 0046 0000017101", BasicGet { queue: "q", no_ack: true }),
        ("003c 0047 0000000000000001010165017200000002", BasicGetOk { delivery_tag: 1, redelivered: true, exchange: b"e", routing_key: b"r", messages: 2 }),
        ("003c 0048 00", BasicGetEmpty),
        ("003c 0050 000000000000000101", BasicAck { delivery_tag: 1, multiple: true }),
        ("003c 005a 000000000000000101", BasicReject { delivery_tag: 1, requeue: true }),
        ("003c 0064 01", BasicRecoverAsync { requeue: true }),
        ("003c 006e 01", BasicRecover { requeue: true }),
        ("003c 006f", BasicRecoverOk),
        ("003c 0078 000000000000000101", BasicNack { delivery_tag: 1, multiple: true, requeue: false }),
        ("0055 000a 01", ConfirmSelect { no_wait: true }),
        ("0055 000b", ConfirmSelectOk),
        ("005a 000a", TxSelect),
        ("005a 000b", TxSelectOk),
        ("005a 0014", TxCommit),
        ("005a 0015", TxCommitOk),
        ("005a 001e", TxRollback),
        ("005a 001f", TxRollbackOk),
    ].into_iter().map(|(text, method)| (hex(text), method))
}

#[test]
fn every_method_has_the_bytes_that_pika_gives_it() {
    for (bytes, method) in vectors() {
        assert_eq!(Method::decode(&bytes), Ok(method));
        assert_eq!(encode(&method), bytes, "{}", method.id());
    }
}

#[test]
fn every_method_is_refused_when_cut_at_any_byte_or_overlong() {
    for (mut bytes, method) in vectors() {
        for len in 0..bytes.len() {
            assert_eq!(Method::decode(&bytes[..len]), Err(Malformed::Truncated), "{}", method.id());
        }
        bytes.push(0);
        assert_eq!(Method::decode(&bytes), Err(Malformed::TrailingBytes), "{}", method.id());
    }
}

#[test]
fn unknown_method_is_named() {
    assert_eq!(Method::decode(&hex("003c 0063")), Err(Malformed::UnknownMethod(60, 99)));
}

#[test]
fn queue_name_must_be_text_but_a_published_routing_key_need_not() {
    assert_eq!(Method::decode(&hex("0032 001e 0000 01ff 00")), Err(Malformed::NotUtf8));
    let publish = hex("003c 0028 0000 00 01ff 00");
    let decoded = Method::decode(&publish);
    assert!(matches!(decoded, Ok(Method::BasicPublish { routing_key: b"\xff", .. })));
}

#[test]
fn overlong_text_is_cut_between_characters() {
    let bytes = encode(&Method::ConnectionBlocked { reason: &"é".repeat(200) });
    assert_eq!(Method::decode(&bytes), Ok(Method::ConnectionBlocked { reason: &"é".repeat(127) }));
}

proptest! {
    #[test]
    fn names_flags_and_arguments_round_trip(
        exchange in ".{0,60}",
        kind in ".{0,60}",
        [passive, durable, auto_delete, internal, no_wait] in any::<[bool; 5]>(),
        arguments in tables::any_table(),
    ) {
        let (exchange, kind, arguments) = (&*exchange, &*kind, arguments.as_table());
        let method = Method::ExchangeDeclare {
            exchange, kind, passive, durable, auto_delete, internal, no_wait, arguments,
        };
        let bytes = encode(&method);
        prop_assert_eq!(Method::decode(&bytes), Ok(method));
    }

    #[test]
    fn damaged_method_is_refused_or_round_trips(at: prop::sample::Index, byte: u8) {
        for (mut bytes, _) in vectors() {
            *at.get_mut(&mut bytes) = byte;
            if let Ok(method) = Method::decode(&bytes) {
                let again = encode(&method);
                prop_assert_eq!(Method::decode(&again), Ok(method));
            }
        }
    }
}
