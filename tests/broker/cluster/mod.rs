//! Three nodes and more.

mod failover;
mod faults;
mod history;
mod jobs;
mod load;
mod members;
mod recovery;
mod setting_up;
