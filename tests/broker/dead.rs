//! `warren dead`.

use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::support::{Broker, Client, Finished, arguments, dead_letter_to, eventually};

async fn dead(broker: &Broker, words: &str) -> Finished {
    broker.run(&Vec::from_iter(["dead"].into_iter().chain(words.split(' '))), "").await
}

async fn list(broker: &Broker, words: &str) -> Vec<Value> {
    let list = dead(broker, &format!("list --json {words}")).await;
    list.assert_succeeded();
    serde_json::from_str(&list.stdout).unwrap()
}

fn column<'a>(messages: &'a [Value], name: &str) -> Vec<&'a str> {
    messages.iter().map(|message| message[name].as_str().unwrap()).collect()
}

/// Queue `jobs` has these parked, in this order.
async fn broker_with_parked(bodies: &[&str]) -> (Broker, Client) {
    let broker = Broker::start().await;
    let client = broker.client().await;
    client.declare_with("jobs", arguments([("x-delivery-limit", 0.into())])).await;
    client.put("jobs", bodies).await;
    for _ in bodies {
        client.requeue(&client.get("jobs").await).await;
    }
    let all_parked =
        async || broker.get("queues/%2f/jobs").await["messages_parked"] == bodies.len();
    eventually("parking", async || all_parked().await.then_some(())).await;
    (broker, client)
}

/// Queue `graveyard` has one dead letter, from `jobs`.
async fn broker_with_dead_letter() -> (Broker, Client) {
    let broker = Broker::start().await;
    let client = broker.client().await;
    client.declare("graveyard").await;
    client.declare_with("jobs", dead_letter_to("graveyard", [])).await;
    client.put("jobs", &["rejected"]).await;
    client.reject(&client.get("jobs").await).await;
    client.wait_until_ready("graveyard", 1).await;
    (broker, client)
}

#[tokio::test]
async fn table_keeps_each_message_to_one_line_of_plain_text() {
    let (broker, _) = broker_with_parked(&["\x1b[2Jone\ntwo\u{202e}", &"long ".repeat(100)]).await;

    let table = dead(&broker, "list jobs").await.stdout;

    assert_eq!(table.lines().count(), 3, "{table}");
    assert!(table.contains(r"\u{1b}[2Jone\ntwo\u{202e}"), "{table}");
    assert!(table.ends_with(&format!(" {}…\n", "long ".repeat(8))), "{table}");
}

#[tokio::test]
async fn list_goes_through_every_page_of_a_queue_with_any_name() {
    let broker = Broker::start().await;
    let bodies = Vec::from_iter((0..2500).map(|number| number.to_string()));
    broker.run(&["publish", "a/b?c"], &bodies.join("\n")).await.assert_succeeded();

    assert_eq!(column(&list(&broker, "a/b?c --state ready").await, "payload"), bodies);
    assert_eq!(list(&broker, "a/b?c --state ready --limit 1001").await.len(), 1001);
    let table = dead(&broker, "list a/b?c --state ready").await;
    assert_eq!(table.stdout.lines().count(), 1 + 50);
    assert!(table.stderr.contains("50 of 2,500 ready messages"), "{table:?}");
}

#[tokio::test]
async fn ids_and_a_limit_choose_messages() {
    let (broker, client) = broker_with_parked(&["a", "b", "c", "d", "e"]).await;
    let messages = list(&broker, "jobs").await;
    let [_, b, c, _, e] = column(&messages, "id")[..] else { panic!("{messages:?}") };

    assert_eq!(column(&list(&broker, &format!("jobs --id {c}")).await, "payload"), ["c"]);
    let drop = dead(&broker, &format!("drop jobs --id {b} --id {e}")).await;
    assert_eq!(drop.stdout, "dropped 2 parked messages\n");
    dead(&broker, &format!("redrive jobs --id {c}")).await.assert_succeeded();
    dead(&broker, "redrive jobs --limit 1").await.assert_succeeded();

    assert_eq!(client.drain("jobs").await, ["c", "a"]);
    assert_eq!(column(&list(&broker, "jobs").await, "payload"), ["d"]);
    for verb in ["list", "redrive", "drop"] {
        let again = dead(&broker, &format!("{verb} jobs --id {b}")).await;
        assert!(
            again.code == Some(1) && again.stderr.contains("1 of 1 id matched no"),
            "{again:?}"
        );
    }
}

#[tokio::test]
async fn redrive_at_a_rate_returns_once_all_have_moved() {
    let (broker, client) = broker_with_parked(&["job"; 30]).await;
    let start = Instant::now();

    let redrive = dead(&broker, "redrive jobs --rate 10 --json").await;

    assert!(start.elapsed() > Duration::from_millis(1500));
    let report: Value = serde_json::from_str(&redrive.stdout).unwrap();
    assert_eq!(report, json!({ "messages": 30, "left": 0 }));
    assert_eq!(client.ready("jobs").await, 30);
}

#[tokio::test]
async fn ready_messages_are_taken_for_dead_only_if_they_are_dead_letters() {
    let (broker, client) = broker_with_dead_letter().await;

    assert_eq!(column(&list(&broker, "graveyard").await, "source_queue"), ["jobs"]);
    assert_eq!(dead(&broker, "drop graveyard --all").await.stdout, "dropped 0 parked messages\n");
    assert_eq!(dead(&broker, "redrive graveyard").await.stdout, "redrove 1 ready message\n");

    assert_eq!(dead(&broker, "list jobs").await.stdout, "no parked messages\n");
    assert_eq!(client.drain("jobs").await, ["rejected"]);
}

#[tokio::test]
async fn redrive_fails_and_keeps_a_message_whose_queue_is_gone() {
    let (broker, client) = broker_with_dead_letter().await;
    client.delete("jobs").await;

    let redrive = dead(&broker, "redrive graveyard").await;

    assert!(redrive.code == Some(1) && redrive.stderr.contains("left 1 message"), "{redrive:?}");
    assert_eq!(client.drain("graveyard").await, ["rejected"]);
}

#[tokio::test]
async fn slow_redrive_counts_all_that_it_leaves() {
    let broker = Broker::start().await;
    let client = broker.client().await;
    client.declare("plain").await;
    client.put("plain", &["a", "b", "c"]).await;

    let redrive = dead(&broker, "redrive plain --state ready --rate 10").await;

    assert!(redrive.code == Some(1) && redrive.stderr.contains("left 3 messages"), "{redrive:?}");
}

#[tokio::test]
async fn drop_of_everything_takes_all_and_only_the_state_named() {
    let (broker, _) = broker_with_parked(&["a", "b"]).await;
    broker.run(&["publish", "jobs", "later", "--delay", "1h"], "").await.assert_succeeded();

    let unasked = dead(&broker, "drop jobs").await;
    unasked.assert_failed_saying(&["--all", "2 parked messages"]);
    let drop = dead(&broker, "drop jobs --state delayed --all").await;

    assert_eq!(drop.stdout, "dropped 1 delayed message\n");
    assert_eq!(column(&list(&broker, "jobs").await, "payload"), ["a", "b"]);
}

#[tokio::test]
async fn missing_queue_is_named() {
    let (broker, _) = broker_with_parked(&[]).await;

    dead(&broker, "list jbos").await.assert_failed_saying(&["jbos", "Not Found"]);
    dead(&broker, "list jobs --vhost other").await.assert_failed_saying(&["other", "not found"]);
}
