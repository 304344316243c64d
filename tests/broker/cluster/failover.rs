//! What clients see when a node dies or is cut off. Node 0 leads at the start of each test.

use lapin::options::{BasicConsumeOptions, QueueDeclareOptions};
use lapin::types::{AMQPValue, FieldTable};
use lapin::{BasicProperties, Confirmation};
use rustix::process::Signal;

use super::load::Load;
use crate::support::{
    Client, Cluster, SPARE, arguments, eventually, header, in_time, refusal, text,
};

async fn declare_exclusive(client: &Client, queue: &str) -> lapin::Result<()> {
    client
        .try_declare(queue, QueueDeclareOptions::exclusive(), FieldTable::default())
        .await
        .map(drop)
}

#[tokio::test]
async fn worker_on_a_survivor_keeps_its_tags_and_its_prefetch() {
    let mut cluster = Cluster::start().await;
    let (worker, rival) = (cluster[1].client().await, cluster[2].client().await);
    worker.declare("jobs").await;
    worker.put("jobs", &["one", "two", "three", "four"]).await;
    worker.prefetch(2).await;
    let mut jobs = worker.consume("jobs").await;
    let (one, two) = (jobs.next().await, jobs.next().await);

    cluster[0].kill().await;

    assert_eq!(text(&rival.get("jobs").await), "three");
    worker.ack(&one).await;
    let four = jobs.next().await;
    assert_eq!((text(&four), four.delivery_tag), ("four", 3));
    worker.requeue(&two).await;
    assert_eq!(text(&jobs.next().await), "two");
    assert_eq!(cluster[1].get("queues/%2f/jobs").await["messages"], 3);
}

#[tokio::test]
async fn dead_nodes_clients_lose_their_leases_with_no_failure_counted_and_their_exclusive_queues() {
    for victim in [0, 1] {
        let mut cluster = Cluster::start().await;
        let (doomed, survivor) = (cluster[victim].client().await, cluster[2].client().await);
        survivor
            .declare_with("jobs", arguments([("x-delivery-limit", AMQPValue::LongInt(0))]))
            .await;
        survivor.put("jobs", &["job"]).await;
        declare_exclusive(&doomed, "private").await.unwrap();
        doomed.get("jobs").await;

        cluster[victim].kill().await;

        let again = survivor.get("jobs").await;
        assert_eq!((again.redelivered, header(&again, "x-delivery-count")), (true, None));
        assert!(!survivor.has_queue("private").await);
    }
}

#[tokio::test]
async fn failure_counts_survive_a_failover() {
    let mut cluster = Cluster::start().await;
    let client = cluster[1].client().await;
    client.declare("jobs").await;
    client.put("jobs", &["poison"]).await;
    for _ in 0..2 {
        client.requeue(&client.get("jobs").await).await;
    }

    cluster[0].kill().await;

    let again = client.get("jobs").await;
    assert!(again.redelivered);
    assert_eq!(header(&again, "x-delivery-count"), Some(&AMQPValue::LongLongInt(2)));
}

#[tokio::test]
async fn exclusive_queues_and_direct_replies_work_across_nodes_and_outlast_the_leader() {
    let mut cluster = Cluster::start().await;
    let (caller, service) = (cluster[1].client().await, cluster[2].client().await);
    declare_exclusive(&caller, "private").await.unwrap();
    service.put("private", &["kept"]).await;
    service.declare("requests").await;
    let no_ack = BasicConsumeOptions { no_ack: true, ..<_>::default() };
    let mut replies = caller.consume_with("amq.rabbitmq.reply-to", no_ack).await;
    let reply_to = BasicProperties::default().with_reply_to("amq.rabbitmq.reply-to".into());
    caller.publish_with("", "requests", "ping", reply_to).await;

    cluster[0].kill().await;

    let request = service.get("requests").await;
    service.publish("", request.properties.reply_to().as_ref().unwrap().as_str(), "pong").await;
    assert_eq!(text(&replies.next().await), "pong");
    assert_eq!(caller.drain("private").await, ["kept"]);
    assert_eq!(refusal(&declare_exclusive(&service, "private").await.unwrap_err()).0, 405);
}

/// The leader commits them through node 2, and its answers never reach node 1.
#[tokio::test]
async fn answers_that_were_lost_with_the_leader_come_from_the_next_and_nothing_is_done_twice() {
    let mut cluster = Cluster::start().await;
    let (client, witness) = (cluster[1].client().await, cluster[2].client().await);
    let full = [
        ("x-max-length", AMQPValue::LongInt(1)),
        ("x-overflow", crate::support::string("reject-publish")),
    ];
    client.declare_with("small", arguments(full)).await;
    client.declare("purged").await;
    client.put("purged", &["old", "old"]).await;
    cluster.network.mute(0, 1);

    let offer = |key| client.offer("", key, "body", BasicProperties::default());
    let ((stored, refused, returned, purged), ()) = tokio::join!(
        async {
            tokio::join!(offer("small"), offer("small"), offer("nowhere"), client.purge("purged"))
        },
        async {
            witness.wait_until_ready("purged", 0).await;
            witness.put("purged", &["new"]).await;
            cluster[0].kill().await;
        }
    );

    assert!(matches!(stored.unwrap(), Confirmation::Ack(None)));
    assert!(refused.unwrap().is_nack());
    assert!(returned.unwrap().take_message().is_some());
    assert_eq!(purged, 2);
    assert_eq!(witness.drain("small").await, ["body"]);
    assert_eq!(witness.drain("purged").await, ["new"]);
}

#[tokio::test]
async fn single_active_consumer_stays_the_active_one() {
    let mut cluster = Cluster::start().await;
    let (active, standby) = (cluster[2].client().await, cluster[1].client().await);
    active
        .declare_with("jobs", arguments([("x-single-active-consumer", AMQPValue::Boolean(true))]))
        .await;
    let (mut jobs, _waiting) = (active.consume("jobs").await, standby.consume("jobs").await);
    standby.put("jobs", &["before"]).await;
    assert_eq!(text(&jobs.next().await), "before");

    cluster[0].kill().await;
    standby.put("jobs", &["after"]).await;

    assert_eq!(text(&jobs.next().await), "after");
}

#[tokio::test]
async fn leader_that_is_cut_off_confirms_nothing_is_not_ready_and_closes_its_clients() {
    let cluster = Cluster::start().await;
    let (stranded, survivor) = (cluster[0].client().await, cluster[1].client().await);
    survivor.declare("jobs").await;
    survivor.put("jobs", &["held", "waiting"]).await;
    stranded.prefetch(1).await;
    let mut jobs = stranded.consume("jobs").await;
    jobs.next().await;

    cluster.network.isolate(0);

    let error = stranded.offer("", "jobs", "unsafe", <_>::default()).await.unwrap_err();
    assert_eq!(refusal(&error).0, 320);
    assert!(jobs.try_next().await.is_none());
    assert!(!cluster[0].is_ready().await);
    let status = cluster[0].run(&["cluster", "status"], "").await;
    assert!(status.stdout.contains("node a can reach no leader"), "{status:?}");
    let held = survivor.get("jobs").await;
    assert_eq!((text(&held), held.redelivered), ("held", true));

    cluster.network.heal();
    cluster.wait_until_whole().await;
    let queue = cluster[0].get("queues/%2f/jobs").await;
    assert_eq!(
        (&queue["messages_unacknowledged"], &queue["messages_ready"]),
        (&1.into(), &1.into())
    );
    cluster.assert_replicas_equal().await;
}

#[tokio::test]
async fn late_ack_from_a_frozen_node_settles_nobody_elses_message() {
    let cluster = Cluster::start().await;
    let (frozen, survivor) = (cluster[1].client().await, cluster[2].client().await);
    survivor.declare("jobs").await;
    survivor.put("jobs", &["job"]).await;
    let first = frozen.get("jobs").await;
    cluster[1].signal(Signal::STOP);
    in_time(first.ack(<_>::default())).await.unwrap();

    let second = survivor.get("jobs").await;
    cluster[1].signal(Signal::CONT);

    eventually("a close", async || (!frozen.connection.status().connected()).then_some(())).await;
    survivor.requeue(&second).await;
    assert_eq!(survivor.drain("jobs").await, ["job"]);
}

#[tokio::test]
async fn transfer_flags_no_message_that_was_never_delivered() {
    let cluster = Cluster::start().await;
    let client = cluster[2].client().await;
    client.declare("jobs").await;
    client.put("jobs", &["one", "two"]).await;
    client.ack(&client.get("jobs").await).await;

    cluster[2].run(&["cluster", "transfer", "b"], "").await.assert_succeeded();

    assert!(!client.get("jobs").await.redelivered);
    assert_eq!(cluster[2].get("queues").await[0]["leader"], "b");
}

#[tokio::test(flavor = "multi_thread")]
async fn rolling_restart_is_invisible_on_the_other_nodes() {
    let mut cluster = Cluster::start().await;
    let load = Load::start(&cluster).await;
    for node in 0..SPARE {
        cluster.make_leader(node).await;
        load.wait_for_progress(0..SPARE).await;
        let others = [1, 2].map(|step| (node + step) % SPARE);
        let lost = || others.map(|other| load.tally(other).lost_connections);
        let before = lost();

        cluster[node].stop().await;
        assert!(cluster[node].log().contains("handing over the lead"));
        cluster.start_node(node).await;

        load.wait_for_progress(0..SPARE).await;
        assert_eq!(lost(), before);
    }
    load.finish(&cluster).await;
}

#[tokio::test]
async fn voter_that_is_low_on_disk_blocks_publishers_everywhere() {
    let mut cluster = Cluster::start().await;
    let client = cluster[1].client().await;
    client.declare("jobs").await;
    cluster[2].stop().await;
    cluster.start_node_with(2, &["--disk-watermark", "1000PiB"]).await;
    cluster[2].wait_until_ready().await;

    let (_, ()) = tokio::join!(client.put("jobs", &["waits"]), async {
        eventually("a block", async || client.connection.status().blocked().then_some(())).await;
        cluster[2].stop().await;
    });

    assert_eq!(client.drain("jobs").await, ["waits"]);
}

#[tokio::test]
async fn delivery_without_acks_that_is_lost_between_nodes_comes_again() {
    let mut cluster = Cluster::start().await;
    let (worker, publisher) = (cluster[1].client().await, cluster[2].client().await);
    worker.declare("jobs").await;
    let mut jobs =
        worker.consume_with("jobs", BasicConsumeOptions { no_ack: true, ..<_>::default() }).await;
    cluster.network.mute(0, 1);
    publisher.put("jobs", &["job"]).await;

    cluster[0].kill().await;

    assert_eq!(text(&jobs.next().await), "job");
    let is_gone = async || (cluster[1].get("queues/%2f/jobs").await["messages"] == 0).then_some(());
    eventually("the message to go", is_gone).await;
}

#[tokio::test]
async fn idle_sockets_on_the_cluster_listener_keep_no_election_out() {
    let mut cluster = Cluster::start().await;
    let client = cluster[1].client().await;
    let mut idle = Vec::new();
    for node in [1, 2].repeat(200) {
        idle.push(tokio::net::TcpStream::connect(cluster[node].address("cluster")).await.unwrap());
    }

    cluster[0].kill().await;

    client.declare("jobs").await;
}
