//! What the management API and the metrics say, beyond what RabbitMQ's tools check.

use serde_json::{Value, json};

use crate::support::{
    Api, Broker, Cluster, HOUR, arguments, dead_letter_to, delayed_by, eventually, numbers,
};

#[tokio::test]
async fn counts_are_current_and_have_a_history() {
    let broker = Broker::start().await;
    let client = broker.client().await;
    client.declare("jobs").await;
    client.put("jobs", &["acked", "held", "ready"]).await;
    client.ack(&client.get("jobs").await).await;
    client.requeue(&client.get("jobs").await).await;
    client.get("jobs").await;

    for (path, depth) in
        [("queues/%2f/jobs", ""), ("vhosts/%2f", ""), ("overview", "/queue_totals")]
    {
        let object = broker.get(&format!("{path}?msg_rates_age=60")).await;
        let (stats, depth) = (&object["message_stats"], object.pointer(depth).unwrap());
        assert_eq!(
            ["publish", "deliver_get", "get", "redeliver", "ack"].map(|name| &stats[name]),
            [3, 3, 3, 1, 1],
            "{path}"
        );
        assert_eq!([&depth["messages_ready"], &depth["messages_unacknowledged"]], [1, 1], "{path}");
        assert!(stats["publish_details"]["rate"].as_f64().unwrap() > 0.0, "{path}");
        let samples = stats["publish_details"]["samples"].as_array().unwrap();
        assert_eq!((samples.len(), &samples[12]["sample"]), (13, &json!(0)), "{path}");
    }
}

#[tokio::test]
async fn looking_at_messages_uses_up_no_attempt() {
    let broker = Broker::start().await;
    let client = broker.client().await;
    client.declare_with("jobs", arguments([("x-delivery-limit", 0.into())])).await;
    client.put("jobs", &["é1", "é2"]).await;

    for ackmode in ["ack_requeue_true", "reject_requeue_true"] {
        let wanted = json!({ "count": "9", "ackmode": ackmode, "truncate": 1 }).to_string();
        let seen = broker.queue("jobs").expect(200, "POST", "get", &wanted).await;
        assert_eq!(
            json!([seen[0]["message_count"], seen[1]["payload"], seen[1]["payload_bytes"]]),
            json!([1, "", 3])
        );
    }

    assert!(!client.expect("jobs", "é1").await.redelivered);
}

#[tokio::test]
async fn queues_sort_by_any_field_and_page_without_gaps() {
    let broker = Broker::start().await;
    let (api, client) = (broker.api(), broker.client().await);
    let queues =
        numbers(1_200).into_iter().map(|name| json!({ "name": name, "durable": name != "00700" }));
    api.expect(204, "POST", "definitions", json!({ "queues": Value::from_iter(queues) })).await;
    client.put("00900", &["a", "b"]).await;
    client.put("00007", &["a"]).await;
    let names = async |query: &str| {
        let page = api.get(&format!("queues?columns=name&{query}")).await;
        Vec::from_iter(
            page["items"]
                .as_array()
                .unwrap()
                .iter()
                .map(|it| it["name"].as_str().unwrap().to_owned()),
        )
    };

    let pages = [
        names("page=1&page_size=500").await,
        names("page=2&page_size=500").await,
        names("page=3&page_size=500").await,
    ];
    assert_eq!(pages.concat(), numbers(1_200));
    for field in ["messages", "message_bytes", "message_stats.publish_details.rate"] {
        assert_eq!(
            names(&format!("page=1&page_size=2&sort={field}&sort_reverse=true")).await,
            ["00900", "00007"],
            "{field}"
        );
    }
    assert_eq!(names("page=1&page_size=1&sort=durable").await, ["00700"]);
    assert_eq!(names("page=1&name=119[^0-8]&use_regex=true").await, ["01199"]);
    assert!(names("page=1&name=119.").await.is_empty());
    assert_eq!(api.list("queues").await.len(), 1_200);
}

#[tokio::test]
async fn bad_request_is_refused_with_its_cause() {
    let broker = Broker::start_with(&["--max-message-size", "1KiB"]).await;
    let (api, publish) = (broker.api(), "exchanges/%2f/amq.fanout/publish");
    let deep = (0..70).fold(json!(1), |inner, _| json!([inner]));
    let long = "x".repeat(256);
    let cases: [(_, &str, _, &[&str]); 10] = [
        ("PUT", "queues/%2f/q", json!({ "arguments": { "deep": deep } }), &["arguments", "nest"]),
        ("PUT", "queues/%2f/q", json!({ "arguments": { &long: 1 } }), &["255"]),
        ("PUT", &format!("queues/%2f/{long}"), json!({}), &["255"]),
        ("DELETE", "queues/%2f/q?if_empty=true", Value::Null, &["if_empty"]),
        ("GET", "queues?page=0", Value::Null, &["page"]),
        ("GET", "queues?name=(&use_regex=true", Value::Null, &["regular expression"]),
        ("POST", publish, json!({ "routing_key": long, "payload": "" }), &["routing_key", "255"]),
        ("POST", publish, json!({ "routing_key": "", "payload": "x".repeat(1025) }), &["1024"]),
        (
            "POST",
            publish,
            json!({ "routing_key": "", "payload": "!", "payload_encoding": "base64" }),
            &["base64"],
        ),
        (
            "POST",
            publish,
            json!({ "routing_key": "", "payload": "", "properties": { "priorty": 1 } }),
            &["priorty"],
        ),
    ];
    for (method, path, body, words) in cases {
        api.assert_refuses(method, path, body, words).await;
    }
    api.expect(404, "DELETE", "queues//q/contents", Value::Null).await;
    assert_eq!(api.try_send("PUT", "queues/%2f/q", &vec![b' '; 3 << 20]).await.unwrap().0, 413);
}

fn value(metrics: &str, series: &str) -> Option<f64> {
    metrics.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' ')?.parse().ok())
}

#[tokio::test]
async fn metrics_tell_what_each_queue_holds_and_has_done() {
    const QUEUE: &str = "a \"quoted\" \\ name";
    let broker = Broker::start_with(&["--metrics-listen", "127.0.0.1:0"]).await;
    let client = broker.client().await;
    client.declare_with(QUEUE, dead_letter_to("nowhere", [])).await;
    client.put(QUEUE, &["acked", "rejected", "taken", &"x".repeat(101)]).await;
    client.put_with(QUEUE, "delayed", delayed_by(HOUR)).await;
    let held = client.get(QUEUE).await;
    client.let_pass(30).await;
    client.ack(&held).await;
    client.reject(&client.get(QUEUE).await).await;
    client.get(QUEUE).await;
    client.purge(QUEUE).await;
    client.put(QUEUE, &["ready"]).await;

    let metrics = Api::at(broker.address("metrics")).text("/metrics/per-object").await;

    for (name, more, expected) in [
        ("messages", r#",state="ready""#, 1),
        ("messages", r#",state="unacked""#, 1),
        ("messages", r#",state="parked""#, 1),
        ("published_total", "", 6),
        ("delivered_total", "", 3),
        ("acked_total", "", 1),
        ("dead_lettered_total", "", 1),
        ("dropped_total", r#",cause="purged""#, 2),
        ("wait_seconds_count", "", 3),
        ("processing_seconds_count", "", 2),
    ] {
        let series =
            format!(r#"warren_queue_{name}{{vhost="/",queue="a \"quoted\" \\ name"{more}}}"#);
        assert_eq!(value(&metrics, &series), Some(expected.into()), "{series} in {metrics}");
    }
    assert!(
        value(
            &metrics,
            r#"warren_queue_processing_seconds_sum{vhost="/",queue="a \"quoted\" \\ name"}"#
        ) >= Some(0.03)
    );
    assert_eq!(
        ["100", "1000"].map(|most| value(
            &metrics,
            &format!("rabbitmq_message_size_bytes_bucket{{le=\"{most}\"}}")
        )),
        [Some(6.0), Some(7.0)]
    );
    assert!(value(&metrics, "warren_log_sync_seconds_count") > Some(0.0));
    Api::at(broker.address("metrics")).expect(404, "GET", "overview", Value::Null).await;
}

#[tokio::test]
async fn utilisation_falls_while_messages_wait_for_a_busy_consumer() {
    let broker = Broker::start().await;
    let client = broker.client().await;
    client.declare("jobs").await;
    client.prefetch(1).await;
    let _jobs = client.consume("jobs").await;
    let utilisation =
        async || broker.queue("jobs").describe().await["consumer_utilisation"].as_f64().unwrap();
    client.put("jobs", &["held"]).await;
    assert_eq!(utilisation().await, 1.0);

    client.put("jobs", &["waiting"]).await;

    eventually("a lower utilisation", async || (utilisation().await < 0.99).then_some(())).await;
}

#[tokio::test]
async fn cluster_adds_up_and_keeps_clients_and_their_rights_through_a_failover() {
    let mut cluster = Cluster::start().await;
    let api = cluster[2].api();
    api.add_user("ada", "", ["^jobs$", ".*", ".*"]).await;
    let ada = crate::support::Client::connect(
        &cluster[2].url_for(&format!("ada:{}", crate::support::PASSWORD), "%2f"),
    )
    .await
    .unwrap();
    ada.declare("jobs").await;
    ada.put("jobs", &["a", "b"]).await;
    for (name, expected) in [
        ("queue_messages_ready", [2, 0, 0]),
        ("connections", [0, 0, 1]),
        ("global_messages_received_total", [0, 0, 2]),
    ] {
        for (node, expected) in expected.into_iter().enumerate() {
            assert_eq!(
                value(&cluster[node].api().text("/metrics").await, &format!("rabbitmq_{name}")),
                Some(expected.into()),
                "{name} of {node}"
            );
        }
    }

    cluster[0].kill().await;

    ada.put("jobs", &["c"]).await;
    assert!(ada.try_declare("other", <_>::default(), <_>::default()).await.is_err());
    let mut jobs = ada.consume("jobs").await;
    let channel = cluster[1]
        .api()
        .list("channels")
        .await
        .into_iter()
        .find(|it| it["consumer_count"] == 1)
        .unwrap();
    assert_eq!(
        json!([channel["user"], channel["node"], channel["confirm"]]),
        json!(["ada", "c", true])
    );
    cluster[1].api().delete("users/ada").await;
    while jobs.try_next().await.is_some() {}
    assert_eq!(api.get("connections").await, json!([]));
}
