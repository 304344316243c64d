//! Users and virtual hosts.

use tempfile::TempDir;

use crate::support::{Broker, Client, finish, refusal};

async fn refusal_code(url: &str) -> u16 {
    refusal(&Client::connect(url).await.err().expect("the login succeeded")).0
}

#[tokio::test]
async fn queues_of_one_name_in_two_vhosts_are_two_queues() {
    let broker = Broker::start_with(&["--vhosts", "staging,production"]).await;
    let staging = Client::connect(&broker.url_for("guest:guest", "staging")).await.unwrap();
    let production = Client::connect(&broker.url_for("guest:guest", "production")).await.unwrap();
    for (client, body) in [(&staging, "rehearsal"), (&production, "real")] {
        client.declare("jobs").await;
        client.bind("jobs", "amq.fanout", "").await;
        client.publish("amq.fanout", "", body).await;
    }

    assert_eq!(staging.drain("jobs").await, ["rehearsal"]);
    assert_eq!(production.drain("jobs").await, ["real"]);
    assert!(!broker.client().await.has_queue("jobs").await);
    assert_eq!(refusal_code(&broker.url_for("guest:guest", "testing")).await, 530);
}

#[tokio::test]
async fn vhost_keeps_its_messages_when_the_flag_no_longer_names_it() {
    let mut broker = Broker::start_with(&["--vhosts", "old"]).await;
    let client = Client::connect(&broker.url_for("guest:guest", "old")).await.unwrap();
    client.declare("jobs").await;
    client.put("jobs", &["kept"]).await;

    broker.kill().await;
    broker.start_again(&["--vhosts", "new"]).await;

    let old = Client::connect(&broker.url_for("guest:guest", "old")).await.unwrap();
    assert_eq!(old.drain("jobs").await, ["kept"]);
    assert!(Client::connect(&broker.url_for("guest:guest", "new")).await.is_ok());
}

#[tokio::test]
async fn default_user_takes_the_place_of_guest_for_good() {
    let variables = [("WARREN_DEFAULT_USER", "ada"), ("WARREN_DEFAULT_PASSWORD", "s3cret")];
    let mut broker = Broker::start_in(TempDir::new().unwrap(), &[], &variables).await;
    for _ in ["with the variables", "without them"] {
        assert!(Client::connect(&broker.url_for("ada:s3cret", "%2f")).await.is_ok());
        assert_eq!(refusal_code(&broker.url_for("ada:guess", "%2f")).await, 403);
        assert_eq!(refusal_code(&broker.url()).await, 403);
        broker.crash_and_restart().await;
    }
    assert!(!broker.log().contains("s3cret"));
}

#[tokio::test]
async fn default_user_without_a_password_is_refused() {
    let folder = TempDir::new().unwrap();
    let serve = finish(Broker::command(folder.path()).env("WARREN_DEFAULT_USER", "ada"), "").await;
    serve.assert_failed_saying(&["WARREN_DEFAULT_PASSWORD"]);
}
