//! `warren publish` and `warren bench`.

use crate::support::{Broker, arguments, string};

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
