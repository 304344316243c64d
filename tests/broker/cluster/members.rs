//! Growing, shrinking, catching up, and mirrors.

use rustix::process::Signal;

use crate::support::{Cluster, SPARE, eventually};

/// Enough for two checkpoints, after which the start of the log is gone unless somebody needs it.
async fn fill(cluster: &Cluster, via: usize) {
    let lines = format!("{}\n", "x".repeat(10_000)).repeat(15_000);
    cluster[via].run(&["publish", "deep"], &lines).await.assert_succeeded();
}

#[tokio::test]
async fn every_node_lists_the_members_and_names_itself_and_the_leader() {
    let cluster = Cluster::start().await;
    cluster[0].client().await.declare("jobs").await;

    assert_eq!(cluster[1].get("overview").await["node"], "b");
    assert_eq!(cluster[2].get("queues").await[0]["leader"], "a");
    let status = cluster[1].run(&["cluster", "status"], "").await.stdout;
    let rows = status.lines().map(|line| Vec::from_iter(line.split_whitespace()));
    let roles = Vec::from_iter(rows.map(|row| [row[0], row[2]]));
    assert_eq!(roles, [["NODE", "ROLE"], ["a", "leader"], ["b", "follower"], ["c", "follower"]]);
}

#[tokio::test]
async fn lone_node_with_data_grows_into_three_while_it_serves() {
    let mut cluster = Cluster::new().await;
    cluster[1].launch(&[], &[]).await;
    cluster[1].run(&["publish", "jobs", "old"], "").await.assert_succeeded();
    cluster[1].stop().await;
    cluster.start_node(1).await;
    let client = cluster[1].client().await;
    let held = client.get("jobs").await;

    cluster.start_node(0).await;
    client.put("jobs", &["while growing"]).await;
    cluster.start_node(2).await;
    cluster.wait_until_whole().await;

    client.requeue(&held).await;
    cluster.assert_replicas_equal().await;
    cluster[1].kill().await;
    assert_eq!(cluster[2].client().await.drain("jobs").await, ["old", "while growing"]);
}

#[tokio::test]
async fn node_that_was_down_catches_up_from_the_log() {
    let mut cluster = Cluster::start().await;
    cluster[2].kill().await;
    fill(&cluster, 0).await;

    cluster.start_node(2).await;

    cluster.assert_replicas_equal().await;
    assert!(!cluster[2].log().contains("took a snapshot"));
}

#[tokio::test]
async fn node_that_lags_past_the_log_takes_a_snapshot_in_little_memory_and_restarts_on_it() {
    let mut cluster = Cluster::start().await;
    cluster[0].run(&["publish", "early", "job"], "").await.assert_succeeded();
    cluster[2].kill().await;
    fill(&cluster, 0).await;
    // A restart lets go of the log that was kept for it.
    for node in [0, 1] {
        cluster[node].stop().await;
        cluster.start_node(node).await;
    }

    cluster.start_node(2).await;

    cluster[2].wait_for_log("took a snapshot").await;
    assert!(cluster[2].resident_bytes() < 80 << 20, "{} bytes", cluster[2].resident_bytes());
    cluster[2].kill().await;
    cluster.start_node(2).await;
    cluster.assert_replicas_equal().await;
    cluster.make_leader(2).await;
    assert_eq!(cluster[2].client().await.drain("early").await, ["job"]);
}

/// Only nodes 0 and 1 have the message. Were the wiped node 1 to vote, node 2 would lead without it.
#[tokio::test]
async fn wiped_node_has_no_vote_until_it_has_caught_up() {
    let mut cluster = Cluster::start().await;
    cluster[2].kill().await;
    cluster[0].run(&["publish", "jobs", "confirmed"], "").await.assert_succeeded();
    for node in [0, 1] {
        cluster[node].kill().await;
    }
    cluster[1].wipe();

    for node in [1, 2] {
        cluster.start_node(node).await;
    }

    cluster[2].wait_for_log("no leader to turn to").await;
    assert!(!cluster[1].is_ready().await && !cluster[2].is_ready().await);
    cluster.start_node(0).await;
    cluster.wait_until_whole().await;
    cluster[0].kill().await;
    assert_eq!(cluster[1].client().await.drain("jobs").await, ["confirmed"]);
}

#[tokio::test]
async fn mirror_reports_its_lag_slows_no_confirm_and_counts_for_no_majority() {
    let mut cluster = Cluster::start().await;
    cluster.add_spare(1, &["--mirror"]).await;
    let client = cluster[0].client().await;
    client.declare("jobs").await;
    cluster[2].kill().await;

    cluster[SPARE].signal(Signal::STOP);
    client.put("jobs", &["with the mirror frozen"]).await;
    cluster[SPARE].signal(Signal::CONT);
    cluster.network.bar(SPARE, 0);
    cluster.network.mute(SPARE, SPARE);
    client.put("jobs", &["with the mirror cut off"]).await;
    let mirror = cluster.members(SPARE).await.pop().unwrap();
    assert_eq!(mirror["role"], "mirror");
    assert!(mirror["lag_entries"].as_u64() > Some(0), "{mirror}");
    cluster.network.heal();
    eventually("no lag", async || {
        (cluster.members(0).await[SPARE]["lag_entries"] == 0).then_some(())
    })
    .await;

    cluster[1].kill().await;
    assert!(client.offer("", "jobs", "unsafe", <_>::default()).await.is_err());
}

#[tokio::test]
async fn node_that_nobody_lists_waits_to_be_added_and_a_removed_one_stays_out() {
    let mut cluster = Cluster::start().await;
    cluster.start_node(SPARE).await;
    cluster[SPARE].wait_for_log("it takes `warren cluster add d").await;
    cluster[SPARE].kill().await;
    cluster.add_spare(2, &[]).await;
    cluster.wait_for_role(0, SPARE, "follower").await;

    cluster[1].run(&["cluster", "remove", "a"], "").await.assert_succeeded();

    assert_eq!(cluster[0].exit_code().await, Some(1));
    assert!(cluster[0].log().contains("has been removed from its cluster"));
    cluster.wait_until_whole().await;
    let names = cluster.members(1).await.into_iter().map(|member| member["name"].clone());
    assert!(names.eq(["b", "c", "d"]));
}

#[tokio::test]
async fn changes_that_cannot_work_are_refused_with_the_reason() {
    let mut cluster = Cluster::start().await;
    cluster[2].kill().await;
    let nobody = cluster.network.addresses[SPARE][SPARE].to_string();
    cluster[0].client().await.declare("jobs").await;
    let is_missed =
        async || cluster[0].run(&["cluster", "transfer", "c"], "").await.stderr.contains("working");
    eventually("the leader to miss c", async || is_missed().await.then_some(())).await;

    for (words, reason) in [
        (&["remove", "b"][..], "no majority of the voters would be working"),
        (&["remove", "z"], "no member named \"z\""),
        (&["promote", "z"], "no member named \"z\""),
        (&["add", "d", &nobody], "cannot be used"),
        (&["add", "b", &nobody], "peers setting has node \"b\" at"),
    ] {
        cluster[1].run(&[&["cluster"], words].concat(), "").await.assert_failed_saying(&[reason]);
    }
}
