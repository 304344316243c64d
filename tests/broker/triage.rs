//! An operator looks at messages, sends dead ones back, and drops the hopeless.

use std::cmp::Reverse;
use std::time::Instant;

use lapin::BasicProperties;
use serde_json::{Value, json};

use crate::support::{
    Broker, Client, HOUR, arguments, assert_waited, dead_letter_to, delayed_by, eventually,
    failures, header, headers, numbers, string, text,
};

/// These are parked in `jobs`, which allows no return.
async fn start_with_parked(bodies: &[&str]) -> (Broker, Client) {
    let broker = Broker::start().await;
    let client = broker.client().await;
    client.declare_with("jobs", arguments([("x-delivery-limit", 0.into())])).await;
    park(&client, bodies).await;
    (broker, client)
}

async fn park(client: &Client, bodies: &[&str]) {
    for body in bodies {
        client.put("jobs", &[body]).await;
        client.requeue(&client.expect("jobs", body).await).await;
    }
}

/// So many have died in `jobs`, and are ready in `dead`.
async fn start_with_dead(count: usize) -> (Broker, Client) {
    let broker = Broker::start().await;
    let client = broker.client().await;
    client.declare("dead").await;
    client.declare_with("jobs", dead_letter_to("dead", [])).await;
    let stillborn = BasicProperties::default().with_expiration("0".into());
    client.put_many("jobs", &numbers(count), stillborn).await;
    client.wait_until_ready("dead", count as u32).await;
    (broker, client)
}

#[tokio::test]
async fn parked_message_shows_what_it_is_and_why_it_died_even_after_a_crash() {
    let mut broker = Broker::start().await;
    let client = broker.client().await;
    client.declare_with("jobs", arguments([("x-delivery-limit", 1.into())])).await;
    client.bind("jobs", "amq.direct", "mail").await;
    let properties = headers([("tenant", string("acme"))]).with_message_id("m-1".into());
    client.publish_with("amq.direct", "mail", "welcome", properties).await;
    for error in ["timed out", "no such mailbox"] {
        let job = client.get("jobs").await;
        client.report(&job, "x-error", string(error)).await;
        client.requeue(&job).await;
    }
    client.close().await;

    broker.crash_and_restart().await;

    let parked = broker.queue("jobs").only("parked").await;
    let expected = json!({
        "payload": "welcome", "payload_encoding": "string", "exchange": "amq.direct",
        "routing_key": "mail", "failures": 2, "error": "no such mailbox",
        "reason": "delivery_limit", "source_queue": "jobs",
    });
    for (field, value) in expected.as_object().unwrap() {
        assert_eq!(&parked[field], value, "{field}");
    }
    assert_eq!(parked["properties"]["message_id"], "m-1");
    assert_eq!(parked["properties"]["headers"]["tenant"], "acme");
    assert!(parked["id"].is_string() && !parked["time"].is_null(), "{parked}");
}

#[tokio::test]
async fn dead_letter_shows_where_and_why_it_died() {
    let (broker, client) = start_with_dead(0).await;
    client.put("jobs", &["poison"]).await;
    let job = client.get("jobs").await;
    client.report(&job, "x-error", string("bad input")).await;
    client.reject(&job).await;
    client.wait_until_ready("dead", 1).await;

    let dead = broker.queue("dead").only("ready").await;

    let shown = ["source_queue", "reason", "error"].map(|field| &dead[field]);
    assert_eq!(shown, ["jobs", "rejected", "bad input"]);
}

#[tokio::test]
async fn body_that_is_not_text_is_shown_in_base64() {
    let (broker, client) = start_with_parked(&[]).await;
    let (exchange, options, properties) = Default::default();
    let publish =
        client.channel.basic_publish(exchange, "jobs".into(), options, &[0xff, 0, 1], properties);
    publish.await.unwrap().await.unwrap();

    let message = broker.queue("jobs").only("ready").await;

    assert_eq!([&message["payload_encoding"], &message["payload"]], ["base64", "/wAB"]);
}

#[tokio::test]
async fn browsing_shows_each_state_apart_and_changes_no_count_or_order() {
    let (broker, client) = start_with_parked(&["parked"]).await;
    let queue = broker.queue("jobs");
    client.put("jobs", &["held", "first", "second"]).await;
    client.get("jobs").await;
    client.put_with("jobs", "delayed", delayed_by(HOUR)).await;

    for _ in 0..2 {
        assert_eq!(queue.payloads("ready").await, ["first", "second"]);
        assert_eq!(queue.payloads("delayed").await, ["delayed"]);
        assert_eq!(queue.payloads("parked").await, ["parked"]);
    }

    let counts = queue.describe().await;
    let fields = ["messages", "messages_ready", "messages_delayed", "messages_parked"];
    assert_eq!(fields.map(|field| &counts[field]), [3, 2, 1, 1]);
    for body in ["first", "second"] {
        let job = client.expect("jobs", body).await;
        assert_eq!((job.redelivered, failures(&job)), (false, None));
    }
}

#[tokio::test]
async fn pages_show_every_message_once_though_the_last_one_seen_is_dropped_each_time() {
    let bodies = numbers(8);
    let (broker, client) =
        start_with_parked(&Vec::from_iter(bodies.iter().map(String::as_str))).await;
    client.put_many("jobs", &bodies, <_>::default()).await;
    client.put_many("jobs", &bodies, delayed_by(HOUR)).await;
    let queue = broker.queue("jobs");
    for state in ["ready", "delayed", "parked"] {
        let (mut pages, mut after) = (Vec::new(), String::new());

        while let page @ [.., last] = &queue.browse(&format!("{state}&limit=3{after}")).await[..] {
            pages.push(Vec::from_iter(
                page.iter().map(|it| it["payload"].as_str().unwrap().to_owned()),
            ));
            after = format!("&after={}", last["id"].as_str().unwrap());
            queue.drop_messages(json!({ "state": state, "ids": [last["id"]] })).await;
        }

        assert_eq!(pages, Vec::from_iter(bodies.chunks(3)), "{state}");
    }
}

#[tokio::test]
async fn redrive_gives_the_chosen_parked_message_a_fresh_start() {
    let (mut broker, client) = start_with_parked(&["hopeless"]).await;
    client.put("jobs", &["mended"]).await;
    let job = client.get("jobs").await;
    client.report(&job, "x-error", string("a bug")).await;
    client.requeue(&job).await;
    let chosen =
        json!({ "state": "parked", "ids": [broker.queue("jobs").id_of("parked", "mended").await] });

    let outcome = broker.queue("jobs").redrive(chosen.clone()).await;

    assert_eq!(outcome, json!({ "messages": 1, "pending": 0, "left": 0 }));
    assert_eq!(broker.queue("jobs").redrive(chosen).await["messages"], 0);
    broker.crash_and_restart().await;
    let client = broker.client().await;
    let job = client.expect("jobs", "mended").await;
    assert_eq!((failures(&job), header(&job, "x-last-error")), (None, None));
    client.assert_offers_nothing("jobs").await;
    assert_eq!(broker.queue("jobs").payloads("parked").await, ["hopeless"]);
}

#[tokio::test]
async fn redrive_sends_a_dead_letter_to_the_queue_it_died_in_only_with_its_history_and_a_full_limit()
 {
    let broker = Broker::start().await;
    let client = broker.client().await;
    client.declare("dead").await;
    for queue in ["mail", "audit"] {
        client.declare_with(queue, dead_letter_to("dead", [("x-delivery-limit", 1.into())])).await;
        client.bind(queue, "amq.topic", "user.*").await;
    }
    client.publish("amq.topic", "user.joined", "ada").await;
    client.drain("audit").await;
    for _ in 0..2 {
        let job = client.get("mail").await;
        client.report(&job, "x-error", string("a bug")).await;
        client.requeue(&job).await;
    }
    client.wait_until_ready("dead", 1).await;

    assert_eq!(broker.queue("dead").redrive(json!({ "state": "ready" })).await["messages"], 1);

    let job = client.expect("mail", "ada").await;
    assert_eq!((job.exchange.as_str(), job.routing_key.as_str()), ("amq.topic", "user.joined"));
    assert_eq!((failures(&job), header(&job, "x-last-error")), (None, None));
    assert!(header(&job, "x-death").is_some());
    client.requeue(&job).await;
    assert_eq!(failures(&client.get("mail").await), Some(1));
    for queue in ["audit", "dead"] {
        broker.queue(queue).assert_empty().await;
    }
}

#[tokio::test]
async fn redrive_sorts_a_shared_dead_letter_queue_and_leaves_what_has_nowhere_to_go() {
    let broker = Broker::start().await;
    let client = broker.client().await;
    client.declare("dead").await;
    let room_for_one = [("x-max-length", 1.into()), ("x-overflow", string("reject-publish"))];
    for queue in ["mail", "gone", "full", "audit"] {
        client.declare_with(queue, dead_letter_to("dead", room_for_one.clone())).await;
        client.put(queue, &[queue]).await;
        client.reject(&client.get(queue).await).await;
    }
    client.wait_until_ready("dead", 4).await;
    client.put("dead", &["never died"]).await;
    client.delete("gone").await;
    client.put("full", &["filler"]).await;

    let outcome = broker.queue("dead").redrive(json!({ "state": "ready" })).await;

    assert_eq!(outcome, json!({ "messages": 5, "pending": 0, "left": 3 }));
    assert_eq!(client.drain("dead").await, ["gone", "full", "never died"]);
    for (queue, body) in [("mail", "mail"), ("audit", "audit"), ("full", "filler")] {
        assert_eq!(client.drain(queue).await, [body]);
    }
}

#[tokio::test]
async fn redrive_at_a_rate_takes_its_time_and_only_what_was_there_when_it_began() {
    let (broker, client) = start_with_dead(30).await;
    let (dead, mut jobs) = (broker.queue("dead"), client.consume("jobs").await);
    let start = Instant::now();

    dead.redrive(json!({ "state": "ready", "rate": 20 })).await;

    for body in numbers(30) {
        let job = jobs.next().await;
        assert_eq!(text(&job), body);
        client.reject(&job).await;
    }
    assert_waited(start, 500);
    dead.wait_for("messages_redriving", 0).await;
    dead.wait_for("messages_ready", 30).await;
    broker.queue("jobs").assert_empty().await;
}

#[tokio::test]
async fn crash_in_the_middle_of_a_redrive_neither_loses_nor_doubles_a_message() {
    let (mut broker, client) = start_with_dead(150).await;
    let outcome = broker.queue("dead").redrive(json!({ "state": "ready", "rate": 100 })).await;
    assert_ne!(outcome["pending"], 0);
    eventually("a start", async || (client.ready("jobs").await > 0).then_some(())).await;

    broker.crash_and_restart().await;

    broker.queue("dead").wait_for("messages_redriving", 0).await;
    let client = broker.client().await;
    assert_eq!(client.drain("jobs").await, numbers(150));
    broker.queue("dead").assert_empty().await;
}

#[tokio::test]
async fn purge_during_a_redrive_leaves_each_message_either_moved_or_counted() {
    let (broker, client) = start_with_dead(40).await;
    let dead = broker.queue("dead");
    dead.redrive(json!({ "state": "ready", "rate": 100 })).await;

    let purged = client.purge("dead").await;

    dead.wait_for("messages_redriving", 0).await;
    dead.assert_empty().await;
    assert_eq!(client.drain("jobs").await, numbers(40 - purged as usize));
}

#[tokio::test]
async fn delete_of_a_dead_letter_queue_ends_its_redrive() {
    let (broker, client) = start_with_dead(400).await;
    broker.queue("dead").redrive(json!({ "state": "ready", "rate": 10 })).await;
    assert!(broker.queue("dead").count("messages_redriving").await > 0);

    client.delete("dead").await;
    client.declare("dead").await;

    broker.queue("dead").assert_empty().await;
    let deleted = broker.get("overview").await["dropped"]["deleted"].as_u64().unwrap();
    assert_eq!(client.drain("jobs").await, numbers(400 - deleted as usize));
}

#[tokio::test]
async fn delete_of_the_source_queue_during_a_redrive_leaves_the_rest_where_they_are() {
    let (broker, client) = start_with_dead(60).await;
    broker.queue("dead").redrive(json!({ "state": "ready", "rate": 40 })).await;

    client.delete("jobs").await;

    broker.queue("dead").wait_for("messages_redriving", 0).await;
    let moved = broker.get("overview").await["dropped"]["deleted"].as_u64().unwrap() as usize;
    assert_eq!(client.drain("dead").await, numbers(60)[moved..]);
}

#[tokio::test]
async fn redrive_of_thousands_keeps_their_order() {
    let (broker, client) = start_with_dead(3000).await;

    broker.queue("dead").redrive(json!({ "state": "ready" })).await;

    let mut jobs = client.consume("jobs").await;
    for body in numbers(3000) {
        assert_eq!(text(&jobs.next().await), body);
    }
    broker.queue("dead").assert_empty().await;
}

#[tokio::test]
async fn drop_deletes_the_chosen_or_all_of_one_state_for_good() {
    let (mut broker, client) = start_with_parked(&["a", "b", "c"]).await;
    client.put_many("jobs", &numbers(2), delayed_by(HOUR)).await;
    client.put("jobs", &["ready"]).await;
    let queue = broker.queue("jobs");
    let ids = [queue.id_of("parked", "b").await, queue.id_of("ready", "ready").await];

    assert_eq!(queue.drop_messages(json!({ "state": "parked", "ids": ids })).await, 1);
    assert_eq!(queue.drop_messages(json!({ "state": "parked", "ids": [] })).await, 0);
    assert_eq!(queue.drop_messages(json!({ "state": "delayed" })).await, 2);

    broker.crash_and_restart().await;
    let queue = broker.queue("jobs");
    assert_eq!(queue.payloads("parked").await, ["a", "c"]);
    assert_eq!(queue.count("messages_delayed").await, 0);
    assert_eq!(queue.payloads("ready").await, ["ready"]);
}

#[tokio::test]
async fn id_names_the_same_message_after_a_crash_and_no_later_one() {
    let (mut broker, _) = start_with_parked(&["old"]).await;
    let chosen =
        json!({ "state": "parked", "ids": [broker.queue("jobs").id_of("parked", "old").await] });
    broker.crash_and_restart().await;
    assert_eq!(broker.queue("jobs").drop_messages(chosen.clone()).await, 1);

    broker.stop_and_restart().await;
    park(&broker.client().await, &["new"]).await;

    assert_eq!(broker.queue("jobs").drop_messages(chosen).await, 0);
}

#[tokio::test]
async fn mistaken_request_is_refused_and_changes_nothing() {
    let (broker, _) = start_with_parked(&["parked"]).await;
    let queue = broker.queue("jobs");

    for query in ["state=lost", "state=ready&limit=many", "state=ready&after=%3F"] {
        queue.expect(400, "GET", &format!("messages?{query}"), "").await;
    }
    let mistakes = [
        ("redrive", r#"{"state": "delayed"}"#),
        ("redrive", r#"{"state": "parked", "rate": 0}"#),
        ("redrive", r#"{"state": "parked", "rate": -1}"#),
        ("drop", r#"{"state": "parked", "id": ["misspelt"]}"#),
        ("drop", r#"{"state": "parked", "ids": ["?"]}"#),
        ("drop", r#"{"state": "lost"}"#),
        ("drop", "{}"),
        ("drop", "{"),
    ];
    for (endpoint, json) in mistakes {
        queue.expect(400, "POST", endpoint, json).await;
    }

    assert_eq!(queue.payloads("parked").await, ["parked"]);
}

#[tokio::test]
async fn missing_queue_is_not_found() {
    let broker = Broker::start().await;
    let queue = broker.queue("missing");

    queue.expect(404, "GET", "messages?state=ready", "").await;
    for (method, endpoint) in
        [("POST", "redrive"), ("POST", "drop"), ("PUT", "pause"), ("PUT", "resume")]
    {
        queue.expect(404, method, endpoint, r#"{"state": "parked"}"#).await;
    }
}

/// Each is a body and its error.
async fn park_with_errors(client: &Client, jobs: &[(&str, &str)]) {
    for (body, error) in jobs {
        client.put("jobs", &[body]).await;
        let job = client.expect("jobs", body).await;
        client.report(&job, "x-error", string(error)).await;
        client.requeue(&job).await;
    }
}

/// Those of the one queue that has any, the largest first, once it has `all`.
async fn groups(broker: &Broker, all: usize, search: &str) -> Vec<Value> {
    eventually("sorting", async || {
        let queue = broker.get(&format!("dead-letters?search={search}")).await[0].take();
        let mut groups = queue["groups"].as_array()?.clone();
        groups.sort_by_key(|group| Reverse(group["messages"].as_u64()));
        (queue["messages"] == all && queue["unsorted"] == 0).then_some(groups)
    })
    .await
}

#[tokio::test]
async fn errors_that_differ_only_in_ids_share_a_group_which_is_redriven_alone() {
    let (broker, client) = start_with_parked(&[]).await;
    let jobs = [("a", "no order 17"), ("b", "HTTP 503"), ("c", "no order 4711"), ("d", "HTTP 404")];
    park_with_errors(&client, &jobs).await;

    let all = groups(&broker, 4, "").await;
    assert_eq!(Vec::from_iter(all.iter().map(|it| &it["messages"])), [2, 1, 1]);
    assert_eq!(
        [&all[0]["source"], &all[0]["reason"], &all[0]["error"]],
        ["jobs", "delivery_limit", "no order 17"]
    );
    broker.queue("jobs").redrive(json!({ "state": "parked", "group": all[0]["id"] })).await;

    assert_eq!(client.drain("jobs").await, ["a", "c"]);
}

#[tokio::test]
async fn group_of_a_search_has_only_what_was_found() {
    let (broker, client) = start_with_parked(&[]).await;
    park_with_errors(&client, &[("for ada", "bounced"), ("for bob", "bounced")]).await;

    let found = groups(&broker, 2, "bob").await;
    broker.queue("jobs").redrive(json!({ "state": "parked", "group": found[0]["id"] })).await;

    assert_eq!(client.drain("jobs").await, ["for bob"]);
}

#[tokio::test]
async fn jobs_that_never_died_are_in_no_group_and_a_queue_with_a_reader_has_none() {
    let (broker, client) = start_with_dead(2).await;
    client.put("dead", &["healthy"]).await;

    assert_eq!(Vec::from_iter(groups(&broker, 3, "").await.iter().map(|it| &it["messages"])), [2]);
    client.prefetch(1).await;
    let _reader = client.consume("dead").await;
    assert_eq!(broker.get("dead-letters").await, json!([]));
}

#[tokio::test]
async fn second_redrive_keeps_the_rate_and_a_weaker_user_cannot_join() {
    let (broker, _client) = start_with_dead(50).await;
    let reader = broker.api().add_user("reader", "management", ["", "", ".*"]).await;
    let dead = broker.queue("dead");
    dead.redrive(json!({ "state": "ready", "rate": 1 })).await;

    let none = json!({ "state": "ready", "ids": [] });
    reader.assert_refuses("POST", "queues/%2f/dead/redrive", none.clone(), &["under way"]).await;
    let outcome = dead.redrive(none).await;

    assert!(outcome["pending"].as_u64() > Some(0) && outcome["left"] == 0, "{outcome}");
}
