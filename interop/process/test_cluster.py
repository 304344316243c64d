"""What takes strace or another address to show of a cluster."""

import subprocess
import time
from contextlib import ExitStack, contextmanager

import pytest
from pika.exceptions import ProbableAuthenticationError

from conftest import OUTSIDE_ADDRESS, Broker

PEERS = "a=127.0.0.1:7001,b=127.0.0.1:7002,c=127.0.0.1:7003"


@pytest.fixture
def nodes(tmp_path):
    """The first one leads."""
    with ExitStack() as stack:
        flags = [("--data-dir", name, "--node", name, "--peers", PEERS) for name in "abc"]
        secret = {"WARREN_CLUSTER_SECRET": str(tmp_path)}
        yield [stack.enter_context(Broker(tmp_path, *each, listen="0.0.0.0", **secret)) for each in flags]


@contextmanager
def slow_syncs(node, delay):
    command = ["strace", "-f", "-o", "/dev/null", "-e", "trace=fdatasync", "-p", str(node.process.pid)]
    with subprocess.Popen([*command, "-e", f"inject=fdatasync:delay_enter={delay}"], stderr=subprocess.PIPE) as strace:
        assert b"attached" in strace.stderr.readline()
        yield
        strace.terminate()


def confirming_channel(node):
    channel = node.connect().channel()
    channel.confirm_delivery()
    channel.queue_declare("jobs", durable=True)
    return channel


def test_a_remote_guest_is_refused_by_every_node(nodes):
    for node in nodes:
        node.connect().close()
        with pytest.raises(ProbableAuthenticationError, match="403"):
            node.connect(OUTSIDE_ADDRESS)


def test_a_confirm_waits_for_the_sync_of_a_majority(nodes):
    channel = confirming_channel(nodes[0])
    with slow_syncs(nodes[1], "200ms"), slow_syncs(nodes[2], "200ms"):
        for _ in range(3):
            began = time.monotonic()
            channel.basic_publish("", "jobs", "job")
            assert time.monotonic() - began >= 0.2


@pytest.mark.parametrize("stalled", [0, 1])
def test_one_stalled_disk_stops_no_confirms(nodes, stalled):
    channel = confirming_channel(nodes[2])
    with slow_syncs(nodes[stalled], "600s"):
        for _ in range(20):
            channel.basic_publish("", "jobs", "job")
    assert channel.queue_declare("jobs", passive=True).method.message_count == 20
