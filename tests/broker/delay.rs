//! Messages for later: held in their queues by a header, or before routing by an exchange.

use std::time::Instant;

use lapin::BasicProperties;
use lapin::types::AMQPValue;
use serde_json::json;

use crate::support::{
    Broker, Client, HOUR, ROUNDING, arguments, assert_refused_naming, assert_waited,
    dead_letter_to, delayed_by, header, headers, in_time, numbers, string, text, unix_millis,
};

const YEAR: i64 = 365 * 24 * HOUR;
const WAITING_ROOM: &str = "amq.delayed-later";

/// The queue `jobs` is bound by its name to the delayed exchange `later`.
async fn start() -> (Broker, Client) {
    let broker = Broker::start().await;
    let client = broker.client().await;
    client.declare("jobs").await;
    client.declare_delayed_exchange("later", "direct").await;
    client.bind("jobs", "later", "jobs").await;
    (broker, client)
}

fn due_at(time: i64) -> BasicProperties {
    headers([("x-opt-delivery-time", time.into())])
}

fn x_delay(millis: i64) -> BasicProperties {
    headers([("x-delay", millis.into())])
}

#[tokio::test]
async fn delayed_message_reaches_a_waiting_consumer_in_each_of_its_queues_and_never_early() {
    let (_broker, client) = start().await;
    client.declare("audit").await;
    let mut consumers = Vec::new();
    for queue in ["jobs", "audit"] {
        client.bind(queue, "amq.fanout", "").await;
        consumers.push(client.consume(queue).await);
    }
    let start = Instant::now();

    client.publish_with("amq.fanout", "key", "reminder", delayed_by(200)).await;

    for consumer in &mut consumers {
        let job = consumer.next().await;
        assert_waited(start, 200);
        assert_eq!((text(&job), job.redelivered), ("reminder", false));
        assert_eq!((job.exchange.as_str(), job.routing_key.as_str()), ("amq.fanout", "key"));
    }
}

#[tokio::test]
async fn messages_come_in_the_order_in_which_they_are_due() {
    let (broker, client) = start().await;
    broker.queue("jobs").pause().await;
    let (soon, mut jobs) = (unix_millis() + 1000, client.consume("jobs").await);
    for (body, after) in [("4", 60), ("1", 0), ("never", HOUR), ("2", 30), ("3", 30)] {
        client.put_with("jobs", body, due_at(soon + after)).await;
    }
    broker.queue("jobs").wait_for("messages_ready", 4).await;
    assert!(unix_millis() + ROUNDING >= soon + 60);

    broker.queue("jobs").resume().await;

    for body in ["1", "2", "3", "4"] {
        assert_eq!(text(&jobs.next().await), body);
    }
}

#[tokio::test]
async fn messages_that_are_due_at_the_same_time_keep_their_order() {
    let (_broker, client) = start().await;
    let (time, bodies) = (unix_millis() + 500, numbers(50));

    for body in &bodies {
        client.put_with("jobs", body, due_at(time)).await;
    }

    client.wait_until_ready("jobs", 50).await;
    assert_eq!(client.drain("jobs").await, bodies);
}

#[tokio::test]
async fn message_with_no_delay_or_a_time_in_the_past_is_ready_at_once() {
    let (_broker, client) = start().await;

    client.put_with("jobs", "zero", delayed_by(0)).await;
    client.put_with("jobs", "past", due_at(unix_millis() - HOUR)).await;
    client.publish_with("later", "jobs", "zero x-delay", x_delay(0)).await;
    client.publish_with("later", "jobs", "negative", x_delay(-HOUR)).await;
    client.publish("later", "jobs", "unsaid").await;
    client.put_with("jobs", "ordinary exchange", x_delay(HOUR)).await;

    let all = ["zero", "past", "zero x-delay", "negative", "unsaid", "ordinary exchange"];
    assert_eq!(client.drain("jobs").await, all);
}

#[tokio::test]
async fn delay_of_years_is_honoured_and_holds_up_no_shorter_one() {
    let (broker, client) = start().await;
    for far in [(1 << 32) + 1, YEAR, 99 * YEAR] {
        client.put_with("jobs", "far", delayed_by(far)).await;
        client.publish_with("later", "jobs", "far", x_delay(far)).await;
    }

    client.put_with("jobs", "near", delayed_by(50)).await;
    client.publish_with("later", "jobs", "near", x_delay(50)).await;

    for _ in 0..2 {
        client.expect("jobs", "near").await;
    }
    client.assert_offers_nothing("jobs").await;
    for queue in ["jobs", WAITING_ROOM] {
        assert_eq!(broker.queue(queue).count("messages_delayed").await, 3);
    }
}

#[tokio::test]
async fn delay_may_be_any_kind_of_number_or_a_decimal_string() {
    let (_broker, client) = start().await;
    for (exchange, name) in [("", "x-opt-delivery-delay"), ("later", "x-delay")] {
        for value in [60_u8.into(), 60_i16.into(), 60_f32.into(), 60.5.into(), string("60")] {
            let start = Instant::now();

            client.publish_with(exchange, "jobs", "job", headers([(name, value)])).await;

            client.get("jobs").await;
            assert_waited(start, 60);
        }
    }
}

#[tokio::test]
async fn delay_that_is_out_of_range_or_no_number_is_refused_by_name() {
    let (broker, _) = start().await;
    let senseless: [AMQPValue; 5] =
        [i64::MAX.into(), (300 * YEAR).into(), f64::NAN.into(), string("soon"), true.into()];
    let names = [("", "x-opt-delivery-delay"), ("", "x-opt-delivery-time"), ("later", "x-delay")];
    let cases = names.into_iter().flat_map(|name| senseless.clone().map(|value| (name, value)));
    for ((exchange, name), value) in cases.chain([(names[0], (-1).into())]) {
        let client = broker.client().await;

        let publish = client.offer(exchange, "jobs", "job", headers([(name, value)])).await;

        assert_refused_naming(publish, name);
    }
    broker.queue("jobs").assert_empty().await;
}

#[tokio::test]
async fn delayed_message_takes_no_room_but_counts_for_if_empty_and_goes_with_a_purge() {
    let broker = Broker::start().await;
    let (client, queue) = (broker.client().await, broker.queue("jobs"));
    let room_for_one = [("x-max-length", 1.into()), ("x-overflow", string("reject-publish"))];
    client.declare_with("jobs", arguments(room_for_one)).await;
    for _ in 0..2 {
        client.put_with("jobs", "later", delayed_by(HOUR)).await;
    }

    assert_eq!((client.ready("jobs").await, queue.count("messages").await), (0, 0));
    client.put("jobs", &["now"]).await;
    assert_eq!(client.drain("jobs").await, ["now"]);
    assert!(client.delete_if_empty("jobs").await.is_err());
    assert_eq!(client.purge("jobs").await, 2);
    queue.assert_empty().await;
}

#[tokio::test]
async fn delayed_message_of_a_deleted_queue_does_not_turn_up_in_its_namesake() {
    let (_broker, client) = start().await;
    client.put_with("jobs", "old", delayed_by(150)).await;

    client.delete("jobs").await;
    client.declare("jobs").await;

    client.put_with("jobs", "new", delayed_by(150)).await;
    client.expect("jobs", "new").await;
    client.assert_offers_nothing("jobs").await;
}

#[tokio::test]
async fn due_message_takes_its_place_by_priority() {
    let broker = Broker::start().await;
    let client = broker.client().await;
    client.declare_with("jobs", arguments([("x-queue-type", string("quorum"))])).await;
    client.put_with("jobs", "low", delayed_by(30).with_priority(1)).await;
    client.put("jobs", &["ordinary"]).await;
    client.put_with("jobs", "high", delayed_by(60).with_priority(9)).await;

    client.wait_until_ready("jobs", 3).await;

    assert_eq!(client.drain("jobs").await, ["high", "ordinary", "low"]);
}

#[tokio::test]
async fn retry_and_dead_letter_of_a_delayed_message_are_not_delayed_again() {
    let broker = Broker::start().await;
    let client = broker.client().await;
    client.declare("dead").await;
    client.declare_with("jobs", dead_letter_to("dead", [])).await;
    client.put_with("jobs", "job", delayed_by(300)).await;

    client.requeue(&client.get("jobs").await).await;
    assert_eq!(broker.queue("jobs").count("messages_delayed").await, 0);
    client.reject(&client.get("jobs").await).await;

    broker.queue("jobs").wait_for("messages", 0).await;
    assert_eq!(broker.queue("dead").count("messages_delayed").await, 0);
    client.expect("dead", "job").await;
}

#[tokio::test]
async fn transaction_schedules_its_messages_only_if_it_commits() {
    let (broker, _) = start().await;
    let client = Client::transactional(&broker.url()).await;

    for (body, commits) in [("rolled back", false), ("committed", true)] {
        client.put_with("jobs", body, delayed_by(HOUR)).await;
        client.publish_with("later", "jobs", body, x_delay(HOUR)).await;
        if commits {
            client.commit().await.unwrap();
        } else {
            in_time(client.channel.tx_rollback()).await.unwrap();
        }
    }

    for queue in ["jobs", WAITING_ROOM] {
        assert_eq!(broker.queue(queue).payloads("delayed").await, ["committed"]);
    }
}

#[tokio::test]
async fn crash_neither_hastens_nor_loses_nor_repeats_a_delayed_message() {
    let (mut broker, client) = start().await;
    client.put_with("jobs", "done", delayed_by(1)).await;
    client.publish_with("later", "jobs", "done", x_delay(1)).await;
    for _ in 0..2 {
        client.ack(&client.get("jobs").await).await;
    }
    let start = Instant::now();
    for (body, wait) in [("soon", 600), ("far", HOUR)] {
        client.put_with("jobs", body, delayed_by(wait)).await;
        client.publish_with("later", "jobs", body, x_delay(wait)).await;
    }
    client.close().await;

    broker.crash_and_restart().await;

    let client = broker.client().await;
    for _ in 0..2 {
        client.ack(&client.expect("jobs", "soon").await).await;
        assert_waited(start, 600);
    }
    client.close().await;
    broker.stop_and_restart().await;
    broker.client().await.assert_offers_nothing("jobs").await;
    for queue in ["jobs", WAITING_ROOM] {
        assert_eq!(broker.queue(queue).payloads("delayed").await, ["far"]);
    }
}

#[tokio::test]
async fn message_that_was_due_before_a_crash_stays_ahead_of_one_that_falls_due_after_it() {
    let (mut broker, client) = start().await;
    client.put_with("jobs", "earlier", delayed_by(1)).await;
    client.wait_until_ready("jobs", 1).await;
    client.put_with("jobs", "later", delayed_by(500)).await;

    broker.crash_and_restart().await;

    let client = broker.client().await;
    client.wait_until_ready("jobs", 2).await;
    assert_eq!(client.drain("jobs").await, ["earlier", "later"]);
}

#[tokio::test]
async fn crash_while_thousands_fall_due_leaves_each_once_and_in_order() {
    let (mut broker, client) = start().await;
    let bodies = numbers(3000);
    client.put_many("jobs", &bodies, delayed_by(300)).await;

    client.get("jobs").await;
    broker.crash_and_restart().await;

    let client = broker.client().await;
    client.wait_until_ready("jobs", 3000).await;
    let mut jobs = client.consume("jobs").await;
    for body in &bodies {
        assert_eq!(text(&jobs.next().await), body);
    }
    assert_eq!(broker.queue("jobs").count("messages_delayed").await, 0);
}

#[tokio::test]
async fn cancelled_message_is_never_delivered_even_after_a_crash() {
    let (mut broker, client) = start().await;
    for (body, wait) in [("cancelled", 1000), ("kept", 1001)] {
        client.put_with("jobs", body, delayed_by(wait)).await;
        client.publish_with("later", "jobs", body, x_delay(wait)).await;
    }

    for queue in ["jobs", WAITING_ROOM].map(|name| broker.queue(name)) {
        let id = queue.id_of("delayed", "cancelled").await;
        assert_eq!(queue.drop_messages(json!({ "state": "delayed", "ids": [id] })).await, 1);
    }
    broker.crash_and_restart().await;

    let client = broker.client().await;
    for _ in 0..2 {
        client.expect("jobs", "kept").await;
    }
    client.assert_offers_nothing("jobs").await;
}

#[tokio::test]
async fn delayed_exchange_neither_returns_a_message_nor_gives_it_to_the_alternate_exchange() {
    let broker = Broker::start().await;
    let client = broker.client().await;
    let options =
        [("x-delayed-type", string("topic")), ("alternate-exchange", string("amq.fanout"))];
    client.declare_exchange_with("later", "x-delayed-message", true, arguments(options)).await;
    for (queue, exchange) in [("jobs", "later"), ("strays", "amq.fanout")] {
        client.declare(queue).await;
        client.bind(queue, exchange, "mail.*").await;
    }
    let start = Instant::now();

    client.publish_with("later", "mail.welcome", "wanted", x_delay(150)).await;
    client.publish_with("later", "post.welcome", "stray", x_delay(150)).await;

    client.expect("strays", "stray").await;
    assert_waited(start, 150);
    let job = client.expect("jobs", "wanted").await;
    assert_eq!((job.exchange.as_str(), job.routing_key.as_str()), ("later", "mail.welcome"));
    assert_eq!(header(&job, "x-delay"), Some(&(-150).into()));
    assert_eq!(header(&job, "x-death"), None);
    for queue in ["jobs", "strays"] {
        client.assert_offers_nothing(queue).await;
    }
    broker.queue(WAITING_ROOM).assert_empty().await;
}

#[tokio::test]
async fn delayed_exchange_routes_by_the_bindings_that_there_are_when_a_message_is_due() {
    let (_broker, client) = start().await;
    client.declare("newcomer").await;
    client.publish_with("later", "jobs", "job", x_delay(800)).await;

    client.bind("newcomer", "later", "jobs").await;

    for queue in ["jobs", "newcomer"] {
        client.expect(queue, "job").await;
    }
}

#[tokio::test]
async fn due_message_with_no_route_is_parked_until_a_redrive_finds_it_one() {
    let (mut broker, client) = start().await;
    client.publish_with("later", "unbound", "job", x_delay(20)).await;
    broker.queue(WAITING_ROOM).wait_for("messages_parked", 1).await;
    broker.crash_and_restart().await;
    let (client, waiting_room) = (broker.client().await, broker.queue(WAITING_ROOM));
    waiting_room.wait_for("messages_parked", 1).await;
    let parked = waiting_room.only("parked").await;
    let shown = ["reason", "exchange", "routing_key"].map(|field| &parked[field]);
    assert_eq!(shown, ["unroutable", "later", "unbound"]);

    client.bind("jobs", "later", "unbound").await;
    waiting_room.redrive(json!({ "state": "parked" })).await;

    client.expect("jobs", "job").await;
    waiting_room.assert_empty().await;
}

#[tokio::test]
async fn due_message_whose_queue_is_full_is_kept() {
    let (broker, client) = start().await;
    let no_room = [("x-max-length", 0.into()), ("x-overflow", string("reject-publish"))];
    client.declare_with("full", arguments(no_room)).await;
    client.bind("full", "later", "full").await;

    client.publish_with("later", "full", "job", x_delay(20)).await;

    broker.queue(WAITING_ROOM).wait_for("messages_parked", 1).await;
}

#[tokio::test]
async fn queue_of_a_delayed_exchange_is_not_for_clients_and_goes_with_the_exchange() {
    let (broker, client) = start().await;
    client.publish_with("later", "jobs", "job", x_delay(HOUR)).await;
    let (reader, deleter) = (broker.client().await, broker.client().await);

    assert!(reader.try_consume(WAITING_ROOM, arguments([])).await.is_err());
    let delete = deleter.channel.queue_delete(WAITING_ROOM.into(), <_>::default());
    assert!(in_time(delete).await.is_err());
    assert_eq!(broker.queue(WAITING_ROOM).payloads("delayed").await, ["job"]);

    client.delete_exchange("later").await;
    assert!(!client.has_queue(WAITING_ROOM).await);
    client.declare_delayed_exchange("later", "direct").await;
    broker.queue(WAITING_ROOM).assert_empty().await;
}

#[tokio::test]
async fn delayed_exchange_must_say_how_it_routes() {
    let broker = Broker::start().await;
    let client = broker.client().await;
    for kind in [None, Some(string("sideways")), Some(string("x-delayed-message")), Some(1.into())]
    {
        let routing = arguments(kind.map(|kind| ("x-delayed-type", kind)));

        let declared = client.try_declare_exchange("later", "x-delayed-message", true, routing);

        assert_refused_naming(declared.await, "x-delayed-type");
    }
}

#[tokio::test]
async fn plain_and_due_messages_too_large_to_be_cached_together_are_both_delivered() {
    let (mut broker, client) = start().await;
    let large = "x".repeat(9 << 20);
    client.put("jobs", &[&large]).await;
    client.put_with("jobs", &large, delayed_by(1)).await;
    broker.crash_and_restart().await;
    let client = broker.client().await;
    client.wait_until_ready("jobs", 2).await;

    assert_eq!(in_time(client.drain("jobs")).await.len(), 2);
}

#[tokio::test]
async fn full_queue_holds_up_no_other_of_a_delayed_exchange() {
    let (_broker, client) = start().await;
    let blocks = [("x-max-length", 1.into()), ("x-overflow", string("block"))];
    client.declare_with("full", arguments(blocks)).await;
    client.bind("full", "later", "full").await;
    client.put("full", &["first"]).await;

    client.publish_with("later", "full", "second", x_delay(1)).await;
    client.publish_with("later", "jobs", "job", x_delay(50)).await;

    for (queue, body) in [("jobs", "job"), ("full", "first"), ("full", "second")] {
        client.expect(queue, body).await;
    }
}

#[tokio::test]
async fn due_message_that_one_of_its_queues_refuses_is_counted_there() {
    let (broker, client) = start().await;
    let no_room = [("x-max-length", 0.into()), ("x-overflow", string("reject-publish"))];
    client.declare_with("full", arguments(no_room)).await;
    client.bind("full", "later", "jobs").await;

    client.publish_with("later", "jobs", "job", x_delay(1)).await;

    client.expect("jobs", "job").await;
    assert_eq!(broker.queue("full").dropped("maxlen").await, 1);
}
