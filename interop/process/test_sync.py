"""A confirm from a durable queue means that the message is on disk, as the kernel saw it."""

import re
import subprocess
from os import environ

import pytest
from pika.exceptions import AMQPConnectionError

from conftest import Broker
from syscalls import SYNCS, WRITES, read_calls, strace

# A whole basic.ack frame on any channel, up to the delivery tag that it carries.
ACK = re.compile(rb"\x01..\x00\x00\x00\x0d\x00\x3c\x00\x50(.{8})", re.DOTALL)


def body(number):
    return f"<message {number}>"


def confirmed_early(trace, count):
    """Of the messages 1 to `count`, those that were not written and then synced before their confirm."""
    calls = read_calls(trace)
    writes = [call for call in calls if call.name in WRITES]
    stores = [call for call in writes if call.target.startswith("/")]
    syncs = [call for call in calls if call.name in SYNCS]
    acks = [
        (int.from_bytes(tag), call)
        for call in writes
        if call.target.startswith("socket:")
        for tag in ACK.findall(call.data)
    ]

    def is_safe(number):
        confirm = next(call for tag, call in acks if tag >= number)
        return any(
            sync.target == store.target and store.ended < sync.began and sync.ended < confirm.began
            for store in stores
            if body(number).encode() in store.data
            for sync in syncs
        )

    return [number for number in range(1, count + 1) if not is_safe(number)]


def publish_one_at_a_time(folder, count, **queue):
    """Returns the trace. The messages are not marked persistent, which must make no difference."""
    trace = folder / "trace"
    with Broker(folder, under=strace(trace)) as broker, broker.connect() as connection:
        channel = connection.channel()
        channel.confirm_delivery()
        channel.queue_declare("jobs", **queue)
        for number in range(1, count + 1):
            channel.basic_publish("", "jobs", body(number))
    return trace


@pytest.mark.parametrize("kind", ["classic", "quorum"])
def test_each_publish_is_synced_before_its_confirm(tmp_path, kind):
    trace = publish_one_at_a_time(tmp_path, 20, durable=True, arguments={"x-queue-type": kind})
    assert confirmed_early(trace, 20) == []


@pytest.mark.parametrize("threads", ["0", "2"])
def test_publishes_that_arrive_during_a_sync_wait_for_the_next(tmp_path, threads):
    count, trace = 10_000, tmp_path / "trace"
    with Broker(tmp_path, "--connection-threads", threads, under=strace(trace)) as broker:
        lines = "".join(body(number) + "\n" for number in range(1, count + 1))
        publish = [environ["WARREN"], "publish", "--url", f"amqp://127.0.0.1:{broker.port}", "jobs"]
        subprocess.run(publish, input=lines, text=True, check=True)
    assert confirmed_early(trace, count) == []


def test_this_check_can_fail_as_it_does_for_a_transient_queue(tmp_path):
    trace = publish_one_at_a_time(tmp_path, 20, durable=False)
    assert confirmed_early(trace, 20) != []


def test_a_failed_sync_confirms_nothing_and_stops_the_broker(tmp_path):
    # strace counts calls for each thread, and only the log's makes this many.
    failing = ["strace", "-f", "-o", "/dev/null", "-e", "trace=fdatasync", "-e", "inject=fdatasync:error=EIO:when=30"]
    broker, confirmed = Broker(tmp_path, under=failing), 0
    channel = broker.connect().channel()
    channel.confirm_delivery()
    channel.queue_declare("jobs", durable=True)
    with pytest.raises(AMQPConnectionError):
        while confirmed < 100:
            channel.basic_publish("", "jobs", body(confirmed))
            confirmed += 1
    assert 0 < confirmed < 30
    assert broker.process.wait(20) == 1

    with Broker(tmp_path) as broker, broker.connect() as connection:
        channel = connection.channel()
        assert [channel.basic_get("jobs")[2].decode() for _ in range(confirmed)] == [body(n) for n in range(confirmed)]
