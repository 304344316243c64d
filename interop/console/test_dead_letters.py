"""From a failed job's error to its second chance."""

import os
import subprocess
from urllib.parse import urlsplit

from playwright.sync_api import expect

from conftest import press, until
from driver import log_in

WORKER = 'test -e "$0/up" || { echo "SMTP 451: the mail server is down" >&2; exit 1; }; cat >"$0/sent"'


def test_job_that_a_real_worker_failed_is_found_by_its_error_redriven_and_finished(visitor, vhost, tmp_path):
    vhost.declare()
    vhost.park("another job", "CardDeclined: insufficient funds")
    url = urlsplit(os.environ["AMQP_URL"])._replace(path=vhost.name).geturl()
    command = [os.environ["WARREN"], "work", "jobs", "--url", url, "--", "sh", "-c", WORKER, tmp_path]
    with subprocess.Popen(command) as worker:
        try:
            vhost.publish('{"to":"ada"}')
            until(lambda: vhost.queue()["messages_parked"] == 2)
            (tmp_path / "up").touch()

            log_in(visitor)
            visitor.get_by_role("navigation").get_by_role("link", name="Dead letters").click()
            visitor.get_by_role("searchbox").fill("mail server")
            press(visitor, "Search")
            expect(visitor.locator(".headline")).to_have_count(1)
            visitor.locator(".headline").click()
            visitor.get_by_role("link", name='{"to":"ada"}').click()
            expect(visitor.locator("pre.error")).to_contain_text("SMTP 451: the mail server is down")
            expect(visitor.locator("pre").last).to_have_text('{\n  "to": "ada"\n}')
            press(visitor, "Redrive")

            until(lambda: vhost.queue().get("message_stats", {}).get("ack") == 1)
        finally:
            worker.terminate()
    assert (tmp_path / "sent").read_text() == '{"to":"ada"}'
    assert vhost.queue()["messages_parked"] == 1


def test_group_is_dropped_only_after_a_yes_and_alone(page, vhost):
    vhost.declare()
    for order in range(3):
        vhost.park("job", f"order {1000 + order} is unknown")
    vhost.park("job", "HTTP 503")
    page.goto(vhost.url("dead"))

    press(page, "Drop")
    expect(page.get_by_role("heading")).to_have_text("Drop 3 parked messages?")
    page.get_by_role("link", name="No, go back").click()
    assert vhost.queue()["messages_parked"] == 4
    press(page, "Drop")
    vhost.park("came after the question", "order 2000 is unknown")
    page.request.get(vhost.url("dead"))
    press(page, "Yes, drop")

    page.goto(vhost.url("messages", "jobs", state="parked"))
    expect(page.locator("td code")).to_have_text(["job", "came after the question"])


def test_selection_is_redriven_and_an_empty_one_does_nothing(page, vhost):
    vhost.declare()
    for body in "abc":
        vhost.park(body, "failed")
    page.goto(vhost.url("messages", "jobs", state="parked"))

    press(page, "Redrive selected")
    expect(page.get_by_role("alert")).to_contain_text("No message is selected")
    page.get_by_role("link", name="Go back").click()
    page.locator("td [type=checkbox]").nth(1).check()
    press(page, "Redrive selected")

    expect(page.locator("td code")).to_have_text(["a", "c"])
    assert vhost.channel.basic_get("jobs", auto_ack=True)[2] == b"b"


def test_delayed_message_is_cancelled(page, vhost):
    vhost.declare()
    for body in "ab":
        vhost.publish(body, **{"x-opt-delivery-delay": 3_600_000})
    page.goto(vhost.url("queue", "jobs"))

    page.get_by_role("link", name="Delayed").click()
    page.get_by_role("link", name="b", exact=True).click()
    press(page, "Cancel")
    press(page, "Yes, cancel")

    expect(page.locator("td code")).to_have_text(["a"])
    assert vhost.queue()["messages_delayed"] == 1
