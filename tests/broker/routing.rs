//! Which queues a message reaches.

use std::collections::{BTreeMap, BTreeSet};

use lapin::BasicProperties;
use lapin::types::AMQPValue;

use crate::support::{Broker, Client, arguments, header, string, text};

#[tokio::test]
async fn topic_star_is_exactly_one_word_and_hash_is_any_number() {
    let cases = [
        ("a.*.c.#", "a.b.c", true),
        ("a.*.c.#", "a.b.c.d.e", true),
        ("a.*.c.#", "a.c", false),
        ("a.*", "a.b.c", false),
        ("a.*", "a", false),
        ("a.#.b", "a.b", true),
        ("#.#", "a", true),
        ("#.*.#", "a", true),
        // The empty key has no words, but a word between dots may be empty.
        ("#", "", true),
        ("", "", true),
        ("*", "", false),
        ("a.*", "a.", true),
        ("*.*", ".", true),
        ("a.*.b", "a..b", true),
        ("a.b", "a..b", false),
        // Wildcards are whole words, and mean nothing in a key.
        ("a*", "ab", false),
        ("a.b", "a.*", false),
        ("a.b", "#", false),
    ];
    let broker = Broker::start().await;
    let client = broker.client().await;
    for (pattern, key, matches) in cases {
        client.declare("listener").await;
        client.bind("listener", "amq.topic", pattern).await;
        assert_eq!(client.routes("amq.topic", key).await, matches, "{pattern:?} and {key:?}");
        client.delete("listener").await;
    }
}

#[tokio::test]
async fn fan_out_past_a_full_queue_stores_in_the_others_and_nacks() {
    let broker = Broker::start().await;
    let client = broker.client().await;
    let room_for_one = [("x-max-length", 1.into()), ("x-overflow", string("reject-publish"))];
    client.declare_with("small", arguments(room_for_one)).await;
    client.declare("large").await;
    client.bind("small", "amq.fanout", "").await;
    client.bind("large", "amq.fanout", "").await;
    client.publish("amq.fanout", "", "first").await;

    let second = client.offer("amq.fanout", "", "second", BasicProperties::default()).await;

    assert!(second.unwrap().is_nack());
    assert_eq!(client.drain("small").await, ["first"]);
    assert_eq!(client.drain("large").await, ["first", "second"]);
}

#[tokio::test]
async fn bcc_routes_dead_letters_too_and_is_never_shown() {
    let broker = Broker::start().await;
    let client = broker.client().await;
    client
        .declare_with("jobs", arguments([("x-dead-letter-exchange", string("amq.direct"))]))
        .await;
    client.declare("audit").await;
    client.bind("audit", "amq.direct", "secret").await;
    let bcc = arguments([("BCC", AMQPValue::FieldArray(vec![string("secret")].into()))]);
    client.publish_with("", "jobs", "job", BasicProperties::default().with_headers(bcc)).await;

    let job = client.get("jobs").await;
    client.reject(&job).await;

    let dead = client.get("audit").await;
    assert_eq!((header(&job, "BCC"), header(&dead, "BCC")), (None, None));
    let deaths = header(&dead, "x-death").unwrap().as_array().unwrap().as_slice();
    let shown_keys = &deaths[0].as_field_table().unwrap().inner()["routing-keys"];
    assert_eq!(shown_keys.as_array().unwrap().as_slice(), [string("jobs")]);
}

const KEYS: usize = 120;

/// Publishes each key once, and returns which of the shards got it.
async fn spread_keys(client: &Client, shards: &[&'static str]) -> BTreeMap<String, &'static str> {
    for key in 0..KEYS {
        assert!(client.routes("shards", &format!("user-{key}")).await);
    }
    let mut homes = BTreeMap::new();
    for &shard in shards {
        for key in client.drain(shard).await {
            assert_eq!(homes.insert(key, shard), None, "a key reached two queues");
        }
    }
    assert_eq!(homes.len(), KEYS);
    homes
}

async fn add_shard(client: &Client, queue: &str, weight: &str) {
    client.declare(queue).await;
    client.bind(queue, "shards", weight).await;
}

#[tokio::test]
async fn consistent_hash_spreads_keys_by_weight_and_a_new_queue_moves_only_its_share() {
    let mut broker = Broker::start().await;
    let client = broker.client().await;
    client.declare_exchange("shards", "x-consistent-hash").await;
    add_shard(&client, "light", "1").await;
    add_shard(&client, "heavy", "4").await;
    let before = spread_keys(&client, &["light", "heavy"]).await;
    let light = before.values().filter(|home| **home == "light").count();
    assert!((KEYS / 10..KEYS / 3).contains(&light), "{light} of {KEYS}");

    add_shard(&client, "new", "2").await;
    broker.crash_and_restart().await;

    let after = spread_keys(&broker.client().await, &["light", "heavy", "new"]).await;
    let moved_to = after.iter().filter(|(key, home)| before[*key] != **home).map(|(_, home)| *home);
    assert_eq!(BTreeSet::from_iter(moved_to), BTreeSet::from(["new"]));
}

#[tokio::test]
async fn consistent_hash_may_go_by_a_header_instead_of_the_key() {
    let broker = Broker::start().await;
    let client = broker.client().await;
    let by_tenant = arguments([("hash-header", string("tenant"))]);
    client.declare_exchange_with("shards", "x-consistent-hash", true, by_tenant).await;
    add_shard(&client, "left", "1").await;
    add_shard(&client, "right", "1").await;

    for number in 0..60 {
        let tenant = format!("tenant-{}", number % 20);
        let headers = arguments([("tenant", string(&tenant))]);
        let properties = BasicProperties::default().with_headers(headers);
        client.publish_with("shards", &number.to_string(), &tenant, properties).await;
    }

    let (left, right) = (client.take_all("left").await, client.take_all("right").await);
    let [left, right] = [&left, &right].map(|jobs| BTreeSet::from_iter(jobs.iter().map(text)));
    assert!(!left.is_empty() && !right.is_empty() && left.is_disjoint(&right));
}
