//! Declarations that programs in the field depend on.

use lapin::options::QueueDeclareOptions;

use crate::support::{Broker, arguments, refusal, string};

/// Celery's workers declare their mailboxes so.
#[tokio::test]
async fn queue_may_be_neither_durable_nor_exclusive() {
    let broker = Broker::start().await;
    let owner = broker.client().await;
    owner.try_declare("mailbox", QueueDeclareOptions::default(), arguments([])).await.unwrap();
    owner.put("mailbox", &["ping"]).await;
    owner.close().await;

    assert_eq!(broker.client().await.drain("mailbox").await, ["ping"]);
}

#[tokio::test]
async fn redeclare_compares_only_the_arguments_that_rabbitmq_compares_for_the_type() {
    let broker = Broker::start().await;
    let client = broker.client().await;
    let cases = [
        ("classic", "x-max-priority", true),
        ("classic", "x-message-ttl", true),
        ("classic", "x-delivery-limit", false),
        ("classic", "x-max-in-memory-length", false),
        ("classic", "x-made-up", false),
        ("quorum", "x-delivery-limit", true),
        ("quorum", "x-message-ttl", true),
        ("quorum", "x-max-priority", false),
        ("quorum", "x-made-up", false),
    ];
    for (kind, key, is_compared) in cases {
        let queue = format!("{kind} {key}");
        let with = |value: i32| arguments([("x-queue-type", string(kind)), (key, value.into())]);
        client.declare_with(&queue, with(5)).await;

        let redeclare = client.try_declare(&queue, QueueDeclareOptions::durable(), with(6)).await;

        let code = redeclare.err().map(|error| refusal(&error).0);
        assert_eq!(code, is_compared.then_some(406), "{queue}");
    }
}
