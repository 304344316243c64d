//! SQS: what outlasts a crash, what passes to and from AMQP, and who may do what. `interop/sqs` has the API's rules.

use std::time::Instant;

use lapin::BasicProperties;
use lapin::types::AMQPValue;
use serde_json::{Value, json};

use crate::support::{
    Broker, Sqs, arguments, assert_waited, eventually, failures, header, headers, string, text,
};

fn bodies(messages: &[Value]) -> Vec<&str> {
    messages.iter().map(|message| message["Body"].as_str().unwrap()).collect()
}

async fn start_with(bodies: &[&str]) -> (Broker, Sqs) {
    let broker = Broker::start().await;
    let sqs = broker.sqs();
    sqs.create("jobs", json!({})).await;
    for body in bodies {
        sqs.send("jobs", body).await;
    }
    (broker, sqs)
}

async fn start_with_group() -> (Broker, Sqs, Vec<Value>) {
    let broker = Broker::start().await;
    let sqs = broker.sqs();
    sqs.create("jobs.fifo", json!({ "FifoQueue": "true", "ContentBasedDeduplication": "true" }))
        .await;
    for body in ["1", "2", "3"] {
        sqs.call(
            "SendMessage",
            json!({ "QueueUrl": "jobs.fifo", "MessageBody": body, "MessageGroupId": "g" }),
        )
        .await;
    }
    let held = sqs.receive("jobs.fifo").await;
    assert_eq!(bodies(&held), ["1", "2", "3"]);
    (broker, sqs, held)
}

#[tokio::test]
async fn received_message_stays_hidden_through_a_crash_and_its_handle_still_works() {
    let (mut broker, sqs) = start_with(&["deleted", "released"]).await;
    let held = sqs.receive("jobs").await;
    sqs.send("jobs", "waiting").await;

    broker.crash_and_restart().await;

    let sqs = broker.sqs();
    assert_eq!(sqs.next("jobs").await["Body"], "waiting");
    sqs.delete("jobs", &held[0]).await;
    sqs.hide("jobs", &held[1], 0).await.unwrap();
    let (again, first) = (sqs.next("jobs").await, "ApproximateFirstReceiveTimestamp");
    assert_eq!(
        [&again["Body"], &again["Attributes"]["ApproximateReceiveCount"]],
        ["released", "2"]
    );
    assert_eq!(again["Attributes"][first], held[1]["Attributes"][first]);
    let queue = broker.queue("jobs").describe().await;
    assert_eq!(
        [&queue["messages"], &queue["message_bytes_unacknowledged"], &queue["message_bytes_ready"]],
        [2, 15, 0]
    );
}

#[tokio::test]
async fn hiding_ends_on_time_after_a_crash() {
    let (mut broker, sqs) = start_with(&["job"]).await;
    let start = Instant::now();
    sqs.try_receive("jobs", 2, 0).await.unwrap();

    broker.crash_and_restart().await;

    assert_eq!(broker.sqs().next("jobs").await["Body"], "job");
    assert_waited(start, 2000);
}

#[tokio::test]
async fn stale_handle_deletes_nothing_and_a_made_up_one_is_refused() {
    let (broker, sqs) = start_with(&["job"]).await;
    let stale = sqs.try_receive("jobs", 0, 0).await.unwrap().remove(0);
    let current = sqs.next("jobs").await;

    sqs.delete("jobs", &stale).await;

    assert_eq!(sqs.hide("jobs", &stale, 0).await.unwrap_err(), "MessageNotInflight");
    assert_eq!(
        sqs.try_delete("jobs", &json!({ "ReceiptHandle": "made-up" })).await.unwrap_err(),
        "ReceiptHandleIsInvalid"
    );
    sqs.create("other", json!({})).await;
    assert_eq!(sqs.try_delete("other", &current).await.unwrap_err(), "ReceiptHandleIsInvalid");
    assert_eq!(broker.queue("jobs").count("messages_unacknowledged").await, 1);
}

#[tokio::test]
async fn late_delete_works_until_somebody_else_has_the_message() {
    let (broker, sqs) = start_with(&["taken", "late"]).await;
    let (lapsed, worker) = (sqs.try_receive("jobs", 0, 0).await.unwrap(), broker.client().await);
    let taken = worker.expect("jobs", "taken").await;

    for message in &lapsed {
        sqs.delete("jobs", message).await;
    }

    assert_eq!((taken.redelivered, failures(&taken)), (true, Some(1)));
    worker.requeue(&taken).await;
    assert_eq!(sqs.next("jobs").await["Body"], "taken");
}

#[tokio::test]
async fn late_amqp_ack_removes_a_message_that_sqs_has_hidden_since() {
    let (broker, sqs) = start_with(&["job"]).await;
    let slow = broker.client().await;
    let (_consumer, lapsed) = slow.take_briefly("jobs").await;
    sqs.next("jobs").await;

    slow.ack(&lapsed).await;

    broker.queue("jobs").assert_empty().await;
    assert_eq!(broker.queue("jobs").count("message_bytes").await, 0);
}

#[tokio::test]
async fn waiting_poll_ends_as_soon_as_a_delay_does() {
    let (_broker, sqs) = start_with(&[]).await;
    let start = Instant::now();
    let send = sqs.call(
        "SendMessage",
        json!({ "QueueUrl": "jobs", "MessageBody": "later", "DelaySeconds": 1 }),
    );

    let (message, _) = tokio::join!(sqs.next("jobs"), send);

    assert_eq!(message["Body"], "later");
    assert_waited(start, 1000);
}

#[tokio::test]
async fn poll_whose_client_has_gone_takes_nothing() {
    let (broker, sqs) = start_with(&[]).await;
    let abandoned =
        tokio::time::timeout(std::time::Duration::from_millis(200), sqs.next("jobs")).await;
    assert!(abandoned.is_err());
    sqs.attributes("jobs").await;

    sqs.send("jobs", "job").await;

    assert_eq!(text(&broker.client().await.get("jobs").await), "job");
}

#[tokio::test]
async fn group_waits_for_its_extended_head_even_after_a_crash() {
    let (mut broker, sqs, held) = start_with_group().await;
    for (message, seconds) in held.iter().zip([600, 0, 0]) {
        sqs.hide("jobs.fifo", message, seconds).await.unwrap();
    }
    assert!(sqs.receive("jobs.fifo").await.is_empty());

    broker.crash_and_restart().await;

    let sqs = broker.sqs();
    assert!(sqs.receive("jobs.fifo").await.is_empty());
    sqs.delete("jobs.fifo", &held[0]).await;
    assert_eq!(bodies(&sqs.receive("jobs.fifo").await), ["2", "3"]);
}

#[tokio::test]
async fn delayed_message_does_not_hide_an_earlier_one_of_its_group() {
    let (_broker, sqs, held) = start_with_group().await;
    sqs.call(
        "SetQueueAttributes",
        json!({ "QueueUrl": "jobs.fifo", "Attributes": { "DelaySeconds": "900" } }),
    )
    .await;
    sqs.call(
        "SendMessage",
        json!({ "QueueUrl": "jobs.fifo", "MessageBody": "4", "MessageGroupId": "g" }),
    )
    .await;

    for message in held.iter().rev() {
        sqs.hide("jobs.fifo", message, 0).await.unwrap();
    }

    assert_eq!(bodies(&sqs.receive("jobs.fifo").await), ["1", "2", "3"]);
}

#[tokio::test]
async fn group_keeps_its_order_when_the_delay_is_lowered() {
    let (mut broker, sqs) = start_with(&[]).await;
    sqs.create("jobs.fifo", json!({ "FifoQueue": "true", "ContentBasedDeduplication": "true" }))
        .await;
    for (delay, body) in [("1", "first"), ("0", "second")] {
        sqs.call(
            "SetQueueAttributes",
            json!({ "QueueUrl": "jobs.fifo", "Attributes": { "DelaySeconds": delay } }),
        )
        .await;
        sqs.call(
            "SendMessage",
            json!({ "QueueUrl": "jobs.fifo", "MessageBody": body, "MessageGroupId": "g" }),
        )
        .await;
    }
    broker.queue("jobs.fifo").wait_for("messages_ready", 2).await;

    broker.crash_and_restart().await;

    assert_eq!(broker.sqs().try_receive("jobs.fifo", 60, 20).await.unwrap()[0]["Body"], "first");
}

#[tokio::test]
async fn failed_move_task_stays_failed_after_a_crash() {
    let (mut broker, sqs) = start_with(&["never died"]).await;
    let source = json!({ "SourceArn": sqs.create("jobs", json!({})).await });
    sqs.call("StartMessageMoveTask", source.clone()).await;
    broker.queue("jobs").wait_for("messages_not_redriven", 1).await;
    sqs.send("jobs", "synced after that").await;

    broker.crash_and_restart().await;

    let task = broker.sqs().call("ListMessageMoveTasks", source).await["Results"][0].take();
    assert_eq!(
        [&task["Status"], &task["ApproximateNumberOfMessagesMoved"]],
        [&json!("FAILED"), &json!(0)]
    );
}

#[tokio::test]
async fn purge_takes_what_a_move_task_has_yet_to_move() {
    let (broker, sqs) = start_with(&[]).await;
    broker
        .client()
        .await
        .put_many("jobs", &crate::support::numbers(100), BasicProperties::default())
        .await;
    let (source, to) = (sqs.create("jobs", json!({})).await, sqs.create("other", json!({})).await);
    sqs.call(
        "StartMessageMoveTask",
        json!({ "SourceArn": source, "DestinationArn": to, "MaxNumberOfMessagesPerSecond": 1 }),
    )
    .await;
    assert_ne!(sqs.attributes("jobs").await["ApproximateNumberOfMessagesNotVisible"], "0");

    sqs.call("PurgeQueue", json!({ "QueueUrl": "jobs" })).await;

    assert_eq!(
        broker.queue("jobs").dropped("purged").await
            + broker.queue("other").count("messages").await,
        100
    );
}

#[tokio::test]
async fn groups_of_a_standard_queue_take_turns() {
    let (_broker, sqs) = start_with(&[]).await;
    for group in ["noisy"; 20].into_iter().chain(["quiet"]) {
        sqs.call(
            "SendMessage",
            json!({ "QueueUrl": "jobs", "MessageBody": group, "MessageGroupId": group }),
        )
        .await;
    }

    assert_eq!(bodies(&sqs.receive("jobs").await)[..3], ["noisy", "quiet", "noisy"]);
}

#[tokio::test]
async fn amqp_worker_gets_attributes_as_headers_and_none_of_them_steers_the_broker() {
    let (broker, sqs) = start_with(&[]).await;
    let text_of = |kind: &str, value: &str| json!({ "DataType": kind, "StringValue": value });
    let attributes = json!({
        "tenant": text_of("String", "acme"), "count": text_of("Number", "7"), "n".repeat(256): text_of("String", "long"),
        "CC": text_of("String", "other"), "x-group-id": text_of("String", "g"), "x-death": text_of("String", "no"),
    });
    let sent = sqs
        .call(
            "SendMessage",
            json!({ "QueueUrl": "jobs", "MessageBody": "job", "MessageAttributes": attributes }),
        )
        .await;
    let worker = broker.client().await;

    worker.declare("jobs").await;
    let job = worker.get("jobs").await;

    assert_eq!(job.properties.message_id().as_ref().unwrap().as_str(), sent["MessageId"]);
    let seen = ["tenant", "count", "CC", "x-group-id"].map(|name| header(&job, name).cloned());
    assert_eq!(seen, [Some(string("acme")), Some(string("7")), None, None]);
    worker.requeue(&job).await;
    assert_eq!(sqs.next("jobs").await["MessageAttributes"], attributes);
}

#[tokio::test]
async fn sqs_worker_gets_headers_as_attributes_and_a_binary_body_as_base64() {
    let broker = Broker::start().await;
    let client = broker.client().await;
    client.declare("a queue/with any name").await;
    let properties = headers([
        ("tenant", string("acme")),
        ("count", 7.into()),
        ("nested", AMQPValue::FieldTable(arguments([]))),
    ]);
    client.put_with("a queue/with any name", "\0\u{1}", properties).await;
    let url = broker.sqs().call("ListQueues", json!({})).await["QueueUrls"][0].take();

    let message = broker.sqs().next(url.as_str().unwrap()).await;

    let text_of = |kind: &str, value: &str| json!({ "DataType": kind, "StringValue": value });
    let expected = json!({ "tenant": text_of("String", "acme"), "count": text_of("Number", "7"), "Content-Transfer-Encoding": text_of("String", "base64") });
    assert_eq!([&message["Body"], &message["MessageAttributes"]], [&json!("AAE="), &expected]);
}

#[tokio::test]
async fn queue_from_amqp_keeps_its_delivery_limit_and_its_length_limit() {
    let broker = Broker::start().await;
    let (client, sqs) = (broker.client().await, broker.sqs());
    let limits = [
        ("x-delivery-limit", 0.into()),
        ("x-max-length", 1.into()),
        ("x-overflow", string("reject-publish")),
    ];
    client.declare_with("jobs", arguments(limits)).await;

    let entries = ["a", "b"].map(|id| json!({ "Id": id, "MessageBody": id }));
    let sent =
        sqs.call("SendMessageBatch", json!({ "QueueUrl": "jobs", "Entries": entries })).await;
    sqs.try_receive("jobs", 0, 0).await.unwrap();

    assert_eq!(
        [&sent["Successful"][0]["Id"], &sent["Failed"][0]["Id"], &sent["Failed"][0]["Code"]],
        ["a", "b", "RequestThrottled"]
    );
    broker.queue("jobs").wait_for("messages_parked", 1).await;
}

#[tokio::test]
async fn attributes_and_tags_outlast_a_crash() {
    let (mut broker, sqs) = start_with(&[]).await;
    let policy =
        json!({ "deadLetterTargetArn": sqs.create("dead", json!({})).await, "maxReceiveCount": 3 })
            .to_string();
    sqs.call("SetQueueAttributes", json!({ "QueueUrl": "jobs", "Attributes": { "VisibilityTimeout": "5", "RedrivePolicy": policy } })).await;
    sqs.call("TagQueue", json!({ "QueueUrl": "jobs", "Tags": { "équipe": "mail" } })).await;

    broker.crash_and_restart().await;

    let (sqs, api) = (broker.sqs(), broker.api());
    let attributes = sqs.attributes("jobs").await;
    assert_eq!([&attributes["VisibilityTimeout"], &attributes["RedrivePolicy"]], ["5", &policy]);
    assert_eq!(
        sqs.call("ListQueueTags", json!({ "QueueUrl": "jobs" })).await["Tags"],
        json!({ "équipe": "mail" })
    );
    assert_eq!(api.get("advice").await, json!([]));
    sqs.call(
        "SetQueueAttributes",
        json!({ "QueueUrl": "jobs", "Attributes": { "RedrivePolicy": "" } }),
    )
    .await;
    assert_eq!(api.get("queues/%2f/jobs").await["delivery_limit"], "unlimited");
}

#[tokio::test]
async fn move_task_goes_to_its_destination_at_its_rate_and_can_be_cancelled() {
    let (broker, sqs) = start_with(&[]).await;
    let (source, to) = (sqs.create("dead", json!({})).await, sqs.create("jobs", json!({})).await);
    broker
        .client()
        .await
        .put_many("dead", &crate::support::numbers(100), BasicProperties::default())
        .await;
    let request =
        json!({ "SourceArn": source, "DestinationArn": to, "MaxNumberOfMessagesPerSecond": 2 });
    let task = sqs.call("StartMessageMoveTask", request.clone()).await;
    assert_eq!(sqs.refusal("StartMessageMoveTask", request).await, "InvalidParameterValue");
    eventually("a move", async || (broker.queue("jobs").count("messages").await > 0).then_some(()))
        .await;

    let moved =
        sqs.call("CancelMessageMoveTask", task.clone()).await["ApproximateNumberOfMessagesMoved"]
            .as_u64()
            .unwrap();

    assert_eq!(
        [
            broker.queue("jobs").count("messages").await,
            broker.queue("dead").count("messages_ready").await
        ],
        [moved, 100 - moved]
    );
    assert_eq!(
        sqs.call("ListMessageMoveTasks", json!({ "SourceArn": source })).await["Results"][0]["Status"],
        "CANCELLED"
    );
    assert_eq!(sqs.refusal("CancelMessageMoveTask", task).await, "ResourceNotFoundException");
}

#[tokio::test]
async fn what_would_only_pretend_to_protect_is_refused() {
    let (_broker, sqs) = start_with(&[]).await;

    for attributes in [
        json!({ "Policy": "{}" }),
        json!({ "KmsMasterKeyId": "alias/aws/sqs" }),
        json!({ "SqsManagedSseEnabled": "true" }),
    ] {
        let request = json!({ "QueueName": "new", "QueueUrl": "jobs", "Attributes": attributes });
        for action in ["CreateQueue", "SetQueueAttributes", "AddPermission"] {
            assert_eq!(sqs.refusal(action, request.clone()).await, "UnsupportedOperation");
        }
    }
    let closed = sqs
        .create("closed", json!({ "RedriveAllowPolicy": r#"{"redrivePermission":"denyAll"}"# }))
        .await;
    let attributes =
        json!({ "RedrivePolicy": json!({ "deadLetterTargetArn": closed }).to_string() });
    assert_eq!(
        sqs.refusal("SetQueueAttributes", json!({ "QueueUrl": "jobs", "Attributes": attributes }))
            .await,
        "InvalidParameterValue"
    );
}

/// Returns its id too.
async fn add_key(broker: &Broker, words: &[&str]) -> (Sqs, String) {
    let added = broker.run(&[&["users", "keys", "add", "--json"], words].concat(), "").await;
    let key: Value = serde_json::from_str(&added.stdout).expect(&added.stderr);
    let [id, secret] = ["id", "secret"].map(|field| key[field].as_str().unwrap());
    assert!(
        !broker.run(&["users", "keys", "--json"], "").await.stdout.contains(secret)
            && !broker.log().contains(secret)
    );
    (broker.sqs().with_key(id, secret), id.into())
}

#[tokio::test]
async fn key_has_the_permissions_of_its_user_until_it_is_deleted() {
    let (broker, guest) = start_with(&["job"]).await;
    guest.create("private", json!({})).await;
    broker.api().add_user("reader", "", ["", "", "^jobs$"]).await;
    let (sqs, id) = add_key(&broker, &["reader"]).await;

    assert_eq!(sqs.next("jobs").await["Body"], "job");
    assert_eq!(sqs.call("ListQueues", json!({})).await["QueueUrls"].as_array().unwrap().len(), 1);
    let request =
        json!({ "QueueUrl": "jobs", "QueueName": "new", "MessageBody": "x", "Tags": { "a": "b" } });
    for action in ["SendMessage", "CreateQueue", "DeleteQueue", "SetQueueAttributes", "TagQueue"] {
        assert_eq!(sqs.refusal(action, request.clone()).await, "AccessDenied", "{action}");
    }
    assert_eq!(sqs.try_receive("private", 0, 0).await.unwrap_err(), "AccessDenied");
    assert_eq!(sqs.refusal("PurgeQueue", json!({ "QueueUrl": "private" })).await, "AccessDenied");
    assert_eq!(
        sqs.with_key(&id, "wrong").refusal("ListQueues", json!({})).await,
        "SignatureDoesNotMatch"
    );

    broker.run(&["users", "keys", "delete", &id, "--yes"], "").await.assert_succeeded();
    assert_eq!(sqs.refusal("ListQueues", json!({})).await, "InvalidClientTokenId");
}

#[tokio::test]
async fn key_reaches_only_its_vhost_and_goes_with_its_user() {
    let (broker, _) = start_with(&[]).await;
    let api = broker.api();
    api.put("vhosts/shop", json!({})).await;
    api.add_user("ada", "", [".*"; 3]).await;
    api.put("permissions/shop/ada", json!({ "configure": ".*", "write": ".*", "read": ".*" }))
        .await;
    let (sqs, _) = add_key(&broker, &["ada", "--vhost", "shop"]).await;

    assert_eq!(
        sqs.refusal("GetQueueUrl", json!({ "QueueName": "jobs" })).await,
        "QueueDoesNotExist"
    );
    sqs.create("own", json!({})).await;
    api.get("queues/shop/own").await;

    api.delete("users/ada").await;
    api.add_user("ada", "", [".*"; 3]).await;
    assert_eq!(sqs.refusal("ListQueues", json!({})).await, "InvalidClientTokenId");
}

#[tokio::test]
async fn guest_key_goes_with_the_password_that_everybody_knows() {
    let (broker, sqs) = start_with(&[]).await;
    broker.api().request("POST", "definitions", broker.get("definitions").await).await;
    sqs.attributes("jobs").await;

    broker.api().put("users/guest", json!({ "password": "private" })).await;

    assert_eq!(sqs.refusal("ListQueues", json!({})).await, "InvalidClientTokenId");
}

#[tokio::test]
async fn expired_message_is_deleted_and_not_dead_lettered() {
    let (broker, sqs) = start_with(&[]).await;
    let policy = json!({ "deadLetterTargetArn": sqs.create("dead", json!({})).await }).to_string();
    sqs.call(
        "SetQueueAttributes",
        json!({ "QueueUrl": "jobs", "Attributes": { "RedrivePolicy": policy } }),
    )
    .await;
    sqs.send("jobs", "old").await;

    broker.api().set_policy("jobs", json!({ "message-ttl": 1 })).await;

    broker.queue("jobs").wait_for("messages", 0).await;
    assert_eq!(
        [
            broker.queue("jobs").dropped("expired").await,
            broker.queue("dead").count("messages").await
        ],
        [1, 0]
    );
}

#[tokio::test]
async fn queue_does_not_expire_while_a_message_is_hidden() {
    let (broker, sqs) = start_with(&["job"]).await;
    let job = sqs.next("jobs").await;

    broker.api().set_policy("jobs", json!({ "expires": 20 })).await;
    broker.client().await.let_pass(100).await;

    sqs.hide("jobs", &job, 600).await.unwrap();
}

#[tokio::test]
async fn folder_with_another_first_user_has_no_guest_key() {
    let variables = [("WARREN_DEFAULT_USER", "guest"), ("WARREN_DEFAULT_PASSWORD", "not guest")];
    let broker = Broker::start_in(tempfile::TempDir::new().unwrap(), &[], &variables).await;

    assert_eq!(broker.sqs().refusal("ListQueues", json!({})).await, "InvalidClientTokenId");
}

#[tokio::test]
async fn bench_moves_every_message_and_cleans_up() {
    let broker = Broker::start().await;
    let url = format!("http://{}", broker.address("sqs"));

    let bench =
        broker.run(&["bench", "sqs", "--sqs-url", &url, "--count", "1005", "--json"], "").await;

    assert_eq!(
        serde_json::from_str::<Value>(&bench.stdout).expect(&bench.stderr)["messages"],
        1005
    );
    assert_eq!(broker.get("queues").await, json!([]));
}
