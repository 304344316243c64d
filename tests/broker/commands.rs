//! `warren publish` and `warren bench`.

use std::time::{Duration, Instant};

use lapin::types::AMQPValue;

use crate::support::{Broker, arguments, header, string};

#[tokio::test]
async fn publish_makes_a_queue_whose_message_survives_a_crash() {
    let mut broker = Broker::start().await;

    let publish = broker.run(&["publish", "emails", "welcome"], "").await;

    publish.assert_succeeded();
    assert_eq!(publish.stdout + &publish.stderr, "");
    broker.crash_and_restart().await;
    assert_eq!(broker.client().await.drain("emails").await, ["welcome"]);
}

#[tokio::test]
async fn publish_sends_each_line_to_an_existing_queue_as_it_is() {
    let broker = Broker::start().await;
    let client = broker.client().await;
    client.declare_with("emails", arguments([("x-queue-type", string("quorum"))])).await;

    broker.run(&["publish", "emails"], "\u{feff}one\r\n\ntwo\nthree").await.assert_succeeded();

    assert_eq!(client.drain("emails").await, ["one", "two", "three"]);
}

#[tokio::test]
async fn publish_names_the_line_that_a_full_queue_refused() {
    let broker = Broker::start().await;
    let limit = [("x-max-length", 2.into()), ("x-overflow", string("reject-publish"))];
    broker.client().await.declare_with("emails", arguments(limit)).await;

    let publish = broker.run(&["publish", "emails"], "one\ntwo\nthree\n").await;

    publish.assert_failed_saying(&["line 3", "emails"]);
}

#[tokio::test]
async fn publish_with_a_wrong_password_fails_without_showing_it() {
    let broker = Broker::start().await;
    let url = broker.url_for("guest:hunter2", "%2f");

    let publish = broker.run(&["publish", "--url", &url, "emails", "welcome"], "").await;

    publish.assert_failed_saying(&["ACCESS_REFUSED"]);
    assert!(!publish.stderr.contains("hunter2"));
}

#[tokio::test]
async fn publish_sets_typed_headers_and_a_delay() {
    let broker = Broker::start().await;
    let flags = ["--delay", "300ms", "--header", "tenant=a=b", "--header", "size=7"];
    let start = Instant::now();

    broker.run(&[&["publish", "emails", "hi"], &flags[..]].concat(), "").await.assert_succeeded();

    let delivery = broker.client().await.get("emails").await;
    assert!(start.elapsed() >= Duration::from_millis(300));
    assert_eq!(header(&delivery, "tenant"), Some(&string("a=b")));
    assert_eq!(header(&delivery, "size"), Some(&AMQPValue::LongLongInt(7)));
}

#[tokio::test]
async fn publish_names_a_queue_argument_that_the_broker_refuses() {
    let broker = Broker::start().await;

    let words = ["publish", "emails", "hi", "--queue-argument", "x-delivery-limit=many"];
    broker.run(&words, "").await.assert_failed_saying(&["cannot declare", "x-delivery-limit"]);
}

/// The benchmark itself checks that each message is confirmed, and arrives once and intact.
#[tokio::test]
async fn bench_reports_on_its_workloads_with_or_without_connection_threads() {
    let workloads = ["transient", "durable", "web", "prefetch-1", "fanout", "priority"];
    for threads in ["0", "2"] {
        let broker = Broker::start_with(&["--connection-threads", threads]).await;
        let words = [&["bench", "--json", "--count", "640"], &workloads[..]].concat();

        let bench = broker.run(&words, "").await;

        bench.assert_succeeded();
        assert_eq!(bench.stdout.lines().count(), workloads.len());
        for line in bench.stdout.lines() {
            let report: serde_json::Value = serde_json::from_str(line).unwrap();
            assert!(report["messages"].as_u64() >= Some(640), "{report}");
            assert!(report["messages_per_second"].is_number(), "{report}");
            assert!(report["latency_us"]["p99"].is_number(), "{report}");
        }
    }
}

#[tokio::test]
async fn bench_runs_each_feature_on_every_message() {
    let broker = Broker::start().await;
    let words = ["bench", "--json", "--count", "640", "delay", "retry", "deduplication", "groups"];

    let bench = broker.run(&words, "").await;

    bench.assert_succeeded();
    let reports = bench.stdout.lines().map(|line| serde_json::from_str(line).unwrap());
    let counts = reports.map(|report: serde_json::Value| report["messages"].as_u64());
    assert_eq!(Vec::from_iter(counts), [Some(640); 4]);
}

#[tokio::test]
async fn bench_fills_a_queue_and_keeps_it() {
    let broker = Broker::start().await;
    let fill = async |shape: &str| {
        let words = format!("bench --consumers 0 --keep --producers 2 --count 6 {shape}");
        let bench = broker.run(&Vec::from_iter(words.split(' ')), "").await;
        bench.assert_succeeded();
        bench.stderr.trim().strip_prefix("warren: kept queue ").unwrap().to_owned()
    };

    let queue = fill("delay --delay 1h --delay-spread 1h").await;
    assert_eq!(broker.get(&format!("queues/%2f/{queue}")).await["messages_delayed"], 6);

    let queue = fill("deduplication --groups 3").await;
    let messages = broker.client().await.take_all(&queue).await;
    let distinct = |name| {
        let values = messages.iter().map(|message| format!("{:?}", header(message, name).unwrap()));
        std::collections::BTreeSet::from_iter(values).len()
    };
    assert_eq!([distinct("x-deduplication-header"), distinct("group")], [6, 3]);
}
