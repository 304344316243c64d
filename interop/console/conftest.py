"""Each test has a vhost of its own, and fails on any error or request elsewhere in the browser."""

import time
import uuid
from urllib.parse import urlencode

import pika
import pytest

from driver import HTTP_URL, api, chromium, give_up, log_in, open_channel

PASSWORD = "correct horse"


def until(condition, seconds=15):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still {value!r}"
        time.sleep(0.02)
    return value


class Vhost:
    def __init__(self):
        self.name = f"v-{uuid.uuid4().hex[:8]}"
        api("PUT", "vhosts", self.name, body={})
        self.channel = open_channel(self.name)

    def url(self, page, name=None, **more):
        return f"{HTTP_URL}/{page}?" + urlencode({"vhost": self.name, **({"name": name} if name else {}), **more})

    def queue(self, name="jobs"):
        return api("GET", "queues", self.name, name)

    def declare(self, name="jobs", **arguments):
        self.channel.queue_declare(name, durable=True, arguments={"x-delivery-limit": 0, **arguments})

    def publish(self, body, queue="jobs", **headers):
        self.channel.basic_publish("", queue, body, pika.BasicProperties(headers=headers))

    def park(self, body, error, queue="jobs", **headers):
        before = self.queue(queue)["messages_parked"]
        self.publish(body, queue, **headers)
        give_up(self.channel, self.channel.basic_get(queue)[0].delivery_tag, error)
        until(lambda: self.queue(queue)["messages_parked"] > before)

    def add_user(self, tags, configure="", write="", read=""):
        user = f"{tags}-{self.name}"
        api("PUT", "users", user, body={"password": PASSWORD, "tags": tags})
        api("PUT", "permissions", self.name, user, body={"configure": configure, "write": write, "read": read})
        return user


@pytest.fixture(scope="session")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def vhost():
    vhost = Vhost()
    yield vhost
    vhost.channel.connection.close()
    api("DELETE", "vhosts", vhost.name)


@pytest.fixture
def visitor(browser):
    """A page that has not logged in."""
    page, faults = browser.new_page(), []
    page.set_default_timeout(15_000)
    page.on("pageerror", faults.append)
    page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
    page.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
    page.on("request", lambda request: request.url.startswith("http://127.0.0.") or faults.append(request.url))
    yield page
    page.close()
    assert faults == []


@pytest.fixture
def page(visitor):
    log_in(visitor)
    return visitor


def press(page, label):
    with page.expect_navigation():
        page.get_by_role("button", name=label, exact=True).first.click()
