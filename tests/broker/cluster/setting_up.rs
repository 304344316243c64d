//! Mistakes in setting a cluster up.

use std::fs;

use tempfile::TempDir;

use crate::support::{Cluster, Process, finish};

#[tokio::test]
async fn settings_that_cannot_make_a_cluster_are_named() {
    let folder = TempDir::new().unwrap();
    for (flags, words) in [
        ("--node a --peers a=127.0.0.1:0,b=127.0.0.1:1", "set WARREN_CLUSTER_SECRET"),
        ("--cluster-listen 127.0.0.1:0", "set WARREN_CLUSTER_SECRET"),
        ("--node z --peers a=127.0.0.1:0,b=127.0.0.1:1", "set --node to one of them"),
        ("--node a --peers a=127.0.0.1:0,b", "expected NAME=HOST:PORT"),
    ] {
        let mut command = Process::command(folder.path());
        finish(command.args(flags.split(' ')), "").await.assert_failed_saying(&[words]);
    }
}

#[tokio::test]
async fn wrong_secret_is_named_at_both_ends_and_lets_nothing_in() {
    let mut cluster = Cluster::start().await;
    cluster[2].stop().await;

    cluster.start_node_with(2, &["--cluster-secret", "not the cluster's secret"]).await;

    cluster[2].wait_for_log("it has a different cluster secret").await;
    cluster[0].wait_for_log("it has a different cluster secret").await;
    assert!(!cluster[2].is_ready().await);
    assert!(!cluster[2].log().contains("not the cluster's secret"));
}

#[tokio::test]
async fn node_of_another_cluster_is_named_and_keeps_its_data() {
    let mut cluster = Cluster::start().await;
    cluster[2].stop().await;
    cluster[2].wipe();
    cluster[2].launch(&[], &[]).await;
    cluster[2].run(&["publish", "jobs", "its own"], "").await.assert_succeeded();
    cluster[2].stop().await;

    cluster.start_node(2).await;

    assert_eq!(cluster[2].exit_code().await, Some(1));
    assert!(cluster[2].log().contains("it belongs to another cluster"));
    cluster[2].launch(&[], &[]).await;
    assert_eq!(cluster[2].client().await.drain("jobs").await, ["its own"]);
}

#[tokio::test]
async fn members_folder_serves_neither_alone_nor_under_another_name() {
    let mut cluster = Cluster::start().await;
    cluster[1].stop().await;
    let serve = || Process::command(cluster[1].folder());

    finish(&mut serve(), "").await.assert_failed_saying(&["belongs to a cluster of", "recover"]);
    let flags =
        ["--node", "c", "--cluster-listen", "127.0.0.1:0", "--cluster-secret", &cluster.secret];
    finish(serve().args(flags), "").await.assert_failed_saying(&["that of node \"b\", not \"c\""]);
}

#[tokio::test]
async fn empty_nodes_start_no_cluster_while_a_peer_that_may_have_data_is_silent() {
    let mut cluster = Cluster::new().await;
    for node in [0, 1] {
        cluster.start_node(node).await;
    }

    cluster[0].wait_for_log("no leader to turn to").await;

    assert!(!cluster[0].is_ready().await);
    cluster.start_node(2).await;
    cluster.wait_until_whole().await;
}

#[tokio::test]
async fn settings_file_may_list_peers_as_a_table() {
    let mut cluster = Cluster::new().await;
    let [a, b, c, _] = cluster.network.addresses[2][..] else { unreachable!() };
    let settings = format!(
        "node = 'c'\ncluster_listen = '127.0.0.1:0'\ncluster_secret = \"{}\\n\"\n\
         [peers]\na = '{a}'\nb = '{b}'\nc = '{c}'\n",
        cluster.secret
    );
    fs::write(cluster[2].folder().join("warren.toml"), settings).unwrap();

    cluster[2].launch(&["--config", "warren.toml"], &[]).await;
    for node in [0, 1] {
        cluster.start_node(node).await;
    }

    cluster.wait_until_whole().await;
}
