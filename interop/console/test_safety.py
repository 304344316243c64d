"""What users type stays text, and nobody does more than they may."""

import json

import pytest
from playwright.sync_api import expect

from conftest import PASSWORD, press
from driver import HTTP_URL, api, log_in, open_channel

MARKUP = """"'></pre></text></title><img class=planted src=x onerror=alert(1)>&amp;#?/é"""


def test_markup_stays_text_on_every_page(page, vhost):
    vhost.declare(MARKUP, **{"x-owner": MARKUP, MARKUP: MARKUP})
    vhost.channel.exchange_declare(MARKUP, "direct")
    vhost.channel.queue_bind(MARKUP, MARKUP, MARKUP)
    vhost.park(MARKUP, MARKUP, MARKUP, **{MARKUP: MARKUP})
    api("PUT", "policies", vhost.name, MARKUP, body={"pattern": "none", "definition": {"owner": MARKUP}})
    reader = open_channel(vhost.name, MARKUP)
    reader.basic_consume(MARKUP, print, consumer_tag=MARKUP)

    def assert_is_text():
        expect(page.locator("main")).to_contain_text("<img class=planted")
        expect(page.locator(".planted")).to_have_count(0)

    lists = [vhost.url(name) for name in ["", "queues", "exchanges", "connections", "policies"]]
    details = [vhost.url("queue", MARKUP), vhost.url("exchange", MARKUP, key=MARKUP), vhost.url("dead", q=MARKUP)]
    for url in lists + details:
        page.goto(url)
        assert_is_text()
    for link in [".headline", "td a"]:
        with page.expect_navigation():
            page.locator(link).click()
        assert_is_text()
    expect(page.locator("pre")).to_have_text([MARKUP, MARKUP])
    press(page, "Drop")
    assert_is_text()
    press(page, "Yes, drop")
    expect(page.locator(".flash")).to_have_text(f"Deleted 1 message from {MARKUP}.")
    reader.connection.close()


def changes(vhost, user):
    """A form for every action."""
    place = {"vhost": vhost.name, "name": "jobs"}
    policy = {"vhost": vhost.name, "name": "kept", "pattern": ".*", "definition": '{"max-length": 0}'}
    connection = next(it["name"] for it in api("GET", "connections") if it["vhost"] == vhost.name)
    rights = {"vhost": vhost.name, "name": user, "configure": ".*", "write": ".*", "read": ".*"}
    return {
        **{action: place for action in ["publish", "pause", "resume", "purge", "delete-queue"]},
        **{action: {**place, "state": "parked", "whole": "yes"} for action in ["redrive", "drop"]},
        **{action: {"name": user, "tags": "administrator"} for action in ["set-user", "delete-user"]},
        **{action: rights for action in ["grant", "revoke"]},
        **{action: {"vhost": vhost.name, "description": "changed"} for action in ["set-vhost", "delete-vhost"]},
        **{action: policy for action in ["set-policy", "delete-policy"]},
        **{action: {**place, "group": "g", "offset": "first"} for action in ["move-group", "delete-group"]},
        "close": {"name": connection},
    }


@pytest.fixture
def state(vhost):
    vhost.declare()
    vhost.park("secret body", "secret error")
    vhost.publish("secret body")
    api("PUT", "policies", vhost.name, "kept", body={"pattern": "none", "definition": {"max-length": 1}})
    counts = ["messages", "messages_parked", "paused"]
    return lambda: (json.dumps(api("GET", "definitions"), sort_keys=True), [vhost.queue()[it] for it in counts])


def test_monitoring_user_sees_figures_and_changes_nothing(visitor, vhost, state):
    user = vhost.add_user("monitoring")
    before = state()
    log_in(visitor, user, PASSWORD)

    lists = map(vhost.url, ["", "queues", "dead", "connections", "policies", "vhosts"])
    for url in [vhost.url("queue", "jobs"), *lists]:
        assert visitor.goto(url).status == 200
        expect(visitor.locator("[name=action]")).to_have_count(0)
        assert "secret" not in visitor.content()
    for url in [vhost.url("messages", "jobs", state="parked"), vhost.url("users"), vhost.url("definitions")]:
        assert visitor.goto(url).status == 403

    token = visitor.locator("[name=token]").first.input_value()
    for action, fields in changes(vhost, user).items():
        form = {**fields, "action": action, "token": token, "confirmed": "yes"}
        assert visitor.request.post(f"{HTTP_URL}/act", form=form, max_redirects=0).status == 403, action
    assert state() == before


def test_cookie_alone_changes_nothing(page, vhost, state):
    user = vhost.add_user("management")
    before = state()

    for action, fields in changes(vhost, user).items():
        form = {**fields, "action": action, "token": "0" * 64, "confirmed": "yes"}
        assert page.request.post(f"{HTTP_URL}/act", form=form, max_redirects=0).status == 403, action
    assert page.request.delete(f"{HTTP_URL}/api/queues/{vhost.name}/jobs").status == 401
    assert state() == before


def test_login_expires_and_ends_with_a_logout_or_a_new_password(visitor, vhost):
    user = vhost.add_user("management")
    log_in(visitor, user, "wrong")
    expect(visitor.get_by_role("alert")).to_have_text("The user or the password is wrong.")
    log_in(visitor, user, PASSWORD)
    [cookie] = visitor.context.cookies()
    assert (cookie["httpOnly"], cookie["sameSite"]) == (True, "Lax") and cookie["expires"] > 0

    press(visitor, "Log out")
    visitor.context.add_cookies([cookie])
    log_in(visitor, user, PASSWORD)
    api("PUT", "users", user, body={"password": "another one"})

    expect(visitor.locator("#pulse")).to_have_text("Logged out")


@pytest.mark.parametrize("target", ["//127.0.0.2:1/", "http://127.0.0.2:1/", "/\\127.0.0.2:1", "../../x"])
def test_login_leads_only_into_the_console(visitor, target):
    form = {"user": "guest", "password": "guest", "next": target}
    assert visitor.request.post(f"{HTTP_URL}/login", form=form, max_redirects=0).headers["location"] == "./"
