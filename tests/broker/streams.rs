//! Streams: retention, seeking, exact filters and consumer groups. `interop/amqp` has what RabbitMQ does too.

use lapin::BasicProperties;
use lapin::message::Delivery;
use lapin::types::{AMQPValue, FieldTable};
use serde_json::{Value, json};

use crate::support::{
    Broker, Client, Consumer, arguments, assert_refused_naming, delayed_by, header, headers,
    numbers, string, text,
};

fn stream<const N: usize>(more: [(&str, AMQPValue); N]) -> FieldTable {
    arguments([("x-queue-type", string("stream"))].into_iter().chain(more))
}

/// Stream `log` has the numbers below this.
async fn start_with(count: usize) -> (Broker, Client) {
    let broker = Broker::start().await;
    let client = broker.client().await;
    client.declare_with("log", stream([])).await;
    client.put_many("log", &numbers(count), BasicProperties::default()).await;
    (broker, client)
}

async fn read(client: &Client, offset: AMQPValue) -> Consumer {
    client.try_consume("log", arguments([("x-stream-offset", offset)])).await.unwrap()
}

async fn join(client: &Client, group: &str) -> Consumer {
    client
        .try_consume(
            "log",
            arguments([("x-stream-group", string(group)), ("x-stream-offset", string("first"))]),
        )
        .await
        .unwrap()
}

fn offset(delivery: &Delivery) -> i64 {
    header(delivery, "x-stream-offset").and_then(AMQPValue::as_long_long_int).unwrap()
}

async fn wait_for_lag(broker: &Broker, lag: u64) {
    crate::support::eventually("the lag", async || {
        (broker.get("queues/%2f/log/groups").await[0]["lag"] == lag).then_some(())
    })
    .await;
}

#[tokio::test]
async fn all_that_was_confirmed_replays_after_a_crash_at_its_offset_with_all_of_its_headers() {
    let (mut broker, client) = start_with(3000).await;
    let nested = AMQPValue::FieldTable(arguments([("a", 1.into())]));
    client
        .put_with(
            "log",
            "3000",
            headers([("nested", nested.clone()), ("x-stream-offset", 7.into())]),
        )
        .await;

    broker.crash_and_restart().await;

    let client = broker.client().await;
    let mut reader = read(&client, string("first")).await;
    for expected in 0..3000 {
        let delivery = reader.next().await;
        assert_eq!((offset(&delivery), text(&delivery)), (expected, &*format!("{expected:05}")));
    }
    let last = reader.next().await;
    assert_eq!((offset(&last), header(&last, "nested")), (3000, Some(&nested)));
}

#[tokio::test]
async fn two_readers_on_one_channel_settle_the_same_offsets_and_take_nothing_away() {
    let (broker, client) = start_with(3).await;
    client.prefetch(1).await;
    let mut readers = [read(&client, 0.into()).await, read(&client, 0.into()).await];

    for expected in 0..3 {
        let [one, other] = [readers[0].next().await, readers[1].next().await];
        assert_eq!([offset(&one), offset(&other)], [expected; 2]);
        client.ack(&one).await;
        client.reject(&other).await;
    }

    assert_eq!(broker.queue("log").count("messages").await, 3);
}

#[tokio::test]
async fn time_finds_exactly_the_first_later_message_on_disk() {
    let (mut broker, client) = start_with(5000).await;
    let boundary = crate::support::unix_millis() / 1000 + 1;
    client.let_pass((boundary * 1000 - crate::support::unix_millis()) as i32 + 20).await;
    client.put_many("log", &numbers(5000), BasicProperties::default()).await;

    broker.stop_and_restart().await;

    let client = broker.client().await;
    assert_eq!(
        offset(&read(&client, AMQPValue::Timestamp(boundary as u64)).await.next().await),
        5000
    );
}

#[tokio::test]
async fn filter_is_exact() {
    let (_broker, client) = start_with(2).await;
    for colour in ["red", "blue", "reddish", "red"] {
        client.put_with("log", colour, headers([("x-stream-filter-value", string(colour))])).await;
    }

    let mut reader = client
        .try_consume(
            "log",
            arguments([("x-stream-offset", 0.into()), ("x-stream-filter", string("red"))]),
        )
        .await
        .unwrap();

    assert_eq!([offset(&reader.next().await), offset(&reader.next().await)], [2, 5]);
}

#[tokio::test]
async fn oldest_go_by_size_and_by_age_and_the_rest_keep_their_offsets() {
    let (broker, client) = start_with(100).await;
    let api = broker.api();

    api.set_policy("log", json!({ "max-length-bytes": 52, "message-ttl": 0 })).await;
    broker.queue("log").wait_for("first_offset", 90).await;
    assert_eq!(text(&read(&client, string("first")).await.next().await), "00090");

    api.set_policy("log", json!({ "max-age": "1s" })).await;
    broker.queue("log").wait_for("messages", 0).await;
    let mut reader = read(&client, 5.into()).await;
    client
        .put_with(
            "log",
            "neither held nor expired",
            delayed_by(crate::support::HOUR).with_expiration("0".into()),
        )
        .await;
    assert_eq!(offset(&reader.next().await), 100);
}

#[tokio::test]
async fn what_a_stream_cannot_do_is_refused_by_name() {
    let (broker, _) = start_with(1).await;
    for (name, value) in [
        ("x-message-ttl", 5.into()),
        ("x-max-age", string("7 days")),
        ("x-dead-letter-exchange", string("")),
    ] {
        broker.client().await.assert_refuses(name, &[value], &stream([])).await;
    }
    for (name, value) in [
        ("x-stream-offset", (-1).into()),
        ("x-stream-filter", 1.into()),
        ("x-stream-group", string("a/b")),
    ] {
        assert_refused_naming(
            broker.client().await.try_consume("log", arguments([(name, value)])).await,
            name,
        );
    }
    let api = broker.api();
    api.assert_refuses("DELETE", "queues/%2f/log/contents", Value::Null, &["stream"]).await;
    api.assert_refuses("POST", "queues/%2f/log/drop", json!({ "state": "ready" }), &["stream"])
        .await;
    assert_eq!(broker.sqs().try_receive("log", 0, 0).await.unwrap_err(), "UnsupportedOperation");
    assert_eq!(broker.queue("log").count("messages").await, 1);
}

#[tokio::test]
async fn members_share_messages_an_unacked_one_comes_back_and_groups_are_independent() {
    let (broker, client) = start_with(3).await;
    let leaver = broker.client().await;
    leaver.prefetch(1).await;
    assert_eq!(offset(&join(&leaver, "billing").await.next().await), 0);
    let mut member = join(&client, "billing").await;
    assert_eq!([offset(&member.next().await), offset(&member.next().await)], [1, 2]);

    leaver.close().await;

    let again = member.next().await;
    assert_eq!((offset(&again), again.redelivered), (0, true));
    assert_eq!(offset(&join(&client, "audit").await.next().await), 0);
}

#[tokio::test]
async fn message_that_keeps_failing_is_parked_in_its_group_and_can_be_redriven() {
    let (broker, client) = start_with(1).await;
    let group = [
        ("x-stream-group", string("g")),
        ("x-stream-offset", 0.into()),
        ("x-delivery-limit", 0.into()),
    ];
    let mut member = client.try_consume("log", arguments(group)).await.unwrap();
    client.requeue(&member.next().await).await;
    let queue = broker.queue("amq.stream-log%2fg");
    queue.wait_for("messages_parked", 1).await;

    queue.redrive(json!({ "state": "parked" })).await;

    assert_eq!(offset(&member.next().await), 0);
    assert_eq!(broker.queue("log").count("messages").await, 1);
}

#[tokio::test]
async fn progress_outlasts_a_crash_and_shows_as_lag() {
    let (mut broker, client) = start_with(5000).await;
    client.prefetch(10).await;
    let mut member = join(&client, "billing").await;
    for _ in 0..3 {
        client.ack(&member.next().await).await;
    }
    client.close().await;

    broker.crash_and_restart().await;

    wait_for_lag(&broker, 4997).await;
    assert!(
        broker
            .api()
            .text("/metrics/per-object")
            .await
            .contains(r#"queue="log",group="billing"} 4997"#)
    );
    let client = broker.client().await;
    let mut member = join(&client, "billing").await;
    for expected in 3..5000 {
        let delivery = member.next().await;
        assert_eq!(offset(&delivery), expected);
        delivery.ack(<_>::default()).await.unwrap();
    }
    wait_for_lag(&broker, 0).await;
}

#[tokio::test]
async fn operator_rewinds_a_running_group_and_deletes_it() {
    let (broker, client) = start_with(3).await;
    let mut member = join(&client, "billing").await;
    for _ in 0..3 {
        client.ack(&member.next().await).await;
    }

    for (to, expected) in [("2", 2), ("1h", 0)] {
        broker
            .run(&["groups", "rewind", "log", "billing", "--to", to, "--yes"], "")
            .await
            .assert_succeeded();
        assert_eq!(offset(&member.next().await), expected);
    }
    assert!(broker.run(&["groups", "list", "log"], "").await.stdout.contains("billing"));
    broker.run(&["groups", "delete", "log", "billing", "--yes"], "").await.assert_succeeded();

    while member.try_next().await.is_some() {}
    assert_eq!(broker.api().list("queues").await.len(), 1);
}

#[tokio::test]
async fn group_keeps_its_filter_and_goes_with_its_stream() {
    let (broker, client) = start_with(0).await;
    let mut member = join(&client, "billing").await;
    let filtered =
        arguments([("x-stream-group", string("billing")), ("x-stream-filter", string("red"))]);
    assert_refused_naming(
        broker.client().await.try_consume("log", filtered).await,
        "x-stream-filter",
    );

    broker.client().await.delete("log").await;

    assert!(member.try_next().await.is_none());
    assert_eq!(broker.get("queues").await, json!([]));
}

#[tokio::test]
async fn queue_of_a_group_is_open_to_those_who_may_read_its_stream() {
    let (broker, client) = start_with(1).await;
    let _member = join(&client, "billing").await;

    for (pattern, status) in [("^log$", 200), ("^amq", 401)] {
        let api = broker.api().add_user("ada", "management", ["", "", pattern]).await;
        api.expect(status, "GET", "queues/%2f/amq.stream-log%2fbilling/messages", Value::Null)
            .await;
    }
}

#[tokio::test]
async fn stream_is_exported_and_imported() {
    let (broker, client) = start_with(0).await;
    let _member = join(&client, "billing").await;
    let other = Broker::alone(&[]).await;

    other.api().request("POST", "definitions", broker.get("definitions").await).await;

    let queues = other.api().list("queues").await;
    assert_eq!(
        Vec::from_iter(queues.iter().map(|it| [&it["name"], &it["type"]])),
        [["log", "stream"]]
    );
}
