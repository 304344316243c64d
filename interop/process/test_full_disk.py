"""A small volume that fills up, by Warren's doing or by another program's."""

import contextlib
import os
import subprocess
import threading
import time

import pytest

from conftest import Broker

BODY = bytes(64 << 10)


@pytest.fixture
def volume(tmp_path):
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=256m", "none", tmp_path], check=True)
    yield tmp_path
    subprocess.run(["umount", "--lazy", tmp_path], check=True)


class Publisher(threading.Thread):
    """Publishes numbered messages, each after the last one's confirm, until it is told to stop."""

    def __init__(self, broker):
        super().__init__(daemon=True)
        self.channel = broker.connect().channel()
        self.channel.queue_declare("jobs", durable=True)
        self.channel.confirm_delivery()
        self.confirmed, self.limit = 0, float("inf")
        # pika runs the public callback only between calls, and a blocked publish is one long call.
        self.blocked = threading.Event()
        self.channel.connection._impl.add_on_connection_blocked_callback(lambda *_: self.blocked.set())

    def run(self):
        while self.confirmed < self.limit:
            self.channel.basic_publish("", "jobs", b"%08d" % self.confirmed + BODY)
            self.confirmed += 1

    def finish_after(self, more):
        self.limit = self.confirmed + more


def take(channel, first, count):
    channel.basic_qos(prefetch_count=50)
    deliveries = channel.consume("jobs", inactivity_timeout=20)
    for number in range(first, first + count):
        method, _, body = next(deliveries)
        assert body == b"%08d" % number + BODY
        channel.basic_ack(method.delivery_tag)
    channel.close()


def fill(volume):
    with open(volume / "hog", "wb", buffering=0) as hog, contextlib.suppress(OSError):
        while True:
            hog.write(BODY)


def wait_until(condition):
    deadline = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_most_of_the_volume_holds_messages_and_draining_lets_publishers_go_on(volume):
    with Broker(volume) as broker:
        publisher = Publisher(broker)
        publisher.start()
        assert publisher.blocked.wait(40)
        stored = publisher.confirmed
        assert stored * len(BODY) > 180 << 20

        publisher.finish_after(100)
        take(broker.connect().channel(), 0, stored + 100)
        publisher.join(20)
        assert publisher.confirmed == stored + 100


def test_a_disk_that_another_program_fills_is_still_delivered_from_and_loses_nothing(volume):
    with Broker(volume) as broker:
        publisher = Publisher(broker)
        publisher.start()
        wait_until(lambda: publisher.confirmed > 300)
        fill(volume)
        assert publisher.blocked.wait(20)
        take(broker.connect().channel(), 0, 100)

        publisher.finish_after(100)
        os.remove(volume / "hog")
        publisher.join(20)
        assert publisher.confirmed == publisher.limit

    with Broker(volume) as broker:
        take(broker.connect().channel(), 100, publisher.confirmed - 100)


def test_a_broker_starts_and_drains_on_a_disk_with_no_byte_free(volume):
    with Broker(volume) as broker:
        publisher = Publisher(broker)
        publisher.finish_after(1000)
        publisher.run()
    fill(volume)
    assert os.statvfs(volume).f_bavail == 0

    with Broker(volume) as broker:
        take(broker.connect().channel(), 0, 1000)
        publisher = Publisher(broker)
        publisher.finish_after(1)
        publisher.start()
        publisher.join(20)
        assert publisher.confirmed == 1
