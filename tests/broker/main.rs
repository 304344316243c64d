//! Warren as its users meet it: a real `warren serve` process, and a real client over a socket.
//!
//! What Warren has in common with RabbitMQ is checked against both, in `interop/`. These tests are
//! for Warren's own promises, and for whatever needs control of the process.

mod support;

mod access;
mod administration;
mod alarms;
mod alerts;
mod back_off;
mod backlog;
mod backpressure;
mod backup;
mod bad_input;
mod cluster;
mod commands;
mod consumers;
mod crashes;
mod damage;
mod dead;
mod declaring;
mod deduplication;
mod definitions;
mod delay;
mod drops;
mod expiry;
mod flow_control;
mod groups;
mod health;
mod leases;
mod management;
mod parking;
mod permissions;
mod policies;
mod restarts;
mod retry;
mod routing;
mod settings;
mod sqs;
mod streams;
mod tls;
mod transactions;
mod triage;
mod work;
