"""FIFO queues: order, group locks and deduplication."""

import time

import pytest

from harness import bodies, refused, string


@pytest.fixture
def fifo(make_queue):
    return make_queue(fifo=True)


def test_each_group_is_delivered_in_the_order_sent(fifo):
    for start in (0, 10):
        entries = [
            {"Id": f"{n}", "MessageBody": f"{n}", "MessageGroupId": f"g{n % 2}", "MessageDeduplicationId": f"{n}"}
            for n in range(start, start + 10)
        ]
        fifo.call("send_message_batch", Entries=entries)
    groups = {}
    for message in fifo.drain():
        assert message["Attributes"]["MessageDeduplicationId"] == message["Body"]
        groups.setdefault(message["Attributes"]["MessageGroupId"], []).append(int(message["Body"]))
    assert groups == {"g0": list(range(0, 20, 2)), "g1": list(range(1, 20, 2))}


def test_a_message_in_flight_blocks_its_own_group_only(fifo):
    fifo.send_to_group("a", "a1", "a2")
    head = fifo.one()
    assert head["Body"] == "a1"
    fifo.send_to_group("b", "b1")
    assert bodies(fifo.drain()) == ["b1"]
    fifo.delete(head)
    assert fifo.one()["Body"] == "a2"


def test_later_messages_do_not_overtake_one_whose_visibility_was_extended(fifo):
    fifo.send_to_group("g", "1", "2", "3")
    held = fifo.poll(5, VisibilityTimeout=2)
    assert bodies(held) == ["1", "2", "3"]
    fifo.hide(held[0], 600)
    time.sleep(2.5)
    assert fifo.poll(1) == []
    fifo.delete(held[0])
    assert bodies(fifo.drain()) == ["2", "3"]


def test_a_later_delayed_message_does_not_hide_an_earlier_visible_one(make_queue):
    fifo = make_queue(fifo=True, DelaySeconds=3)
    fifo.send_to_group("g", "ripe")
    time.sleep(3.2)
    fifo.send_to_group("g", "still delayed")
    assert bodies(fifo.poll(1)) == ["ripe"]


def test_a_repeated_deduplication_id_is_accepted_but_not_delivered(fifo):
    for body, token in (("first", "t1"), ("second", "t1"), ("first", "t2")):
        assert fifo.send(body, MessageGroupId="g", MessageDeduplicationId=token)["MessageId"]
    assert bodies(fifo.drain()) == ["first", "first"]


def test_content_based_deduplication_looks_at_the_body_alone(make_queue):
    fifo = make_queue(fifo=True, ContentBasedDeduplication=True)
    fifo.send("same", MessageGroupId="g")
    fifo.send("same", MessageGroupId="g", MessageAttributes={"differs": string("yes")})
    fifo.send("other", MessageGroupId="g")
    assert bodies(fifo.drain()) == ["same", "other"]


def test_a_fifo_send_needs_a_group_and_a_deduplication_id_and_no_delay_of_its_own(fifo):
    with refused("MissingParameter"):
        fifo.send("x", MessageDeduplicationId="t")
    with refused("InvalidParameterValue"):
        fifo.send("x", MessageGroupId="g")
    with refused("InvalidParameterValue"):
        fifo.send("x", MessageGroupId="g", MessageDeduplicationId="t", DelaySeconds=1)
    fifo.expect_counts()
