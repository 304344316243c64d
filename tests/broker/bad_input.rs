//! A client that misbehaves loses its own channel or connection, and harms no other.

use lapin::BasicProperties;
use warren_wire::{
    MAX_NESTING, Method, MethodId, PROTOCOL_HEADER, Properties, TableBuf, Value, put_heartbeat,
};

use crate::support::{Broker, Raw, refusal};

#[tokio::test]
async fn body_over_the_limit_closes_only_its_channel() {
    let broker = Broker::start_with(&["--max-message-size", "1KiB"]).await;
    let client = broker.client().await;
    client.declare("jobs").await;
    client.put("jobs", &[&"x".repeat(1024)]).await;

    let outcome = client.offer("", "jobs", &"x".repeat(1025), BasicProperties::default()).await;

    let why = "PRECONDITION_FAILED - message size 1025 is larger than configured max size 1024";
    assert_eq!(refusal(&outcome.unwrap_err()), (406, why.into()));
    assert_eq!(client.ready("jobs").await, 1);
}

#[tokio::test]
async fn largest_body_by_default_is_16_mib_and_survives_a_crash() {
    let mut broker = Broker::start().await;
    let client = broker.client().await;
    client.declare("jobs").await;
    let largest = "0123456789abcdef".repeat(1 << 20);
    client.put("jobs", &[&largest]).await;

    let mut raw = Raw::open(&broker).await;
    raw.write(&Raw::plain_publish("jobs", format!("{largest}!").as_bytes())).await;
    assert!(matches!(raw.next().await, Method::ChannelClose { code: 406, .. }));

    broker.crash_and_restart().await;
    assert!(broker.client().await.drain("jobs").await == [largest]);
}

fn publish_with_headers_nested(depth: usize) -> Vec<u8> {
    let wrap = |inner: TableBuf, _| TableBuf::from_iter([("in", Value::Table(inner.as_table()))]);
    let headers = (1..depth).fold(TableBuf::default(), wrap);
    let properties = Properties { headers: Some(headers.as_table()), ..Properties::default() };
    Raw::publish_frames("jobs", &properties.encode(), b"")
}

#[tokio::test]
async fn table_nested_too_deep_closes_only_its_connection() {
    let broker = Broker::start().await;
    let bystander = broker.client().await;
    bystander.declare("jobs").await;
    let mut raw = Raw::open(&broker).await;
    raw.select_confirms().await;
    raw.write(&publish_with_headers_nested(MAX_NESTING)).await;
    raw.expect(MethodId::BasicAck).await;

    raw.write(&publish_with_headers_nested(2 * MAX_NESTING)).await;

    assert_eq!(raw.expect_connection_close().await.0, 501);
    assert_eq!(bystander.ready("jobs").await, 1);
}

#[tokio::test]
async fn handshake_that_never_ends_is_cut_off() {
    let broker = Broker::start_with(&["--handshake-timeout", "1s"]).await;
    let bystander = broker.client().await;
    let mut header_and_heartbeat = PROTOCOL_HEADER.to_vec();
    put_heartbeat(&mut header_and_heartbeat);

    let mut stalled = Vec::new();
    for sent in [0, 4, PROTOCOL_HEADER.len(), header_and_heartbeat.len()] {
        let mut raw = Raw::socket(&broker).await;
        raw.write(&header_and_heartbeat[..sent]).await;
        stalled.push(raw);
    }

    for raw in stalled {
        raw.expect_hang_up().await;
    }
    broker.wait_for_log("no handshake within 1s").await;
    assert!(bystander.has_exchange("amq.direct").await);
}

#[tokio::test]
async fn frames_in_flight_on_a_channel_that_the_broker_closes_are_ignored() {
    let broker = Broker::start().await;
    let client = broker.client().await;
    client.declare("jobs").await;
    let mut raw = Raw::open(&broker).await;
    let unknown_tag = Method::BasicAck { delivery_tag: 7, multiple: false };
    raw.call(unknown_tag, MethodId::ChannelClose).await;

    raw.write(&Raw::plain_publish("jobs", b"too late")).await;
    raw.send(unknown_tag).await;
    raw.send(Method::QueueDelete {
        queue: "jobs",
        if_unused: false,
        if_empty: false,
        no_wait: false,
    })
    .await;
    raw.send(Method::ChannelCloseOk).await;
    raw.call(Method::ChannelOpen, MethodId::ChannelOpenOk).await;

    assert_eq!(client.ready("jobs").await, 0);
}
