//! The health check.

use serde_json::json;

use crate::support::Broker;

#[tokio::test]
async fn broker_is_healthy_as_soon_as_it_says_that_it_is_ready() {
    let broker = Broker::start().await;

    let answer = broker.get("health/checks/ready-to-serve-clients").await;

    assert_eq!(answer, json!({ "status": "ok" }));
}

#[tokio::test]
async fn misspelt_check_does_not_pass() {
    let broker = Broker::start().await;

    let (status, _) = broker.try_get("health/checks/ready").await.unwrap();

    assert_eq!(status, 404);
}
