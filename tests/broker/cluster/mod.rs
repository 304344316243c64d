//! Three nodes and more.

mod failover;
mod faults;
mod history;
mod jobs;
mod load;
mod members;
mod other_doors;
mod recovery;
mod setting_up;
