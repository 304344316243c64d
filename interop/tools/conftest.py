"""Starts Warren, on ports that the system picks."""

import base64
import json
import os
import re
import socket
import subprocess
import time
from contextlib import ExitStack
from urllib.error import HTTPError
from urllib.request import ProxyHandler, Request, build_opener

import pika
import pytest

# Everything here is on loopback, whatever proxy the environment names.
urlopen = build_opener(ProxyHandler({})).open


def until(condition, seconds=15):
    """Returns the first true value of `condition`."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still {value!r}"
        time.sleep(0.05)
    return value


def free_ports(count):
    """For what has to be told its port."""
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


class Broker:
    def __init__(self, folder, *flags, amqp="127.0.0.1:0", **variables):
        listeners = [f"--amqp-listen={amqp}", "--http-listen=127.0.0.1:0", "--metrics-listen=127.0.0.1:0"]
        listeners.append("--sqs-listen=off")
        self.process = subprocess.Popen(
            [os.environ["WARREN"], "serve", *listeners, *flags],
            cwd=folder,
            env=variables,
            stdout=subprocess.PIPE,
            text=True,
        )
        self.addresses = dict(re.findall(r"(\w+)://(\S+)", self.process.stdout.readline()))
        assert self.addresses, "it did not start"

    def connect(self):
        return pika.BlockingConnection(pika.URLParameters(f"amqp://guest:guest@{self.addresses['amqp']}/%2f"))

    def request(self, method, path, body=None, login="guest:guest", content_type="application/json"):
        """Returns the status, and the JSON if there is any."""
        headers = {"Authorization": f"Basic {base64.b64encode(login.encode()).decode()}", "Content-Type": content_type}
        data = json.dumps(body).encode() if isinstance(body, dict) else body
        try:
            answer = urlopen(Request(f"http://{self.addresses['http']}/api/{path}", data, headers, method=method))
        except HTTPError as refusal:
            answer = refusal
        with answer:
            return answer.status, json.loads(answer.read() or "null")

    def api(self, method, path, body=None, **options):
        status, answer = self.request(method, path, body, **options)
        assert status < 300, f"{method} {path}: {status} {answer}"
        return answer

    def scrape(self, path="/metrics"):
        with urlopen(f"http://{self.addresses['metrics']}{path}") as answer:
            return answer.read().decode()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.terminate()
        self.process.communicate()


@pytest.fixture
def broker(tmp_path):
    with Broker(tmp_path) as broker:
        yield broker
