"""Visibility timeouts and receipt handles."""

import time

import pytest

from harness import assert_elapsed, bodies, in_parallel, raises_modelled, receive_count, refused


def test_an_undeleted_message_returns_with_a_new_handle_and_a_higher_count(make_queue):
    queue = make_queue(VisibilityTimeout=2)
    queue.send("x")
    start = time.monotonic()
    first = queue.one()
    second = queue.one()
    assert_elapsed(start, 2)
    assert second["MessageId"] == first["MessageId"]
    assert second["ReceiptHandle"] != first["ReceiptHandle"]
    assert (receive_count(first), receive_count(second)) == (1, 2)


def test_change_visibility_holds_a_message_longer_and_zero_releases_it(queue):
    queue.send("x")
    message = queue.one(VisibilityTimeout=2)
    queue.hide(message, 600)
    assert queue.poll(3) == []
    with refused("InvalidParameterValue"):
        queue.hide(message, 43201)
    queue.release(message)
    assert receive_count(queue.one()) == 2


def test_a_made_up_handle_or_a_message_id_is_not_a_receipt_handle(queue):
    queue.send("x")
    message = queue.one()
    for handle in ("made-up", message["MessageId"]):
        with raises_modelled("ReceiptHandleIsInvalid"):
            queue.delete({"ReceiptHandle": handle})
        with raises_modelled("ReceiptHandleIsInvalid"):
            queue.release({"ReceiptHandle": handle})
    queue.expect_counts(in_flight=1)


@pytest.mark.documented
def test_deleting_with_a_stale_handle_succeeds_and_deletes_nothing(queue):
    """Amazon says the message "might not be deleted". Here its present holder always keeps it."""
    queue.send("x")
    stale = queue.one()
    queue.release(stale)
    current = queue.one()
    queue.delete(stale)
    queue.expect_counts(in_flight=1)
    queue.delete(current)
    queue.expect_counts()


def test_concurrent_receivers_never_hold_the_same_message(make_queue):
    queue = make_queue(VisibilityTimeout=600)
    sent = [f"{n:03}" for n in range(150)]
    for start in range(0, len(sent), 10):
        entries = [{"Id": body, "MessageBody": body} for body in sent[start : start + 10]]
        queue.call("send_message_batch", Entries=entries)
    held = []

    def receiver():
        while got := queue.poll(1, limit=3):
            held.extend(got)

    in_parallel(12, receiver)
    assert sorted(bodies(held)) == sent
    queue.expect_counts(in_flight=len(sent))
