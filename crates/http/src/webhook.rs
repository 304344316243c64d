//! Watches the alerts, and tells the log and a webhook when one starts or ends.

use std::collections::BTreeMap;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep};
use tokio_rustls::rustls::crypto::aws_lc_rs;
use tracing::{info, warn};
use ureq::Agent;
use ureq::http::Uri;
use ureq::tls::{RootCerts, TlsConfig};
use warren_core::{Actor, Alert, View};
use warren_engine::{Broker, Status};

use crate::json::merged;

const LOOK_EVERY: Duration = Duration::from_secs(2);
const LONGEST_RETRY: Duration = Duration::from_secs(60);
const ANSWER_WITHIN: Duration = Duration::from_secs(10);

/// Slack cuts a long message short.
const ALERTS_IN_A_POST: usize = 50;
const MOST_UNTOLD: usize = 10_000;

/// Its address may be all that it takes to post, so it is never shown.
#[derive(Clone)]
pub struct Webhook(Uri);

impl FromStr for Webhook {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let uri = text.trim().parse::<Uri>().ok();
        uri.filter(|it| matches!(it.scheme_str(), Some("http" | "https")))
            .map(Self)
            .ok_or("expected an http:// or https:// URL")
    }
}

/// What has become of an alert.
type News = (&'static str, Alert);

/// Never returns.
pub async fn watch_alerts(broker: Broker, webhook: Option<Webhook>) {
    let (mut told, mut untold) = (Told::default(), Vec::new());
    let (mut retry_at, mut wait) = (Instant::now(), LOOK_EVERY / 2);
    loop {
        // A cluster that is starting has nodes that are not up yet.
        sleep(LOOK_EVERY).await;
        let news = told.look(&broker).await;
        for (status, alert) in &news {
            info!("alert {status}: {:?}", alert.message);
        }
        let Some(webhook) = &webhook else { continue };
        untold.extend(news);
        untold.drain(..untold.len().saturating_sub(MOST_UNTOLD));
        if untold.is_empty() || Instant::now() < retry_at {
            continue;
        }
        let count = untold.len().min(ALERTS_IN_A_POST);
        match webhook.post(notice(&untold[..count])).await {
            Ok(()) => (_, wait) = (untold.drain(..count), LOOK_EVERY / 2),
            Err(cause) => {
                warn!("the alert webhook has failed, and will be tried again: {cause}");
                (retry_at, wait) = (Instant::now() + wait, (wait * 2).min(LONGEST_RETRY));
            }
        }
    }
}

/// The alerts that this node has announced, by all but their words, and whether each was missing
/// at the last look.
#[derive(Default)]
struct Told(BTreeMap<Alert, (Alert, bool)>);

/// One node speaks: the leader or, with none, the first that runs. A new one announces afresh what
/// is firing, as it cannot know what was heard.
fn speaks(status: &Status) -> bool {
    let first = status.members.iter().find(|member| member.running).map(|member| &member.name);
    status.leader.as_ref().or(first) == Some(&status.node)
}

impl Told {
    async fn look(&mut self, broker: &Broker) -> Vec<News> {
        let status = broker.status().await;
        let (speaks, mut alerts, mut news) = (speaks(&status), status.alerts(), Vec::new());
        let mut has_queues = false;
        if status.leader.is_some()
            && (speaks || !self.0.is_empty())
            && let Ok(more) = broker
                .view::<Vec<Alert>>(Actor::Broker, None, View::Alerts { queue: None, most: None })
                .await
        {
            alerts.extend(more);
            has_queues = true;
        }
        let mut firing = BTreeMap::from_iter(
            alerts
                .into_iter()
                .map(|it| (Alert { message: String::new(), owner: None, ..it.clone() }, it)),
        );
        self.0.retain(|key, (alert, was_missing)| {
            // It has to be missing twice, so that one at its threshold does not come and go.
            let is_missing = firing.remove(key).is_none() && (has_queues || key.queue.is_none());
            let is_over = std::mem::replace(was_missing, is_missing) && is_missing;
            news.extend(is_over.then(|| ("resolved", alert.clone())));
            !is_over
        });
        for (key, alert) in firing.into_iter().filter(|_| speaks) {
            news.push(("firing", alert.clone()));
            self.0.insert(key, (alert, false));
        }
        news
    }
}

/// Slack shows `text` and ignores the rest. A queue's name must not be able to call `<!channel>`.
fn notice(news: &[News]) -> Value {
    let lines = news.iter().map(|(status, alert)| {
        format!("[{status}] {}", alert.message.replace(char::is_control, " "))
    });
    let text = Vec::from_iter(lines)
        .join("\n")
        .replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;");
    let alerts =
        news.iter().map(|(status, alert)| merged(json!(alert), json!({ "status": status })));
    json!({ "text": text, "mrkdwn": false, "alerts": Value::from_iter(alerts) })
}

impl Webhook {
    async fn post(&self, notice: Value) -> Result<(), String> {
        let provider = Arc::new(aws_lc_rs::default_provider());
        let tls = TlsConfig::builder()
            .root_certs(RootCerts::PlatformVerifier)
            .unversioned_rustls_crypto_provider(provider)
            .build();
        let config = Agent::config_builder()
            .tls_config(tls)
            .max_redirects(0)
            .timeout_global(Some(ANSWER_WITHIN));
        let request = config.build().new_agent().post(&self.0).content_type("application/json");
        match spawn_blocking(move || request.send(notice.to_string()))
            .await
            .map_err(|cause| cause.to_string())?
        {
            Ok(answer) if answer.status().is_success() => Ok(()),
            Ok(answer) => Err(format!("http status: {}", answer.status())),
            Err(ureq::Error::BadUri(_)) => Err("its address cannot be used".into()),
            Err(cause) => Err(cause.to_string()),
        }
    }
}
