"""Stream queues over AMQP 0-9-1."""

import time
from datetime import UTC, datetime

import pytest

from harness import bodies

pytestmark = pytest.mark.stream


@pytest.fixture
def stream(mq):
    name = mq.queue("stream")
    mq.put(name, *"abcde")
    return name


def read_through(consumer, last):
    seen = [consumer.next().text]
    while seen[-1] != last:
        seen.append(consumer.next().text)
    return seen


def test_first_replays_everything_with_offsets_from_zero(mq, stream):
    messages = mq.read_stream(stream, "first").take(5)
    assert [(m.headers["x-stream-offset"], m.text) for m in messages] == list(enumerate("abcde"))


def test_acknowledged_messages_stay_for_other_readers(mq, stream):
    for _ in range(2):
        reader = mq.read_stream(stream, "first")
        messages = reader.take(5)
        assert bodies(messages) == list("abcde")
        messages[-1].ack(multiple=True)
        reader.channel.close()


def test_next_and_no_offset_both_start_with_new_messages(mq, stream):
    readers = [mq.read_stream(stream, "next"), mq.consume(stream, prefetch=10)]
    mq.put(stream, "new")
    assert [reader.next().text for reader in readers] == ["new", "new"]


def test_last_starts_near_the_end_and_includes_the_last_message(mq, stream):
    seen = "".join(read_through(mq.read_stream(stream, "last"), "e"))
    assert "bcde".endswith(seen)


def test_numeric_offset_starts_at_exactly_that_message_and_follows_the_stream(mq, stream):
    reader = mq.read_stream(stream, 3)
    mq.put(stream, "f")
    assert bodies(reader.take(3)) == ["d", "e", "f"]


def test_timestamp_offset_skips_messages_stored_before_it(mq, stream):
    boundary = int(time.time()) + 2
    mq.until(lambda: time.time() > boundary + 0.1)
    mq.put(stream, "new")
    assert mq.read_stream(stream, datetime.fromtimestamp(boundary, UTC)).next().text == "new"


def test_interval_offset_reaches_back_from_now(mq, stream):
    assert bodies(mq.read_stream(stream, "1h").take(5)) == list("abcde")


def test_prefetch_paces_a_stream_reader(mq, stream):
    reader = mq.read_stream(stream, "first", prefetch=2)
    first = reader.take(2)
    reader.assert_idle()
    first[-1].ack(multiple=True)
    assert bodies(reader.take(2)) == ["c", "d"]


def test_stream_keeps_route_properties_and_simple_headers(mq):
    x = mq.exchange("topic")
    stream = mq.bound(x, "#", kind="stream")
    props = {"content_type": "text/plain", "delivery_mode": 2, "correlation_id": "c", "reply_to": "r",
             "message_id": "m", "timestamp": 1_700_000_000, "type": "t", "app_id": "app"}
    headers = {"text": "v", "number": 7, "flag": True}
    mq.send(x, "a.b", "body", headers=headers, **props)
    message = mq.read_stream(stream, "first").next()
    assert (message.text, message.route) == ("body", (x, "a.b"))
    assert {name: getattr(message.props, name) for name in props} == props
    assert headers.items() <= message.headers.items()


@pytest.mark.parametrize("wanted", ["red", ["red", "green"]], ids=["one_value", "several_values"])
def test_filter_delivers_every_match_and_saves_traffic(mq, wanted):
    stream, colours = mq.queue("stream"), ["red", "blue", "green", "blue", "blue"] * 3 + ["red"]
    for n, colour in enumerate(colours):
        mq.put(stream, str(n), headers={"x-stream-filter-value": colour})
    seen = [int(n) for n in read_through(mq.read_stream(stream, "first", stream_filter=wanted), "15")]
    # A filter is allowed false positives, never false negatives.
    assert [n for n in seen if colours[n] in wanted] == [n for n, c in enumerate(colours) if c in wanted]
    assert len(seen) < len(colours)


def test_match_unfiltered_adds_messages_that_have_no_filter_value(mq):
    stream = mq.queue("stream")
    mq.put(stream, "plain")
    mq.put(stream, "red", headers={"x-stream-filter-value": "red"})
    reader = mq.read_stream(stream, "first", stream_filter="red", stream_match_unfiltered=True)
    assert bodies(reader.take(2)) == ["plain", "red"]
