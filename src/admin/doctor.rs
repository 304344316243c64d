//! `warren doctor`.

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::Admin;
use crate::exit::Status;
use crate::output::say;
use crate::progress::counted;
use crate::table::cell;

pub const EXAMPLES: &str = "\
Examples:
  warren doctor
  warren doctor --json | jq -r '.alerts[].message'

The exit status is 6 if there are alerts, and 3 if the broker cannot be reached.";

#[derive(clap::Args)]
pub struct Args {
    /// Exit with status 7 if there is advice, and no alert
    #[arg(long)]
    strict: bool,
}

pub fn run(admin: &Admin, Args { strict }: Args) -> Result<()> {
    let alerts: Vec<Value> = admin.api.get(&["alerts"]).context("cannot get the alerts")?;
    let advice: Vec<Value> = admin.api.get(&["advice"]).context("cannot get the advice")?;
    if admin.json {
        say(json!({ "alerts": alerts, "advice": advice }))?;
    } else if alerts.is_empty() && advice.is_empty() {
        say("all is well: no alerts and no advice")?;
    } else {
        let alerts = alerts.iter().map(|alert| describe("ALERT", alert));
        let advice = advice.iter().map(|advice| describe("advice", advice));
        say(Vec::from_iter(alerts.chain(advice)).join("\n\n"))?;
    }
    ensure!(alerts.is_empty(), Status::Alerts.because(counted(alerts.len() as u64, "alert")));
    ensure!(!strict || advice.is_empty(), Status::Advice.because("there is advice"));
    Ok(())
}

fn describe(label: &str, finding: &Value) -> String {
    let heading = format!("{label} {}: {}", cell(&finding["kind"]), cell(&finding["message"]));
    let details = ["node", "vhost", "queue", "owner", "client", "fix"]
        .into_iter()
        .filter(|name| !finding[name].is_null())
        .map(|name| format!("\n  {name:<6}  {}", cell(&finding[name])));
    heading + &String::from_iter(details)
}
