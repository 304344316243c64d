//! Runs the dispatcher and the store under random clients, on a disk that loses power, fails syncs
//! and fills up; then the dispatcher and the gateways of a cluster whose leaders and nodes keep
//! failing. It checks every event against what the clients were promised.
//!
//! One seed decides everything, so the seed of a failure replays it.

mod borrowers;
mod clients;
mod disk;
mod failover;
mod model;
mod node;
mod world;

use std::process::ExitCode;

use clap::Parser;

use crate::failover::Cluster;
use crate::world::{Bug, Stats, World};

#[derive(Parser)]
struct Args {
    /// How many seeds to run
    #[arg(default_value_t = 1000)]
    seeds: u64,

    /// The first seed
    #[arg(long, default_value_t = 0)]
    from: u64,
}

/// A broken promise is a panic, as is a broken invariant of the broker's own.
fn run(seed: u64, bug: Option<Bug>) -> Option<Stats> {
    let both = || {
        let mut stats = World::new(seed, bug).run();
        stats.add(&Cluster::new(seed, bug).run());
        stats
    };
    std::panic::catch_unwind(both).ok()
}

fn main() -> ExitCode {
    let Args { seeds, from } = Args::parse();
    // The release profile aborts on a panic, so the seed has to be told from the hook.
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        eprintln!("seed {0} failed; `1 --from {0}` replays it", world::SEED.get());
    }));
    let mut total = Stats::default();
    for seed in from..from + seeds {
        let Some(stats) = run(seed, None) else { return ExitCode::FAILURE };
        total.add(&stats);
    }
    println!("{seeds} seeds passed: {total}");
    ExitCode::SUCCESS
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hundreds_of_seeds_keep_every_promise_and_reach_every_kind_of_step() {
        let mut total = Stats::default();
        for seed in 0..300 {
            total.add(&run(seed, None).unwrap_or_else(|| panic!("seed {seed} failed")));
        }
        for step in world::COUNTED {
            assert!(total.count(step) > 0, "no seed reached `{step}`");
        }
    }

    #[test]
    fn a_seed_replays_exactly() {
        assert_eq!(run(7, None).unwrap(), run(7, None).unwrap());
    }

    fn assert_caught(bug: Bug) {
        assert!((0..300).any(|seed| run(seed, Some(bug)).is_none()), "{bug:?} went unnoticed");
    }

    #[test]
    fn catches_a_confirm_before_its_sync() {
        assert_caught(Bug::ConfirmBeforeSync);
    }

    #[test]
    fn catches_a_folder_that_is_never_synced() {
        assert_caught(Bug::NoFolderSync);
    }

    #[test]
    fn catches_a_checkpoint_that_names_an_unsynced_pack() {
        assert_caught(Bug::NoPackSync);
    }

    #[test]
    fn catches_a_failed_sync_that_is_ignored() {
        assert_caught(Bug::FailureIgnored);
    }

    #[test]
    fn catches_leases_that_a_new_leader_does_not_hear_of() {
        assert_caught(Bug::LeasesNotResumed);
    }
}
