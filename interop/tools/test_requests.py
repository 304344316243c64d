"""Requests of other tools and scripts, and entries in RabbitMQ's exports, that RabbitMQ accepts."""

import base64
import hashlib

import pytest


def test_keda_needs_no_right_to_messages(broker):
    broker.api("PUT", "users/keda", {"password": "secret", "tags": "monitoring"})
    broker.api("PUT", "permissions/%2F/keda", {"configure": "^$", "write": "^$", "read": "^$"})
    with broker.connect() as connection:
        channel = connection.channel()
        channel.confirm_delivery()
        channel.queue_declare("emails")
        channel.basic_publish("", "emails", "job")
        channel.basic_get("emails")
        assert broker.api("GET", "queues/%2F/emails", login="keda:secret")["messages"] == 1
    get = {"count": 1, "ackmode": "ack_requeue_true", "encoding": "auto"}
    assert broker.request("POST", "queues/%2F/emails/get", get, login="keda:secret")[0] == 401


@pytest.mark.parametrize(
    "check",
    [
        "healthchecks/node",
        "health/checks/below-node-connection-limit",
        "health/checks/metadata-store/initialized/with-data",
    ],
)
def test_a_probe_passes(broker, check):
    assert broker.api("GET", check) == {"status": "ok"}


def test_a_get_takes_numbers_as_text(broker):
    broker.api("PUT", "queues/%2F/jobs", {})
    get = {"count": "1", "truncate": "50000", "ackmode": "ack_requeue_true", "encoding": "auto"}
    assert broker.api("POST", "queues/%2F/jobs/get", get) == []


def test_definitions_are_uploaded_as_a_form(broker):
    """As `curl -F file=@definitions.json` does."""
    head = 'Content-Disposition: form-data; name="file"; filename="definitions.json"'
    form = f'--edge\r\n{head}\r\n\r\n{{"vhosts": [{{"name": "shop"}}]}}\r\n--edge--\r\n'
    broker.api("POST", "definitions", form.encode(), content_type="multipart/form-data; boundary=edge")
    broker.api("GET", "vhosts/shop")


# RabbitMQ exports this for a user that rabbitmqadmin has made with `--hashing-algorithm sha512`.
MISLABELLED_USER = {
    "name": "ann",
    "password_hash": base64.b64encode(b"salt" + hashlib.sha512(b"saltsecret").digest()).decode(),
    "hashing_algorithm": "rabbit_password_hashing_sha256",
    "tags": [],
}


@pytest.mark.parametrize(
    ("section", "entry"),
    [
        ("users", MISLABELLED_USER),
        ("vhosts", {"name": "logs", "metadata": {"default_queue_type": "stream"}}),
        ("exchanges", {"name": "nearby", "vhost": "/", "type": "x-local-random"}),
    ],
)
def test_what_rabbitmq_exports_does_not_stop_an_import(broker, section, entry):
    broker.api("POST", "definitions", {section: [entry], "queues": [{"name": "jobs", "vhost": "/"}]})
    broker.api("GET", "queues/%2F/jobs")
