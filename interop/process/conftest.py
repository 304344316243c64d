"""Starts Warren, in the network namespace that `run` has made."""

import os
import re
import signal
import subprocess

import pika
import pytest

# From the range that is set aside for documentation.
OUTSIDE_ADDRESS = "192.0.2.1"


def pytest_sessionstart():
    if os.getpid() != 1:
        raise pytest.UsageError("these checks change the network: start them with ./run")
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    subprocess.run(["ip", "address", "add", OUTSIDE_ADDRESS, "dev", "lo"], check=True)


class Broker:
    def __init__(self, folder, *flags, listen="127.0.0.1", under=(), **variables):
        serve = [os.environ["WARREN"], "serve", "--amqp-listen", f"{listen}:0", "--http-listen", "off", *flags]
        self.process = subprocess.Popen(
            [*under, *serve],
            cwd=folder,
            env={"PATH": os.environ["PATH"], **variables},
            stdout=subprocess.PIPE,
            text=True,
            process_group=0,
        )
        self.port = int(re.search(r"amqp://\S+:(\d+)", self.process.stdout.readline())[1])

    def connect(self, host="127.0.0.1", login="guest:guest"):
        return pika.BlockingConnection(pika.URLParameters(f"amqp://{login}@{host}:{self.port}/%2f"))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        # To the group, so that it reaches a broker that runs under another program.
        os.killpg(self.process.pid, signal.SIGTERM)
        self.process.communicate()
