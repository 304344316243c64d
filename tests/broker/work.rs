//! `warren work`.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use lapin::BasicProperties;
use lapin::types::AMQPValue;
use rustix::process::Signal;
use serde_json::Value;

use crate::support::{Broker, Client, Relay, Worker, arguments, eventually, header, string};

async fn broker_with(jobs: &[&str]) -> (Broker, Client) {
    let broker = Broker::start().await;
    let client = broker.client().await;
    client.declare("jobs").await;
    client.put("jobs", jobs).await;
    (broker, client)
}

async fn wait_for(broker: &Broker, figure: &str, count: u64) {
    let has = async || {
        let (_, queue) = broker.try_get("queues/%2f/jobs").await?;
        (queue[figure] == count).then_some(())
    };
    eventually(&format!("{figure} to be {count}"), has).await;
}

async fn parked(broker: &Broker) -> Vec<Value> {
    broker.get("queues/%2f/jobs/messages?state=parked").await.as_array().unwrap().clone()
}

#[tokio::test]
async fn job_fails_is_retried_is_parked_with_its_reason_and_succeeds_after_a_redrive() {
    let broker = Broker::start().await;
    let publish = ["publish", "jobs", "hello", "--queue-argument", "x-delivery-limit=2"];
    broker.run(&publish, "").await.assert_succeeded();
    let script =
        r#"echo "$(cat) $WARREN_ATTEMPT"; [ -e fixed ] || { echo "no mail server" >&2; exit 1; }"#;
    let mut worker = Worker::start(&broker.url(), "jobs", script);

    wait_for(&broker, "messages_parked", 1).await;
    assert_eq!(worker.lines("stdout"), ["hello 1", "hello 2", "hello 3"]);
    let said = ["no mail server", "warren: attempt 1 failed: exit status 1"];
    assert_eq!(worker.lines("stderr")[..2], said);
    let list = broker.run(&["dead", "list", "jobs"], "").await.stdout;
    assert!(list.contains("no mail server") && list.contains("hello"), "{list}");

    worker.create("fixed");
    let redrive = broker.run(&["dead", "redrive", "jobs"], "").await;

    assert_eq!(redrive.stdout, "redrove 1 parked message\n");
    assert_eq!(worker.output(4).await[3..], ["hello 1"]);
    worker.stop().await;
    broker.client().await.delete_if_empty("jobs").await.unwrap();
}

#[tokio::test]
async fn reason_is_the_end_of_standard_error_or_else_how_the_command_ended() {
    let broker = Broker::start().await;
    let script = "case $(cat) in
        status) exit 3;;
        signal) kill -9 $$;;
        long) seq 50000 >&2; exit 1;;
    esac";
    let worker = Worker::start(&broker.url(), "jobs --queue-argument x-delivery-limit=0", script);
    wait_for(&broker, "consumers", 1).await;

    broker.client().await.put("jobs", &["status", "signal", "long"]).await;

    wait_for(&broker, "messages_parked", 3).await;
    let parked = parked(&broker).await;
    let errors = Vec::from_iter(parked.iter().map(|message| message["error"].as_str().unwrap()));
    assert_eq!(errors[..2], ["exit status 3", "signal 9 (SIGKILL)"]);
    assert!(errors[2].len() == 4096 && errors[2].ends_with("\n49999\n50000"), "{}", errors[2]);
    assert_eq!(worker.lines("stderr").len(), 50_000 + 3);
}

#[tokio::test]
async fn largest_body_arrives_whole_and_need_not_be_read() {
    let body = "x".repeat(16 << 20);
    let (broker, client) = broker_with(&[&body, &body]).await;
    let script = "if [ -e once ]; then echo unread; else touch once; wc -c; fi";

    let mut worker = Worker::start(&broker.url(), "jobs", script);

    assert_eq!(worker.output(2).await, ["16777216", "unread"]);
    worker.stop().await;
    client.delete_if_empty("jobs").await.unwrap();
}

#[tokio::test]
async fn child_left_in_the_background_does_not_hold_the_job_up() {
    let (broker, _) = broker_with(&[&"x".repeat(1 << 20)]).await;
    let script = "exec 3<&0; (await later; echo late >&2) <&3 &";

    let worker = Worker::start(&broker.url(), "jobs", script);

    wait_for(&broker, "messages", 0).await;
    worker.create("later");
    worker.wait_for_error("late").await;
}

#[tokio::test]
async fn properties_and_headers_are_variables_unless_they_cannot_be() {
    let (broker, client) = broker_with(&[]).await;
    let headers = arguments([
        ("tenant-id", string("acme")),
        ("a=b é", 7.into()),
        ("nested", AMQPValue::FieldTable(arguments([("ok", true.into())]))),
        ("nul", string("a\0b")),
        ("x-delivery-count", 9.into()),
    ]);
    let properties = BasicProperties::default()
        .with_headers(headers)
        .with_message_id("m1".into())
        .with_priority(3);
    client.publish_with("", "jobs", "", properties).await;

    let script = "env | grep ^WARREN_ | grep -v -e URL -e COUNT | sort >variables; echo done";
    let worker = Worker::start(&broker.url(), "jobs", script);

    worker.output(1).await;
    let expected = [
        "WARREN_ATTEMPT=1",
        "WARREN_EXCHANGE=",
        "WARREN_HEADER_A_B___=7",
        r#"WARREN_HEADER_NESTED={"ok":true}"#,
        "WARREN_HEADER_TENANT_ID=acme",
        "WARREN_MESSAGE_ID=m1",
        "WARREN_PRIORITY=3",
        "WARREN_QUEUE=jobs",
        "WARREN_REDELIVERED=false",
        "WARREN_ROUTING_KEY=jobs",
    ];
    assert_eq!(worker.lines("variables"), expected);
}

#[tokio::test]
async fn header_too_large_for_the_environment_is_left_out() {
    let broker = Broker::start().await;
    let huge = format!("huge={}", "x".repeat(100_000));
    let publish = ["publish", "jobs", "hello", "--header", &huge, "--header", "small=1"];
    broker.run(&publish, "").await.assert_succeeded();

    let worker = Worker::start(&broker.url(), "jobs", "env | grep ^WARREN_HEADER_");

    assert_eq!(worker.output(1).await, ["WARREN_HEADER_SMALL=1"]);
}

#[tokio::test]
async fn lease_lasts_while_the_worker_lives_and_no_longer() {
    let (broker, client) = broker_with(&["slow"]).await;
    let script = "echo started; sleep 4; echo still at it; await end";
    let worker = Worker::start(&broker.url(), "jobs --lease 1500ms", script);

    worker.output(2).await;
    assert_eq!(client.ready("jobs").await, 0);

    worker.signal(Signal::STOP);
    let again = client.get("jobs").await;
    assert_eq!(header(&again, "x-delivery-count"), Some(&AMQPValue::LongLongInt(1)));
}

#[tokio::test]
async fn stop_finishes_the_running_jobs_and_takes_no_more() {
    let (broker, client) = broker_with(&["a", "b", "c", "d", "e"]).await;
    let script = "echo started; await end; echo finished";
    let mut worker = Worker::start(&broker.url(), "jobs --concurrency 3", script);
    worker.output(3).await;

    worker.signal(Signal::INT);
    wait_for(&broker, "consumers", 0).await;
    worker.create("end");

    assert_eq!(worker.exit_code().await, Some(0));
    assert_eq!(worker.lines("stdout"), [["started"; 3], ["finished"; 3]].concat());
    let rest = client.take_all("jobs").await;
    assert_eq!(Vec::from_iter(rest.iter().map(|job| job.redelivered)), [false, false]);
}

#[tokio::test]
async fn second_signal_kills_the_job_and_its_children() {
    let (broker, client) = broker_with(&["endless"]).await;
    let mut worker = Worker::start(&broker.url(), "jobs", "await end & echo $!; wait");
    let status = format!("/proc/{}/status", worker.output(1).await[0]);

    worker.signal(Signal::TERM);
    worker.wait_for_error("finishing 1 job").await;
    worker.signal(Signal::TERM);

    assert_eq!(worker.exit_code().await, Some(1));
    let is_dead = || fs::read_to_string(&status).ok().is_none_or(|text| text.contains("zombie"));
    eventually("the child to die", async || is_dead().then_some(())).await;
    assert!(client.get("jobs").await.redelivered);
}

#[tokio::test]
async fn job_of_a_lost_connection_keeps_its_slot_and_acks_nothing() {
    let (broker, client) = broker_with(&["a"]).await;
    let relay = Relay::to(&broker).await;
    let script = r#"job=$(cat)$WARREN_ATTEMPT; echo $job; await $job"#;
    let worker = Worker::start(&relay.url, "jobs --concurrency 2", script);
    worker.output(1).await;

    relay.cut();
    assert_eq!(worker.output(2).await, ["a1", "a2"]);
    client.put("jobs", &["b"]).await;
    assert_eq!(client.ready("jobs").await, 1);

    // Both deliveries of "a" had tag 1.
    worker.create("a1");
    assert_eq!(worker.output(3).await, ["a1", "a2", "b1"]);
    assert_eq!(broker.get("queues/%2f/jobs").await["messages_unacknowledged"], 2);
}

#[tokio::test]
async fn worker_waits_for_a_broker_that_is_down() {
    let (mut broker, _) = broker_with(&["before"]).await;
    let relay = Relay::to(&broker).await;
    broker.kill().await;
    let mut worker = Worker::start(&relay.url, "jobs", "cat; echo");
    worker.wait_for_error("trying again").await;

    broker.start_again(&[]).await;

    assert_eq!(worker.output(1).await, ["before"]);
    worker.stop().await;
}

#[tokio::test]
async fn worker_declares_and_consumes_again_after_its_queue_is_deleted() {
    let (broker, client) = broker_with(&[]).await;
    let worker = Worker::start(&broker.url(), "jobs", "cat; echo");
    wait_for(&broker, "consumers", 1).await;

    client.delete("jobs").await;

    wait_for(&broker, "consumers", 1).await;
    client.put("jobs", &["again"]).await;
    assert_eq!(worker.output(1).await, ["again"]);
}

#[tokio::test]
async fn refused_login_vhost_or_argument_is_not_tried_again() {
    let broker = Broker::start().await;
    for (url, argument, words) in [
        (broker.url_for("guest:wrong", "%2f"), "a=1", "ACCESS_REFUSED"),
        (broker.url_for("guest:guest", "nowhere"), "a=1", "nowhere"),
        (broker.url(), "x-delivery-limit=many", "x-delivery-limit"),
    ] {
        let work = ["work", "jobs", "--url", &url, "--queue-argument", argument, "--", "true"];
        broker.run(&work, "").await.assert_failed_saying(&[words]);
    }
}

#[tokio::test]
async fn command_that_cannot_start_costs_at_most_one_attempt() {
    let (broker, client) = broker_with(&["a", "b", "c"]).await;
    let script = broker.folder().join("script");
    fs::write(&script, "#!/no/such/interpreter\n").unwrap();
    fs::set_permissions(&script, PermissionsExt::from_mode(0o755)).unwrap();

    for command in ["no-such-command", "./script"] {
        let work = broker.run(&["work", "jobs", "--concurrency", "3", "--", command], "").await;
        work.assert_failed_saying(&["cannot run", command]);
    }

    client.wait_until_ready("jobs", 3).await;
    let jobs = client.take_all("jobs").await;
    let failures = Vec::from_iter(jobs.iter().filter_map(|job| header(job, "x-delivery-count")));
    assert_eq!(failures, [&AMQPValue::LongLongInt(1)]);
}
