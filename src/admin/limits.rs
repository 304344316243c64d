//! `warren users limits` and `warren vhosts limits`.

use std::str::FromStr;

use anyhow::{Context, Error, Result};
use serde_json::{Value, json};

use super::Admin;
use crate::table::cell;

#[derive(Clone, Copy)]
pub enum Holder {
    User,
    Vhost,
}

/// `NAME=NUMBER`, or `NAME=none`.
#[derive(Clone)]
pub struct Limit {
    name: String,
    value: Option<u64>,
}

impl FromStr for Limit {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        const EXPECTED: &str = "expected NAME=NUMBER or NAME=none";
        let (name, value) = text.split_once('=').context(EXPECTED)?;
        let value = match value {
            "none" | "-1" => None,
            number => Some(number.parse().context(EXPECTED)?),
        };
        Ok(Self { name: name.to_owned(), value })
    }
}

/// Makes any changes, and shows the limits as they then are.
pub fn run(admin: &Admin, holder: Holder, name: Option<&str>, changes: &[Limit]) -> Result<()> {
    let (kind, heading, route) = match holder {
        Holder::User => ("user", "USER", "user-limits"),
        Holder::Vhost => ("vhost", "VHOST", "vhost-limits"),
    };
    let path = Vec::from_iter([route].into_iter().chain(name));
    let whose = name.map(|name| format!(" of {kind} {name:?}")).unwrap_or_default();
    for Limit { name, value } in changes {
        let path = [&path[..], &[name]].concat();
        match value {
            Some(value) => admin.api.put(&path, json!({ "value": value })),
            None => admin.api.delete(&path),
        }
        .with_context(|| format!("cannot change limit {name:?}{whose}"))?;
    }
    let limits: Vec<Value> =
        admin.api.get(&path).with_context(|| format!("cannot list the limits{whose}"))?;
    admin.list("limits", limits, [heading, "LIMITS"], |of| [cell(&of[kind]), cell(&of["value"])])
}
