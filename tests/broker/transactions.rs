//! A transaction happens entirely or not at all.

use crate::support::{
    Broker, Client, Consumer, arguments, eventually, in_time, refusal, string, text,
};

#[tokio::test]
async fn committed_transaction_survives_a_crash_and_an_open_one_leaves_no_trace() {
    let mut broker = Broker::start().await;
    let client = broker.client().await;
    client.declare("orders").await;
    client.declare("invoices").await;
    client.put("orders", &["first", "second"]).await;
    let worker = Client::transactional(&broker.url()).await;
    worker.ack(&worker.get("orders").await).await;
    worker.put("invoices", &["for first"]).await;
    worker.commit().await.unwrap();
    worker.put("invoices", &["for second"]).await;
    worker.ack(&worker.get("orders").await).await;

    broker.crash_and_restart().await;

    let client = broker.client().await;
    assert_eq!(client.drain("orders").await, ["second"]);
    assert_eq!(client.drain("invoices").await, ["for first"]);
}

#[tokio::test]
async fn full_target_queue_undoes_the_whole_transaction() {
    let broker = Broker::start().await;
    let client = broker.client().await;
    client.declare("orders").await;
    client.declare("invoices").await;
    let room_for_one = [("x-max-length", 1.into()), ("x-overflow", string("reject-publish"))];
    client.declare_with("parcels", arguments(room_for_one)).await;
    client.put("orders", &["order"]).await;
    let worker = Client::transactional(&broker.url()).await;
    worker.ack(&worker.get("orders").await).await;
    worker.put("invoices", &["invoice"]).await;
    worker.put("parcels", &["fits", "does not"]).await;

    let (code, why) = refusal(&worker.commit().await.unwrap_err());

    assert_eq!(code, 406);
    assert!(why.contains("'parcels'"), "{why}");
    assert_eq!((client.ready("invoices").await, client.ready("parcels").await), (0, 0));
    assert_eq!(text(&client.get("orders").await), "order");
}

/// Moves each message to both outputs in a transaction, until the connection is lost.
async fn copy_to_both(worker: &Client, mut input: Consumer) -> lapin::Result<()> {
    while let Some(job) = input.try_next().await {
        worker.offer("", "left", text(&job), <_>::default()).await?;
        in_time(worker.channel.basic_ack(job.delivery_tag, <_>::default())).await?;
        worker.offer("", "right", text(&job), <_>::default()).await?;
        worker.commit().await?;
    }
    Ok(())
}

#[tokio::test]
async fn crashes_among_transactions_neither_lose_nor_double_a_message() {
    let mut broker = Broker::start().await;
    let client = broker.client().await;
    for queue in ["input", "left", "right"] {
        client.declare(queue).await;
    }
    let jobs = Vec::from_iter((0..200).map(|number: u32| number.to_string()));
    for job in &jobs {
        client.put("input", &[job]).await;
    }

    for goal in [20, 50, 80, 110] {
        let (watcher, worker) = (broker.client().await, Client::transactional(&broker.url()).await);
        let input = worker.consume("input").await;
        let crash = async {
            eventually("progress", async || (watcher.ready("left").await >= goal).then_some(()))
                .await;
            broker.crash_and_restart().await;
        };
        let (_lost, ()) = tokio::join!(copy_to_both(&worker, input), crash);
    }

    let client = broker.client().await;
    let (left, right) = (client.drain("left").await, client.drain("right").await);
    assert_eq!(left, right);
    assert_eq!([left, client.drain("input").await].concat(), jobs);
}
