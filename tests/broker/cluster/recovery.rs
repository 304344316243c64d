//! Damage to one node, and the loss of most.

use std::fs;

use crate::support::{Cluster, SPARE, eventually};

fn flip_where(cluster: &Cluster, node: usize, text: &str) {
    let flipped = cluster[node].data_files().into_iter().filter(|path| {
        let mut bytes = fs::read(path).unwrap();
        let at = bytes.windows(text.len()).position(|window| window == text.as_bytes());
        at.inspect(|at| bytes[*at] ^= 1).is_some_and(|_| fs::write(path, bytes).is_ok())
    });
    assert!(flipped.count() > 0, "no file holds {text:?}");
}

#[tokio::test]
async fn damaged_node_fetches_its_data_anew_and_then_deletes_the_old() {
    let mut cluster = Cluster::start().await;
    cluster[0].run(&["publish", "jobs", "precious"], "").await.assert_succeeded();
    let damages: [fn(&Cluster); 3] = [
        |cluster| flip_where(cluster, 1, "precious"),
        |cluster| flip_where(cluster, 1, "WarrenCk"),
        |cluster| fs::write(&cluster[1].data_files()[0], "").unwrap(),
    ];
    for (done, damage) in damages.into_iter().enumerate() {
        cluster.assert_replicas_equal().await;
        cluster[1].stop().await;
        damage(&cluster);

        cluster.start_node(1).await;

        let repairs = || cluster[1].log().matches("has deleted the damaged files").count();
        eventually("a repair", async || (repairs() > done).then_some(())).await;
        cluster.wait_until_whole().await;
    }
    cluster.make_leader(1).await;
    assert_eq!(cluster[1].client().await.drain("jobs").await, ["precious"]);
}

#[tokio::test]
async fn leader_that_reads_a_damaged_message_steps_aside_and_the_worker_gets_a_sound_one() {
    let mut cluster = Cluster::start().await;
    cluster[0].run(&["publish", "jobs", "precious"], "").await.assert_succeeded();
    cluster.assert_replicas_equal().await;
    // A new leader has nothing in memory.
    flip_where(&cluster, 1, "precious");
    cluster.make_leader(1).await;

    assert_eq!(cluster[2].client().await.get("jobs").await.data, b"precious");

    cluster[1].wait_for_log("has deleted the damaged files").await;
    cluster.wait_until_whole().await;
    cluster[0].kill().await;
    cluster.assert_replicas_equal().await;
}

#[tokio::test]
async fn mirror_becomes_a_new_cluster_that_old_members_can_join_only_empty() {
    let mut cluster = Cluster::start().await;
    cluster.add_spare(0, &["--mirror"]).await;
    cluster[0].run(&["publish", "jobs"], "one\ntwo\n").await.assert_succeeded();
    cluster.assert_replicas_equal().await;
    cluster[SPARE].kill().await;
    cluster[0].run(&["publish", "jobs", "too late"], "").await.assert_succeeded();
    for node in 0..SPARE {
        cluster[node].kill().await;
    }

    let told = cluster[SPARE].run(&["cluster", "recover"], "").await;
    assert!(told.code == Some(1) && told.stderr.contains("nothing was changed"), "{told:?}");
    for words in ["node d, a mirror, has 2 messages in 1 queue", "may be lost: all that"] {
        assert!(told.stdout.contains(words), "{told:?}");
    }
    cluster[SPARE].run(&["cluster", "recover", "--force"], "").await.assert_succeeded();
    cluster.start_node(SPARE).await;
    cluster[SPARE].wait_until_ready().await;

    cluster.start_node(0).await;
    assert_eq!(cluster[0].exit_code().await, Some(1));
    assert!(cluster[0].log().contains("has been made a new cluster by `warren cluster recover`"));
    cluster[0].wipe();
    let peers = format!("{},d={}", cluster.peers(0), cluster.network.addresses[0][SPARE]);
    let flags = ["--node", "a", "--cluster-listen", "127.0.0.1:0", "--peers", &peers];
    let secret = cluster.secret.clone();
    cluster[0].launch(&flags, &[("WARREN_CLUSTER_SECRET", &secret)]).await;
    cluster.wait_until_whole().await;
    cluster.assert_replicas_equal().await;
    assert_eq!(cluster[0].client().await.drain("jobs").await, ["one", "two"]);
}

#[tokio::test]
async fn backup_from_a_follower_starts_a_new_cluster() {
    let (old, mut new) = (Cluster::start().await, Cluster::new().await);
    old[0].run(&["publish", "jobs", "saved"], "").await.assert_succeeded();
    let file = new[2].folder().join("backup").display().to_string();
    old[1].run(&["backup", &file], "").await.assert_succeeded();

    new[2].run(&["restore", &file], "").await.assert_succeeded();
    new.start_all(&[]).await;

    new[2].kill().await;
    assert_eq!(new[0].client().await.drain("jobs").await, ["saved"]);
}

#[tokio::test]
async fn node_whose_folder_is_put_back_to_an_older_copy_joins_as_a_new_one() {
    let mut cluster = Cluster::start().await;
    cluster[2].stop().await;
    let old = Vec::from_iter(
        cluster[2].data_files().into_iter().map(|path| (fs::read(&path).unwrap(), path)),
    );
    cluster.start_node(2).await;
    cluster[1].stop().await;
    cluster[0].run(&["publish", "jobs", "newer"], "").await.assert_succeeded();
    cluster.start_node(1).await;
    cluster.assert_replicas_equal().await;
    cluster[2].stop().await;
    old.iter().for_each(|(bytes, path)| fs::write(path, bytes).unwrap());

    cluster.start_node(2).await;

    cluster[2].wait_for_log("it has lost entries of the log").await;
    cluster[2].wait_for_log("has deleted the damaged files").await;
    cluster.assert_replicas_equal().await;
}
