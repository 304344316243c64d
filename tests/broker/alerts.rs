//! Alerts, their webhook, and advice.

use lapin::options::{BasicConsumeOptions, QueueDeclareOptions};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpListener;

use crate::support::{Broker, Client, Cluster, Raw, arguments, dead_letter_to, in_time, string};

/// Stands in for Slack.
struct Hook(TcpListener);

impl Hook {
    async fn new() -> (Self, String) {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}/hooks/token-4711", listener.local_addr().unwrap());
        (Self(listener), url)
    }

    async fn answer_next(&self, status: u16) -> Value {
        let mut stream = BufReader::new(in_time(self.0.accept()).await.unwrap().0);
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            assert_ne!(stream.read_line(&mut head).await.unwrap(), 0);
        }
        let mut body = vec![
            0;
            head.lines()
                .find_map(|line| line.strip_prefix("content-length: "))
                .unwrap()
                .parse()
                .unwrap()
        ];
        stream.read_exact(&mut body).await.unwrap();
        stream
            .write_all(format!("HTTP/1.1 {status} X\r\ncontent-length: 0\r\n\r\n").as_bytes())
            .await
            .unwrap();
        serde_json::from_slice(&body).unwrap()
    }

    async fn wait_for(&self, status: &str, kind: &str) -> Value {
        loop {
            let notice = self.answer_next(200).await;
            if notice["alerts"]
                .as_array()
                .unwrap()
                .iter()
                .any(|it| it["status"] == status && it["kind"] == kind)
            {
                return notice;
            }
        }
    }
}

async fn park(client: &Client, queue: &str) {
    client
        .declare_with(
            queue,
            arguments([("x-delivery-limit", 0.into()), ("x-owner", string("mail team"))]),
        )
        .await;
    client.put(queue, &["job"]).await;
    client.requeue(&client.get(queue).await).await;
}

#[tokio::test]
async fn parked_message_alerts_its_owner_until_it_is_dealt_with() {
    let mut broker = Broker::start().await;
    let client = broker.client().await;
    park(&client, "mail").await;
    client.close().await;

    broker.crash_and_restart().await;

    let alert = broker.api().wait_for("alerts", "dead-letters").await;
    assert_eq!([&alert["vhost"], &alert["queue"], &alert["owner"]], ["/", "mail", "mail team"]);
    broker.queue("mail").drop_messages(json!({ "state": "parked" })).await;
    assert_eq!(broker.get("alerts").await, json!([]));
}

#[tokio::test]
async fn dead_letter_queue_alerts_the_owner_of_its_source_and_a_retry_queue_nobody() {
    let broker = Broker::start().await;
    let client = broker.client().await;
    client.declare("dead").await;
    client
        .declare_with("pause", dead_letter_to("retried", [("x-message-ttl", 3_600_000.into())]))
        .await;
    for (queue, target) in [("retried", "pause"), ("mail", "dead")] {
        client
            .declare_with(queue, dead_letter_to(target, [("x-owner", string("mail team"))]))
            .await;
        client.put(queue, &["job"]).await;
        client.reject(&client.get(queue).await).await;
    }

    let [alert] = broker.api().list("alerts").await.try_into().unwrap();
    assert_eq!(
        [&alert["kind"], &alert["queue"], &alert["owner"]],
        ["dead-letters", "dead", "mail team"]
    );
    client.purge("dead").await;
    client.put("dead", &["no dead letter"]).await;
    assert_eq!(broker.get("alerts").await, json!([]));
}

#[tokio::test]
async fn message_is_failing_from_its_twenty_first_failure_until_it_is_acked() {
    let broker = Broker::start().await;
    let client = broker.client().await;
    client.declare_with("jobs", arguments([("x-delivery-limit", 99.into())])).await;
    client.put("jobs", &["job"]).await;
    for _ in 0..21 {
        assert_eq!(broker.get("alerts").await, json!([]));
        client.requeue(&client.get("jobs").await).await;
    }

    assert_eq!(broker.get("alerts").await[0]["kind"], "failing");
    client.ack(&client.get("jobs").await).await;
    assert_eq!(broker.get("alerts").await, json!([]));
}

#[tokio::test]
async fn message_that_waits_too_long_alerts_until_it_is_taken() {
    let broker = Broker::start().await;
    let client = broker.client().await;
    client.declare_with("patient", arguments([("x-max-wait", 3_600_000.into())])).await;
    client.declare("jobs").await;
    broker.api().set_policy("jobs", json!({ "max-wait": 30, "owner": "ops" })).await;
    assert_eq!(broker.get("alerts").await, json!([]));

    client.put("patient", &["job"]).await;
    client.put("jobs", &["job"]).await;

    assert_eq!(broker.api().wait_for("alerts", "max-wait").await["owner"], "ops");
    client.get("jobs").await;
    assert_eq!(broker.get("alerts").await, json!([]));
}

#[tokio::test]
async fn api_shows_why_publishers_wait() {
    for (flags, kind) in
        [(["--disk-watermark", "1000PB"], "disk"), (["--memory-watermark", "1KB"], "memory")]
    {
        let broker = Broker::start_with(&flags).await;
        let (api, mut publisher) = (broker.api(), Raw::open(&broker).await);
        assert!(
            api.wait_for("alerts", kind).await["message"].as_str().unwrap().contains("watermark")
        );
        publisher.write(&Raw::plain_publish("jobs", b"waits")).await;
        publisher.expect(warren_wire::MethodId::ConnectionBlocked).await;

        assert_eq!(api.get("connections").await[0]["blocked_by"], format!("low on {kind}"));
        let failed = api.expect(503, "GET", "health/checks/local-alarms", Value::Null).await;
        assert_eq!(failed["alarms"][0]["resource"], kind);
        let refused = api
            .expect(
                503,
                "POST",
                "exchanges/%2f/amq.fanout/publish",
                json!({ "routing_key": "", "payload": "" }),
            )
            .await;
        assert!(refused["reason"].as_str().unwrap().contains(kind));
    }
}

#[tokio::test]
async fn webhook_is_retried_told_of_the_end_and_given_names_as_text() {
    let (hook, url) = Hook::new().await;
    let broker = Broker::start_with(&["--alert-webhook", &url]).await;
    let client = broker.client().await;
    park(&client, "<!channel>").await;

    while !hook.answer_next(500).await.to_string().contains("dead-letters") {}
    let text = hook.wait_for("firing", "dead-letters").await["text"].to_string();
    assert!(text.contains("&lt;!channel&gt;") && text.contains("mail team"), "{text}");

    client.delete("<!channel>").await;
    hook.wait_for("resolved", "dead-letters").await;
    assert!(broker.log().contains("webhook has failed") && !broker.log().contains("token-4711"));
}

#[tokio::test]
async fn cluster_tells_of_a_lost_leader_and_of_its_return() {
    let (hook, url) = Hook::new().await;
    let mut cluster = Cluster::new().await;
    cluster.start_all(&["--alert-webhook", &url]).await;
    cluster.make_leader(0).await;

    cluster[0].kill().await;

    while !hook.wait_for("firing", "node-down").await["text"]
        .to_string()
        .contains("[firing] Node 'a' is down")
    {}
    assert_eq!(cluster[2].api().wait_for("alerts", "node-down").await["node"], "a");
    cluster[2].api().expect(503, "GET", "health/checks/node-is-quorum-critical", Value::Null).await;
    cluster.start_node(0).await;
    hook.wait_for("resolved", "node-down").await;
}

#[tokio::test]
async fn each_classic_mistake_gets_advice_that_names_its_client() {
    let broker = Broker::start().await;
    let client = broker.client().await;
    client.declare_with("jobs", arguments([("x-mesage-ttl", 1.into())])).await;
    client.declare("idle").await;
    let _greedy = client.consume("idle").await;
    let _careless =
        client.consume_with("idle", BasicConsumeOptions { no_ack: true, ..<_>::default() }).await;
    let mut unsure = Raw::open(&broker).await;
    unsure
        .write(&[Raw::plain_publish("jobs", b""), Raw::plain_publish("jbos", b"")].concat())
        .await;
    for _ in 0..31 {
        client.connection.create_channel().await.unwrap().close(200, "OK".into()).await.unwrap();
        broker.client().await.close().await;
    }

    for (kind, queue, words) in [
        ("unknown-argument", Some("jobs"), "x-message-ttl"),
        ("unlimited-prefetch", Some("idle"), "prefetch"),
        ("auto-ack", Some("idle"), "auto-ack"),
        ("no-confirms", Some("jobs"), "confirms"),
        ("unroutable", None, "jbos"),
        ("channel-churn", None, "channel"),
        ("connection-churn", None, "connections"),
    ] {
        let advice = broker.api().wait_for("advice", kind).await;
        assert_eq!(
            (advice["queue"].as_str(), &advice["user"]),
            (queue, &json!("guest")),
            "{advice}"
        );
        assert!(
            advice["message"].to_string().contains(words)
                && advice["client"].to_string().contains("127.0.0.1"),
            "{advice}"
        );
        assert!(!advice["fix"].as_str().unwrap().is_empty());
    }
}

#[tokio::test]
async fn healthy_programs_get_no_advice() {
    let broker = Broker::start().await;
    let client = broker.client().await;
    client
        .declare_with("jobs", arguments([("x-max-priority", 5.into()), ("team", string("mail"))]))
        .await;
    client
        .try_declare(
            "replies",
            QueueDeclareOptions { exclusive: true, ..<_>::default() },
            <_>::default(),
        )
        .await
        .unwrap();
    let _replies = client
        .consume_with("replies", BasicConsumeOptions { no_ack: true, ..<_>::default() })
        .await;
    client.prefetch(10).await;
    let mut jobs = client.consume("jobs").await;
    let pool =
        futures_util::future::join_all((0..50).map(|_| client.connection.create_channel())).await;
    let (bank, mut responder) =
        (Client::transactional(&broker.url()).await, Raw::open(&broker).await);

    bank.put("jobs", &["paid"]).await;
    bank.commit().await.unwrap();
    client.ack(&jobs.next().await).await;
    responder.write(&Raw::plain_publish("replies", b"done")).await;
    responder.select_confirms().await;
    assert!(!client.routes("amq.direct", "returned").await);
    for channel in pool {
        channel.unwrap().close(200, "OK".into()).await.unwrap();
    }

    assert_eq!(broker.get("advice").await, json!([]));
}

#[tokio::test]
async fn job_that_comes_back_from_a_pause_is_no_dead_letter_while_its_workers_are_away() {
    let broker = Broker::start().await;
    let client = broker.client().await;
    client.declare("jobs").await;
    client.declare_with("pause", dead_letter_to("jobs", [("x-message-ttl", 1.into())])).await;
    client.put("jobs", &["first"]).await;
    let mut jobs = client.consume("jobs").await;
    client.ack(&jobs.next().await).await;
    client.cancel(&jobs).await;

    client.put("pause", &["again"]).await;
    client.wait_until_ready("jobs", 1).await;

    assert_eq!(broker.get("alerts").await, json!([]));
}
