"""Delays while the wall clock is set, which libfaketime does for the broker alone."""

import time
from pathlib import Path

import pika
import pytest

from conftest import Broker

DAY = 24 * 60 * 60


def set_clock(folder, seconds_ahead):
    (folder / "next").write_text(f"{seconds_ahead:+}")
    (folder / "next").replace(folder / "offset")


def start(folder):
    return Broker(
        folder,
        LD_PRELOAD=str(next(Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1"))),
        FAKETIME_TIMESTAMP_FILE=str(folder / "offset"),
        FAKETIME_NO_CACHE="1",
        FAKETIME_DONT_FAKE_MONOTONIC="1",
    )


def open_jobs(broker):
    channel = broker.connect().channel()
    channel.confirm_delivery()
    channel.queue_declare("jobs", durable=True)
    return channel


def publish(channel, body, **headers):
    headers = {f"x-opt-delivery-{name}": int(seconds * 1000) for name, seconds in headers.items()}
    channel.basic_publish("", "jobs", body, pika.BasicProperties(headers=headers))


def take_until(channel, last):
    bodies = []
    for method, _, body in channel.consume("jobs", inactivity_timeout=30):
        assert method, f"only {bodies} came"
        channel.basic_ack(method.delivery_tag)
        bodies.append(body)
        if body == last:
            channel.connection.close()
            return bodies


@pytest.mark.parametrize("step", [DAY, -DAY])
def test_a_step_fires_nothing_early_or_twice_and_holds_nothing_back(tmp_path, step):
    set_clock(tmp_path, 0)
    with start(tmp_path) as broker:
        channel = open_jobs(broker)
        publish(channel, b"in an hour", delay=3600)
        publish(channel, b"before", delay=0.5)
        set_clock(tmp_path, step)
        due = time.time() + 1
        publish(channel, b"by the new clock", time=due + step)
        assert take_until(channel, b"by the new clock") == [b"before", b"by the new clock"]
        assert time.time() > due - 0.002

    set_clock(tmp_path, -2 * DAY)
    with start(tmp_path) as broker:
        channel = open_jobs(broker)
        publish(channel, b"after a restart", delay=0.1)
        assert take_until(channel, b"after a restart") == [b"after a restart"]

    set_clock(tmp_path, DAY)
    with start(tmp_path) as broker:
        assert take_until(open_jobs(broker), b"in an hour") == [b"in an hour"]
