"""Queues, routing and administration; live updates; phones and proxies."""

import json
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

from conftest import press, until
from driver import HTTP_URL, api, log_in, open_channel


def test_queue_is_published_to_paused_purged_and_deleted(page, vhost):
    vhost.declare()
    page.goto(vhost.url("queue", "jobs"))

    for _ in range(2):
        page.get_by_label("Body").fill("two\nlines é")
        page.get_by_label("Headers").fill('{"tenant": "acme"}')
        press(page, "Publish")
    _, properties, body = vhost.channel.basic_get("jobs", auto_ack=True)
    assert (properties.headers["tenant"], body.decode()) == ("acme", "two\nlines é")
    press(page, "Pause")
    assert vhost.queue()["paused"]
    press(page, "Purge")
    press(page, "Yes, purge")
    expect(page.locator(".flash")).to_have_text("Purged 1 message from jobs.")
    press(page, "Delete")
    press(page, "Yes, delete")
    assert api("GET", "queues", vhost.name) == []


def test_queues_are_searched_sorted_and_paged(page, vhost):
    for number in range(60):
        vhost.declare(f"q{number:02}")
    vhost.publish("job", "q57")
    page.goto(vhost.url("queues"))
    names = page.locator("td a.name")

    page.get_by_role("link", name="Next").click()
    expect(names).to_have_text([f"q{number}" for number in range(50, 60)])
    page.get_by_role("link", name="Ready").click()
    expect(names.first).to_have_text("q57")
    page.keyboard.press("/")
    page.keyboard.type("q1\n")
    expect(names).to_have_count(10)


def test_key_is_tried_and_nothing_is_published(page, vhost):
    vhost.channel.exchange_declare("events", "topic")
    for queue, key in [("orders", "order.*"), ("all", "#"), ("users", "user.*")]:
        vhost.declare(queue)
        vhost.channel.queue_bind(queue, "events", key)
    page.goto(vhost.url("exchange", "events"))

    page.get_by_label("Routing key").fill("order.paid")
    press(page, "Try it")

    assert sorted(page.locator(".note a").all_inner_texts()) == ["all", "orders"]
    expect(page.locator(".node.reached")).to_have_count(2)
    assert vhost.queue("all")["messages"] == 0


def test_consumer_group_shows_its_lag_and_is_moved(page, vhost):
    vhost.channel.queue_declare("log", durable=True, arguments={"x-queue-type": "stream"})
    vhost.channel.basic_cancel(vhost.channel.basic_consume("log", print, arguments={"x-stream-group": "billing"}))
    for _ in range(7):
        vhost.publish("event", "log")
    page.goto(vhost.url("queue", "log"))
    lag = page.get_by_role("row", name="billing").locator(".number").first
    expect(lag).to_have_text("7")

    page.get_by_label("Where to move it").fill("5")
    press(page, "Move")
    press(page, "Yes, move")

    expect(lag).to_have_text("2")


def test_connection_is_closed(page, vhost):
    channel = open_channel(vhost.name, "stuck-worker")
    page.goto(vhost.url("connections"))

    page.get_by_role("link", name="stuck-worker").click()
    press(page, "Close")
    press(page, "Yes, close")

    with pytest.raises(Exception, match="Closed by guest in the console"):
        until(channel.connection.process_data_events)


def test_policy_is_set_and_the_queue_says_where_its_setting_comes_from(page, vhost):
    vhost.declare()
    page.goto(vhost.url("policies"))

    page.get_by_label("Name").fill("owners")
    page.get_by_label("Pattern").fill("^jobs$")
    page.get_by_label("Definition").fill('{"owner": "team-mail"}')
    press(page, "Save")

    page.goto(vhost.url("queue", "jobs"))
    expect(page.get_by_role("row", name="owner team-mail policy owners")).to_be_visible()
    expect(page.get_by_role("row", name="delivery-limit 0 argument")).to_be_visible()


def test_definitions_go_in_and_out(page, vhost):
    file = json.dumps({"queues": [{"vhost": vhost.name, "name": "imported", "durable": True}]}).encode()
    page.goto(f"{HTTP_URL}/definitions")

    page.locator("[type=file]").set_input_files({"name": "a.json", "mimeType": "application/json", "buffer": file})
    page.get_by_label("It may replace").check()
    press(page, "Import")
    page.goto(f"{HTTP_URL}/definitions")
    with page.expect_download() as download:
        page.get_by_role("button", name="Download").click()

    assert "imported" in [queue["name"] for queue in json.loads(download.value.path().read_text())["queues"]]


def test_live_update_keeps_the_selection_the_scroll_position_and_what_is_typed(page, vhost):
    vhost.declare()
    page.goto(vhost.url("queue", "jobs"))
    page.get_by_label("Body").fill("half a thou")
    scrolled = page.evaluate("scrollY")
    vhost.publish("first")
    expect(page.locator(".tile").first).to_contain_text("1")
    assert (page.evaluate("scrollY"), page.get_by_label("Body").input_value()) == (scrolled, "half a thou")
    expect(page.get_by_label("Body")).to_be_focused()
    assert scrolled > 0

    vhost.publish("second")
    page.goto(vhost.url("messages", "jobs", state="ready"))
    page.locator("td [type=checkbox]").first.check()
    vhost.channel.basic_get("jobs", auto_ack=True)
    expect(page.locator("#pulse")).to_have_text("Paused")
    expect(page.locator("tr:has(:checked) code")).to_have_text("first")
    page.locator("td [type=checkbox]").first.uncheck()
    expect(page.locator("td code")).to_have_text(["second"])


def test_no_page_is_wider_than_a_phone(page, vhost):
    name = "a-long-name." * 20
    vhost.declare(name)
    vhost.park("x" * 500, "y" * 500, name)
    page.set_viewport_size({"width": 360, "height": 740})

    lists = map(vhost.url, ["", "queues", "dead", "exchanges", "connections", "policies", "vhosts", "users"])
    for url in [*lists, vhost.url("queue", name), vhost.url("messages", name, state="parked")]:
        page.goto(url)
        assert page.evaluate("document.documentElement.scrollWidth") == 360, url


class Proxy(BaseHTTPRequestHandler):
    """Serves the broker under /ops/warren/, and rewrites nothing but the path."""

    def do_GET(self):
        if not self.path.startswith("/ops/warren/"):
            self.server.strays.append(self.path)
            return self.send_error(404)
        broker = HTTPConnection(urlsplit(HTTP_URL).netloc)
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        broker.request(self.command, self.path.removeprefix("/ops/warren"), body, dict(self.headers))
        answer = broker.getresponse()
        self.send_response_only(answer.status)
        for header in answer.getheaders():
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(answer.read())

    do_POST = do_GET


def test_shared_address_works_behind_a_path_prefix(visitor, vhost):
    vhost.declare()
    with ThreadingHTTPServer(("127.0.0.1", 0), Proxy) as proxy:
        proxy.strays = []
        Thread(target=proxy.serve_forever, daemon=True).start()
        url = vhost.url("queue", "jobs").replace(HTTP_URL, f"http://127.0.0.1:{proxy.server_port}/ops/warren")

        log_in(visitor, at=url)
        press(visitor, "Pause")

        expect(visitor).to_have_url(url)
        assert vhost.queue()["paused"]
        assert (proxy.strays, [cookie["path"] for cookie in visitor.context.cookies()]) == ([], ["/ops/warren"])
        proxy.shutdown()
