//! One fault after another, under load. Each happens once or, with `FAULT_MINUTES=20`, again and
//! again for that long, in a random order and for random times.

use std::collections::BTreeMap;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::time::{Duration, Instant};

use rustix::process::Signal;

use super::load::Load;
use crate::support::{Cluster, NAMES, SPARE};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Fault {
    None,
    KillLeader,
    KillFollower,
    KillAll,
    StopLeader,
    FreezeLeader,
    FreezeFollower,
    IsolateLeader,
    IsolateLeaderThenKill,
    IsolateFollower,
    Bridge,
    DeafLeader,
    MuteLeader,
    BarFollower,
    Flap,
    Wipe,
    FlipByte,
    ChangeMembers,
}

use Fault::*;

const FAULTS: [Fault; 18] = [
    None,
    KillLeader,
    KillFollower,
    KillAll,
    StopLeader,
    FreezeLeader,
    FreezeFollower,
    IsolateLeader,
    IsolateLeaderThenKill,
    IsolateFollower,
    Bridge,
    DeafLeader,
    MuteLeader,
    BarFollower,
    Flap,
    Wipe,
    FlipByte,
    ChangeMembers,
];

/// Past the time at which a node that is cut off closes its clients.
const LONGEST_FAULT: u64 = 8_000;

struct Trial {
    cluster: Cluster,
    load: Load,
    is_long: bool,
}

impl Trial {
    /// Returns the nodes whose clients must not have noticed.
    async fn suffer(&mut self, fault: Fault, leader: usize) -> Vec<usize> {
        let mut followers = [1, 2].map(|step| (leader + step) % SPARE);
        fastrand::shuffle(&mut followers);
        let ([follower, other], any) = (followers, fastrand::usize(..SPARE));
        let Self { cluster, load, .. } = self;
        let victim = match fault {
            KillFollower | FreezeFollower | IsolateFollower | Bridge | BarFollower => follower,
            Wipe | FlipByte | Flap => any,
            _ => leader,
        };
        let mut spared = Vec::from_iter((0..SPARE).filter(|node| *node != victim));
        match fault {
            None => spared.push(victim),
            KillLeader | KillFollower | Wipe | FlipByte => cluster[victim].kill().await,
            StopLeader => cluster[victim].stop().await,
            KillAll => {
                cluster.running().for_each(|node| node.signal(Signal::STOP));
                for node in 0..SPARE {
                    cluster[node].kill().await;
                }
                cluster.start_all(&[]).await;
                spared.clear();
            }
            FreezeLeader | FreezeFollower => cluster[victim].signal(Signal::STOP),
            IsolateLeader | IsolateLeaderThenKill | IsolateFollower => {
                cluster.network.isolate(victim)
            }
            Bridge => cluster.network.part(leader, follower),
            BarFollower => cluster.network.bar(follower, leader),
            DeafLeader => followers.iter().for_each(|node| cluster.network.mute(*node, leader)),
            MuteLeader => followers.iter().for_each(|node| cluster.network.mute(leader, *node)),
            Flap => {
                for _ in 0..4 {
                    cluster.network.isolate([leader, follower, other][fastrand::usize(..SPARE)]);
                    tokio::time::sleep(Duration::from_millis(fastrand::u64(50..900))).await;
                    cluster.network.heal();
                    tokio::time::sleep(Duration::from_millis(fastrand::u64(..300))).await;
                }
                spared.clear();
            }
            ChangeMembers => {
                change_members(cluster, load, any).await;
                spared.push(victim);
            }
        }
        load.wait_for_progress(spared.clone()).await;
        if self.is_long && fastrand::bool() {
            tokio::time::sleep(Duration::from_millis(fastrand::u64(..LONGEST_FAULT))).await;
        }
        self.mend(fault, victim).await;
        spared
    }

    async fn mend(&mut self, fault: Fault, victim: usize) {
        let cluster = &mut self.cluster;
        match fault {
            FreezeLeader | FreezeFollower => cluster[victim].signal(Signal::CONT),
            IsolateLeaderThenKill => cluster[victim].kill().await,
            Wipe => cluster[victim].wipe(),
            FlipByte => flip_a_byte(cluster, victim),
            _ => {}
        }
        cluster.network.heal();
        if !cluster[victim].is_running() {
            cluster.start_node(victim).await;
        }
        if fault == FlipByte {
            // That reads every message, so damage is found now and not beside the next fault.
            let read_all =
                async || cluster[victim].try_get("cluster/digest").await.filter(|it| it.0 == 200);
            crate::support::eventually("a sound node", read_all).await;
        }
    }
}

async fn change_members(cluster: &mut Cluster, load: &Load, via: usize) {
    cluster.add_spare(via, &["--mirror"]).await;
    cluster[via].run(&["cluster", "promote", NAMES[SPARE]], "").await.assert_succeeded();
    cluster.wait_for_role(via, SPARE, "follower").await;
    cluster.make_leader(SPARE).await;
    load.wait_for_progress(0..SPARE).await;
    cluster[via].run(&["cluster", "remove", NAMES[SPARE]], "").await.assert_succeeded();
    assert_eq!(cluster[SPARE].exit_code().await, Some(1));
    cluster[SPARE].wipe();
}

/// Spare segments are mostly zeros, which nothing reads, so it looks for another byte.
fn flip_a_byte(cluster: &Cluster, node: usize) {
    let files =
        Vec::from_iter(cluster[node].data_files().into_iter().filter(|path| path.is_file()));
    loop {
        let path = &files[fastrand::usize(..files.len())];
        let file = File::options().read(true).write(true).open(path).unwrap();
        let (at, mut byte) = (fastrand::u64(..=file.metadata().unwrap().len()), [0]);
        if file.read_exact_at(&mut byte, at).is_ok() && byte != [0] {
            return file.write_all_at(&[byte[0] ^ 1 << fastrand::u8(..8)], at).unwrap();
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn nothing_is_lost_invented_reordered_or_repeated_unflagged_under_faults() {
    let minutes = std::env::var("FAULT_MINUTES").map_or(0, |minutes| minutes.parse().unwrap());
    let end = Instant::now() + Duration::from_secs(60 * minutes);
    let cluster = Cluster::start().await;
    let mut trial = Trial { load: Load::start(&cluster).await, cluster, is_long: minutes > 0 };
    let mut gaps = BTreeMap::<Fault, Vec<Duration>>::new();
    while gaps.is_empty() || Instant::now() < end {
        let mut faults = FAULTS;
        fastrand::shuffle(&mut faults);
        for fault in faults {
            let leader = trial.cluster.wait_until_whole().await;
            trial.load.wait_for_progress(0..SPARE).await;
            println!("{fault:?}, with {} leading", NAMES[leader]);
            let before =
                [0, 1, 2].map(|node| (trial.load.take_gap(node), trial.load.tally(node)).1);

            let spared = trial.suffer(fault, leader).await;

            for &node in &spared {
                let lost = trial.load.tally(node).lost_connections - before[node].lost_connections;
                assert_eq!(lost, 0, "clients of {} lost their connections", NAMES[node]);
            }
            let gap = spared.iter().map(|node| trial.load.take_gap(*node)).max();
            gaps.entry(fault).or_default().extend(gap);
        }
    }
    trial.cluster.wait_until_whole().await;
    let confirmed = trial.load.finish(&trial.cluster).await;
    trial.cluster.assert_replicas_equal().await;

    println!(
        "{confirmed} messages were confirmed. Gaps in confirms on the nodes that were spared:"
    );
    for (fault, mut gaps) in gaps.into_iter().filter(|(_, gaps)| !gaps.is_empty()) {
        gaps.sort();
        let (median, longest) = (gaps[gaps.len() / 2], gaps[gaps.len() - 1]);
        println!("{fault:?}: {} times, median {median:.0?}, longest {longest:.0?}", gaps.len());
    }
}
