//! Every message that is dropped, other than by an ack, is counted.

use lapin::BasicProperties;
use serde_json::json;

use crate::support::{
    Broker, HOUR, arguments, dead_letter_to, delayed_by, headers, numbers, string,
};

#[tokio::test]
async fn queue_counts_its_drops_by_cause_and_the_broker_remembers_them_when_it_is_deleted() {
    let broker = Broker::start().await;
    let (client, queue) = (broker.client().await, broker.queue("jobs"));
    let options = [("x-max-length", 4.into()), ("x-message-deduplication", true.into())];
    client.declare_with("jobs", arguments(options)).await;

    client.put("jobs", &["acked", "rejected", "auto-acked", "auto-acked"]).await;
    client.ack(&client.get("jobs").await).await;
    client.reject(&client.get("jobs").await).await;
    client.drain("jobs").await;
    client
        .put_many("jobs", &numbers(3), BasicProperties::default().with_expiration("1".into()))
        .await;
    queue.wait_for("messages", 0).await;
    client.put_many("jobs", &numbers(9), <_>::default()).await;
    client.purge("jobs").await;
    client
        .put_many("jobs", &numbers(7), headers([("x-deduplication-header", string("key"))]))
        .await;

    let counts = json!({ "rejected": 1, "auto_ack": 2, "expired": 3, "purged": 4, "maxlen": 5, "duplicate": 6 });
    let of_queue = queue.describe().await;
    client.delete("jobs").await;
    let of_broker = broker.get("overview").await;
    for (cause, count) in counts.as_object().unwrap() {
        assert_eq!(
            [&of_queue["dropped"][cause], &of_broker["dropped"][cause]],
            [count; 2],
            "{cause}"
        );
    }
}

#[tokio::test]
async fn broker_counts_what_had_no_route_unless_it_was_returned() {
    let broker = Broker::start().await;
    let client = broker.client().await;

    client.put_many("nowhere", &numbers(2), <_>::default()).await;
    assert!(!client.routes("", "nowhere").await);

    assert_eq!(broker.get("overview").await["dropped"]["unroutable"], 2);
}

#[tokio::test]
async fn broker_counts_all_that_went_with_a_deleted_queue() {
    let broker = Broker::start().await;
    let client = broker.client().await;
    client.declare_with("jobs", arguments([("x-delivery-limit", 0.into())])).await;
    client.put("jobs", &["parked", "ready"]).await;
    client.requeue(&client.get("jobs").await).await;
    client.put_with("jobs", "delayed", delayed_by(HOUR)).await;

    client.delete("jobs").await;

    assert_eq!(broker.get("overview").await["dropped"]["deleted"], 3);
}

#[tokio::test]
async fn dead_letter_is_no_drop() {
    let broker = Broker::start().await;
    let client = broker.client().await;
    client.declare("dead").await;
    client.declare_with("jobs", dead_letter_to("dead", [])).await;
    client.put("jobs", &["poison"]).await;

    client.reject(&client.get("jobs").await).await;

    client.get("dead").await;
    assert_eq!(broker.queue("jobs").dropped("rejected").await, 0);
}
