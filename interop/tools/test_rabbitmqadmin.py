"""rabbitmqadmin v2, which refuses a whole answer for one missing field."""

import json
import os
import shlex
import subprocess
from functools import partial

import pytest
from pika.exceptions import ConnectionClosedByBroker

from conftest import Broker, until

BINDING = """--source events --destination-type queue --destination jobs --routing-key 'a/b #' --arguments '{"n":1}'"""
LINK = "--source events --destination-type exchange --destination amq.fanout --routing-key linked"
POLICY = """--pattern ^jobs --apply-to queues --definition '{"max-length":100}'"""

# Its kind, what names it, what else makes it, and a word that its row in the list has.
THINGS = [
    ("vhosts", "--name shop", "--description orders --default-queue-type quorum", "orders"),
    ("users", "--name ann", "--password secret --tags monitoring", "ann"),
    ("permissions", "--username ann", "--configure ^mine --read .* --write .*", "^mine"),
    ("user_limits", "--username ann --name max-connections", "--value 5", "max-connections"),
    ("vhost_limits", "--name max-queues", "--value 50", "max-queues"),
    ("queues", "--name jobs", """--type quorum --arguments '{"x-delivery-limit":3}'""", "jobs"),
    ("exchanges", "--name events", "--type topic", "events"),
    ("bindings", BINDING, "", "a/b"),
    ("bindings", LINK, "", "linked"),
    ("policies", "--name bounded", POLICY, "bounded"),
    ("operator_policies", "--name capped", POLICY, "capped"),
]


def rabbitmqadmin(broker, command, succeeds=True):
    target = ["--base-uri", f"http://{broker.addresses['http']}", "--username", "guest", "--password", "guest"]
    done = subprocess.run(
        [os.environ["RABBITMQADMIN"], *target, "--non-interactive", *shlex.split(command)],
        # Keeps it from the settings of whoever runs this.
        env={"HOME": "/nonexistent"},
        capture_output=True,
        text=True,
    )
    assert (done.returncode == 0) == succeeds, f"{command}: {done.stdout}{done.stderr}"
    return done.stdout + done.stderr


def declare_all(admin):
    for kind, name, rest, _ in THINGS:
        admin(f"{kind} declare {name} {rest}")


@pytest.fixture
def admin(broker):
    return partial(rabbitmqadmin, broker)


@pytest.fixture(scope="module")
def busy(tmp_path_factory):
    """Has one of everything, and a consumer that holds a message."""
    with Broker(tmp_path_factory.mktemp("busy")) as broker, broker.connect() as connection:
        declare_all(partial(rabbitmqadmin, broker))
        channel = connection.channel()
        channel.confirm_delivery()
        channel.queue_declare("", exclusive=True)
        channel.basic_consume("jobs", lambda *_: None, consumer_tag="worker")
        channel.basic_publish("", "jobs", "job")
        yield broker


@pytest.mark.parametrize(
    ("command", "shown"),
    [
        ("show overview", "Warren"),
        ("show churn", "connections opened"),
        ("list nodes", "NODE"),
        ("list connections", "AMQP 0-9-1"),
        ("list connections --page 1 --page-size 1", "AMQP 0-9-1"),
        ("list user_connections --username guest", "127.0.0.1"),
        ("list channels", "(1)"),
        ("list channels --page 1", "(1)"),
        ("list consumers", "worker"),
        ("list queues", "amq.gen-"),
        ("queues list --page 2 --page-size 1 --columns name,message_count", "jobs"),
        ("queues show --name jobs", "capped"),
        ("list exchanges --page 1 --page-size 2", "amq.direct"),
        ("list users --page 1 --page-size 1", "ann"),
        ("list user_limits --username ann", "max-connections"),
        ("list feature_flags", "quorum_queue"),
        ("policies list_matching_object --name jobs --type queues", "bounded"),
        ("operator_policies list_in --apply-to queues", "capped"),
        ("parameters list --component vhost-limits", "max-queues"),
        ("parameters list_all", "capped"),
        ("auth_attempts stats --node NODE", "amqp"),
        ("list deprecated_features", ""),
        ("list deprecated_features_in_use", ""),
        ("plugins list_all", ""),
        ("federation list_all_upstreams", ""),
        ("feature_flags enable --name quorum_queue", ""),
        ("feature_flags enable_all", ""),
        ("rebalance queues", ""),
    ],
)
def test_it_reads_the_answer(busy, command, shown):
    node = busy.api("GET", "overview")["node"]
    assert shown.replace("NODE", node) in rabbitmqadmin(busy, command.replace("NODE", node))


def test_health_checks(busy):
    port = busy.addresses["amqp"].split(":")[1]
    listening = [f"port_listener --port {port}", "protocol_listener --protocol amqp"]
    for check in ["local_alarms", "cluster_wide_alarms", "node_is_quorum_critical", *listening]:
        assert "passed" in rabbitmqadmin(busy, f"health_check {check}")
    for check in ["port_listener --port 1", "protocol_listener --protocol mqtt"]:
        assert "No active listener" in rabbitmqadmin(busy, f"health_check {check}", succeeds=False)


def test_health_checks_fail_during_an_alarm(tmp_path):
    with Broker(tmp_path, "--memory-watermark", "1KiB") as broker:
        until(lambda: broker.api("GET", "nodes")[0]["mem_alarm"])
        for check in ["local_alarms", "cluster_wide_alarms"]:
            assert "health check failed" in rabbitmqadmin(broker, f"health_check {check}", succeeds=False)


def test_every_kind_is_declared_listed_and_deleted(admin):
    declare_all(admin)
    for kind, name, _, shown in reversed(THINGS):
        assert shown in admin(f"{kind} list").replace(":", " ").split()
        admin(f"{kind} delete {name}")
        assert shown not in admin(f"{kind} list").replace(":", " ").split()
    admin("queues delete --name jobs", succeeds=False)
    admin("queues delete --name jobs --idempotently")


def test_parameters_are_set_and_cleared(admin):
    admin("""global_parameters set --name site --value '{"region":"north"}'""")
    assert "north" in admin("global_parameters list")
    admin("global_parameters clear --name site")
    assert "north" not in admin("global_parameters list")


def test_vhost_limits_are_parameters_too(admin):
    admin("""parameters set --component vhost-limits --name limits --value '{"max-queues":9}'""")
    assert "max-queues" in admin("vhost_limits list")
    admin("parameters clear --component vhost-limits --name limits")
    assert "max-queues" not in admin("vhost_limits list")


@pytest.mark.parametrize("algorithm", ["sha256", "sha512"])
def test_a_user_logs_in_with_the_password_that_it_hashed(broker, admin, algorithm):
    admin(f"users declare --name ann --password secret --hashing-algorithm {algorithm} --tags management")
    assert broker.api("GET", "whoami", login="ann:secret")["name"] == "ann"


@pytest.mark.parametrize("kind", ["policies", "operator_policies"])
def test_a_policy_is_edited(broker, admin, kind):
    admin("queues declare --name jobs")
    admin(f"{kind} declare --name bounded {POLICY}")
    admin(f"""{kind} patch --name bounded --definition '{{"message-ttl":5000}}'""")
    admin(f"{kind} update_definition --name bounded --definition-key message-ttl --new-value 7000")
    admin(f"{kind} delete_definition_keys --name bounded --definition-keys max-length")
    assert broker.api("GET", "queues/%2F/jobs")["effective_policy_definition"] == {"message-ttl": 7000}


def test_a_protected_vhost_stays(admin):
    admin("vhosts declare --name shop")
    admin("vhosts enable_deletion_protection --name shop")
    assert "protected" in admin("vhosts delete --name shop", succeeds=False)
    admin("vhosts disable_deletion_protection --name shop")
    admin("vhosts delete_multiple --name-pattern ^sh --approve")
    assert "shop" not in admin("vhosts list")


def test_stream_is_declared(admin, broker):
    admin("streams declare --name log --expiration 1D")
    stream = broker.api("GET", "queues/%2F/log")
    assert (stream["type"], stream["arguments"]["x-max-age"]) == ("stream", "1D")


def test_publish_get_and_purge(broker, admin):
    admin("queues declare --name jobs")
    assert "NOT routed" in admin("publish message --routing-key nowhere --payload lost")
    for payload in ["first", "second"]:
        admin(f"""publish message --routing-key jobs --payload {payload} --properties '{{"headers":{{"by":"ann"}}}}'""")
    got = admin("get messages --queue jobs --ack-mode ack_requeue_false")
    assert "first" in got and "ann" in got and "second" not in got
    assert broker.api("GET", "queues/%2F/jobs")["messages"] == 1
    admin("queues purge --name jobs")
    assert broker.api("GET", "queues/%2F/jobs")["messages"] == 0


@pytest.mark.parametrize("command", ["close --name '{name}'", "close_of_user --username {user}"])
def test_a_connection_is_closed(broker, admin, command):
    connection = broker.connect()
    admin("connections " + command.format(**broker.api("GET", "connections")[0]))
    with pytest.raises(ConnectionClosedByBroker, match="320"):
        until(lambda: connection.process_data_events(0.05))


def test_definitions_move_to_another_broker(busy, admin, tmp_path):
    file = tmp_path / "definitions.json"
    rabbitmqadmin(busy, f"definitions export --file {file}")
    admin(f"definitions import --file {file}")
    assert json.loads(admin("definitions export --stdout")) == json.loads(file.read_text())
    for kind, _, _, shown in THINGS:
        assert shown in admin(f"{kind} list")
    # With this it reads the file into its own types.
    admin("definitions export --stdout --transformations drop_empty_policies")


def test_definitions_move_to_another_vhost(busy, broker, admin, tmp_path):
    file = tmp_path / "definitions.json"
    rabbitmqadmin(busy, f"definitions export_from_vhost --file {file} --transformations drop_empty_policies")
    admin("vhosts declare --name copy")
    admin(f"--vhost copy definitions import_into_vhost --file {file}")
    queue = broker.api("GET", "queues/copy/jobs")
    assert (queue["policy"], queue["operator_policy"]) == ("bounded", "capped")
    assert len(broker.api("GET", "exchanges/copy/events/bindings/source")) == 2
