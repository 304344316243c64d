//! What survives a restart, and what does not.

use lapin::BasicProperties;
use lapin::options::QueueDeclareOptions;
use lapin::types::AMQPValue;

use crate::support::{Broker, Raw, arguments, dead_letter_to, header, latest_death, string, text};

#[tokio::test]
async fn durable_queue_keeps_every_confirmed_message_whatever_its_delivery_mode() {
    let mut broker = Broker::start().await;
    let client = broker.client().await;
    client.declare("jobs").await;
    let sent = [1, 2].map(|mode| {
        let headers = arguments([("tenant", string("acme"))]);
        BasicProperties::default().with_delivery_mode(mode).with_headers(headers)
    });
    for properties in &sent {
        client.publish_with("", "jobs", "job", properties.clone()).await;
    }

    broker.crash_and_restart().await;

    let kept = broker.client().await.take_all("jobs").await;
    assert!(kept.iter().all(|job| text(job) == "job" && !job.redelivered));
    assert_eq!(Vec::from_iter(kept.into_iter().map(|job| job.properties)), sent);
}

#[tokio::test]
async fn only_what_is_durable_survives_a_crash_or_a_stop() {
    for is_crash in [true, false] {
        let mut broker = Broker::alone(&[]).await;
        let client = broker.client().await;
        let exclusive = QueueDeclareOptions { exclusive: true, ..QueueDeclareOptions::durable() };
        client.try_declare("exclusive", exclusive, arguments([])).await.unwrap();
        client.try_declare("transient", <_>::default(), arguments([])).await.unwrap();
        client.declare("durable").await;
        client.declare_exchange("lasting", "topic").await;
        client.declare_exchange_with("passing", "fanout", false, arguments([])).await;
        client.bind("durable", "passing", "").await;
        client.bind("transient", "lasting", "transient.*").await;
        client.bind("durable", "lasting", "durable.*").await;

        if is_crash {
            broker.crash_and_restart().await
        } else {
            broker.stop_and_restart().await
        }

        let client = broker.client().await;
        assert!(!client.has_queue("transient").await && !client.has_queue("exclusive").await);
        assert!(!client.has_exchange("passing").await);
        client.declare("transient").await;
        client.declare_exchange("passing", "fanout").await;
        assert!(!client.routes("passing", "").await);
        assert!(!client.routes("lasting", "transient.key").await);
        assert!(client.routes("lasting", "durable.key").await);
    }
}

#[tokio::test]
async fn what_was_acked_purged_or_deleted_does_not_come_back() {
    let mut broker = Broker::start().await;
    let client = broker.client().await;
    for queue in ["acked", "purged", "deleted"] {
        client.declare(queue).await;
        client.put(queue, &["old"]).await;
    }
    client.ack(&client.get("acked").await).await;
    client.purge("purged").await;
    client.delete("deleted").await;
    client.declare("deleted").await;

    broker.crash_and_restart().await;

    let client = broker.client().await;
    for queue in ["acked", "purged", "deleted"] {
        client.put(queue, &["new"]).await;
        assert_eq!(client.drain(queue).await, ["new"], "{queue}");
    }
}

#[tokio::test]
async fn priorities_survive_a_crash() {
    let mut broker = Broker::start().await;
    let client = broker.client().await;
    client.declare_with("jobs", arguments([("x-max-priority", 9.into())])).await;
    for (body, priority) in [("low", 1), ("high", 9), ("middle", 5), ("high too", 9)] {
        let properties = BasicProperties::default().with_priority(priority);
        client.publish_with("", "jobs", body, properties).await;
    }

    broker.crash_and_restart().await;

    assert_eq!(broker.client().await.drain("jobs").await, ["high", "high too", "middle", "low"]);
}

#[tokio::test]
async fn messages_still_expire_after_a_crash_with_nobody_asking() {
    let mut broker = Broker::start().await;
    let client = broker.client().await;
    client.declare("expired").await;
    client
        .declare_with("by queue", dead_letter_to("expired", [("x-message-ttl", 500.into())]))
        .await;
    client.declare_with("by message", dead_letter_to("expired", [])).await;
    client.put("by queue", &["a"]).await;
    for millis in ["500", "3600000"] {
        let properties = BasicProperties::default().with_expiration(millis.into());
        client.publish_with("", "by message", millis, properties).await;
    }

    broker.crash_and_restart().await;

    let client = broker.client().await;
    let mut deaths =
        [client.get("expired").await, client.get("expired").await].map(|dead| latest_death(&dead));
    deaths.sort();
    assert_eq!(deaths, [["by message", "expired"], ["by queue", "expired"]]);
    assert_eq!(client.drain("by message").await, ["3600000"]);
}

#[tokio::test]
async fn delivery_count_survives_restarts_which_do_not_add_to_it() {
    let mut broker = Broker::start().await;
    let client = broker.client().await;
    client.declare("jobs").await;
    client.put("jobs", &["stubborn"]).await;
    for _ in 0..2 {
        client.requeue(&client.get("jobs").await).await;
    }
    client.close().await;

    for is_crash in [true, false, true] {
        let holder = broker.client().await;
        holder.get("jobs").await;
        if is_crash { broker.crash_and_restart().await } else { broker.stop_and_restart().await }
    }

    let job = broker.client().await.get("jobs").await;
    assert!(job.redelivered);
    assert_eq!(header(&job, "x-delivery-count"), Some(&AMQPValue::LongLongInt(2)));
}

#[tokio::test]
async fn clean_stop_flags_only_what_was_really_delivered() {
    let mut broker = Broker::start().await;
    let client = broker.client().await;
    client.declare("jobs").await;
    client.put("jobs", &["acked", "held", "waiting"]).await;
    client.ack(&client.get("jobs").await).await;
    client.prefetch(1).await;
    let mut jobs = client.consume("jobs").await;
    jobs.next().await;

    broker.stop_and_restart().await;

    let kept = broker.client().await.take_all("jobs").await;
    let flags = Vec::from_iter(kept.iter().map(|job| (text(job), job.redelivered)));
    assert_eq!(flags, [("held", true), ("waiting", false)]);
}

#[tokio::test]
async fn clean_stop_tells_clients_why_and_does_not_wait_for_their_answer() {
    let mut broker = Broker::start().await;
    let mut client = Raw::open(&broker).await;
    let _still_logging_in = Raw::socket(&broker).await;

    broker.stop().await;

    let (code, why) = client.expect_connection_close().await;
    assert_eq!(code, 320);
    assert!(why.starts_with("CONNECTION_FORCED - "), "{why}");
}
