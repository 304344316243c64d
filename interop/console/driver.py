"""The ways to the broker: its API, AMQP, and a browser."""

import json
import os
import shutil
from base64 import b64encode
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import quote
from urllib.request import ProxyHandler, Request, build_opener

import pika
from pika.adapters.blocking_connection import BlockingChannel
from playwright.sync_api import Browser, Page, sync_playwright

HTTP_URL = os.environ["HTTP_URL"]


def api(method: str, *path: str, body: object = None) -> Any:
    url = f"{HTTP_URL}/api/" + "/".join(quote(part, safe="") for part in path)
    headers = {"Authorization": f"Basic {b64encode(b'guest:guest').decode()}", "Content-Type": "application/json"}
    request = Request(url, None if body is None else json.dumps(body).encode(), headers, method=method)
    # The broker is on loopback, whatever proxy the environment names.
    with build_opener(ProxyHandler({})).open(request) as answer:
        return json.loads(answer.read() or "null")


def open_channel(vhost: str = "/", name: str = "checks") -> BlockingChannel:
    parameters = pika.URLParameters(os.environ["AMQP_URL"])
    parameters.virtual_host, parameters.heartbeat = vhost, 0
    parameters.client_properties = {"connection_name": name}
    channel = pika.BlockingConnection(parameters).channel()
    channel.confirm_delivery()
    return channel


def give_up(channel: BlockingChannel, tag: int, error: str) -> None:
    """Fails a delivery as a worker does, with the reason."""
    channel.basic_publish("amq.warren.delivery", str(tag), b"", pika.BasicProperties(headers={"x-error": error}))
    channel.basic_nack(tag)


@contextmanager
def chromium() -> Iterator[Browser]:
    path = shutil.which("chromium")
    assert path, "no chromium: run apt-get install chromium"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=["--no-proxy-server"])


def log_in(page: Page, user: str = "guest", password: str = "guest", at: str = f"{HTTP_URL}/") -> None:
    page.goto(at)
    page.get_by_label("User").fill(user)
    page.get_by_label("Password").fill(password)
    page.get_by_role("button", name="Log in").click()
    page.wait_for_load_state()
