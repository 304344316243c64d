"""Malformed input from a buggy client costs that client its connection, and nobody else anything."""

import struct

import pytest
from pika.spec import Basic, Channel, Connection, Queue

from wire import (
    BODY,
    HEARTBEAT,
    METHOD,
    Disconnected,
    frame,
    header_frame,
    longstr,
    method_frame,
    properties,
    shortstr,
    table,
)

pytestmark = pytest.mark.bad_input


@pytest.fixture(autouse=True)
def q(mq):
    """A queue whose consumer must see nothing of the bad input, and must be served after it."""
    name = mq.queue()
    bystander = mq.consume(name, auto_ack=True)
    yield name
    mq.connect().channel().basic_publish("", name, "still serving")
    assert bystander.next().text == "still serving"


def publish_frame(ch, queue):
    return method_frame(ch, Basic.Publish(routing_key=queue))


def declare_frame(ch, queue, arguments):
    """queue.declare, passive, with an argument table that is already encoded."""
    fields = shortstr(queue.encode()) + b"\x01" + arguments
    return frame(METHOD, ch, struct.pack(">IH", Queue.Declare.INDEX, 0) + fields)


def nested_table(depth, innermost):
    encoded = innermost
    for _ in range(depth):
        encoded = table({b"": b"F" + encoded})
    return encoded


@pytest.mark.parametrize("greeting", [b"GET / HTTP/1.1\r\n\r\n", b"AMQP\x00\x00\x07\x07"], ids=["http", "version"])
def test_wrong_protocol_header_is_answered_with_a_supported_one(mq, greeting):
    client = mq.socket()
    client.write(greeting[:8])
    assert client.read(8).startswith(b"AMQP")
    with pytest.raises(Disconnected):
        client.read(1)


@pytest.mark.parametrize("step", [method_frame(0, Connection.Open("/")), method_frame(1, Channel.Open())],
                         ids=["connection_open", "channel_open"])
def test_skipping_the_login_ends_the_connection(mq, step):
    client = mq.socket()
    client.start()
    client.write(step)
    client.hung_up()


def test_bad_frame_end_is_501(wire):
    wire.write(method_frame(1, Channel.Open())[:-1] + b"\x00")
    assert wire.hung_up() == 501


def test_unknown_frame_type_is_501(wire):
    wire.write(frame(42, wire.channel(), b"junk"))
    assert wire.hung_up() == 501


def test_frame_above_the_negotiated_size_is_501(mq, q):
    client = mq.socket().handshake(frame_max=8192)
    ch = client.channel()
    client.write_doomed(publish_frame(ch, q) + header_frame(ch, 9000) + frame(BODY, ch, bytes(9000)))
    assert client.hung_up() == 501


def test_frame_announcing_four_gigabytes_is_501_without_waiting_for_them(wire):
    wire.write(struct.pack(">BHI", METHOD, wire.channel(), 0xFFFFFFFF) + b"x")
    assert wire.hung_up() == 501


def test_body_larger_than_declared_ends_the_connection(wire, q):
    ch = wire.channel()
    # The fault has to be noticed by the next method at the latest.
    wire.write(publish_frame(ch, q) + header_frame(ch, 3) + frame(BODY, ch, b"too long") + publish_frame(ch, q))
    assert wire.hung_up() in (501, 505)


@pytest.mark.parametrize("stray", [header_frame(1, 1), frame(BODY, 1, b"x")], ids=["header", "body"])
def test_content_without_a_publish_is_505(wire, stray):
    wire.channel()
    wire.write(stray)
    wire.connection_error(505)


def test_method_in_the_middle_of_content_is_505(wire, q):
    ch = wire.channel()
    wire.write(publish_frame(ch, q) + header_frame(ch, 10) + frame(BODY, ch, b"half") + publish_frame(ch, q))
    wire.connection_error(505)


def test_content_header_of_another_class_is_505(wire, q):
    ch = wire.channel()
    wire.write(publish_frame(ch, q) + header_frame(ch, 0, class_id=50))
    wire.connection_error(505)


def test_half_sent_message_is_discarded_when_the_socket_closes(mq, wire, q):
    ch = wire.channel()
    wire.write(publish_frame(ch, q) + header_frame(ch, 10) + frame(BODY, ch, b"half"))
    wire.drop()
    mq.pause()


@pytest.mark.parametrize("ids", [(999, 10), (60, 999)], ids=["class", "method"])
def test_unknown_class_or_method_ends_the_connection(wire, ids):
    wire.write(frame(METHOD, wire.channel(), struct.pack(">HH", *ids)))
    wire.hung_up()


def test_truncated_method_ends_the_connection(wire):
    wire.write(frame(METHOD, wire.channel(), struct.pack(">IH", Queue.Declare.INDEX, 0) + b"\x20short"))
    wire.hung_up()


@pytest.mark.parametrize("arguments", [
    struct.pack(">I", 100) + b"\x01kt\x01",
    longstr(b"\x01kS" + struct.pack(">I", 0xFFFFFFFF)),
    longstr(b"\x01k?\x00"),
    nested_table(15000, longstr(b"\x01kI\x00")),
], ids=["truncated_table", "truncated_value", "unknown_type", "truncated_deep_inside"])
def test_undecodable_table_ends_the_connection(wire, q, arguments):
    wire.write_doomed(declare_frame(wire.channel(), q, arguments))
    wire.hung_up()


def test_very_deeply_nested_arguments_are_accepted_or_refused_without_harm(wire, q):
    wire.write_doomed(declare_frame(wire.channel(), q, nested_table(15000, table({}))))
    try:
        wire.expect((Queue.DeclareOk, Channel.Close, Connection.Close))
    except Disconnected:
        pass


def test_very_deeply_nested_headers_are_accepted_or_refused_without_harm(mq, wire):
    x, ch = mq.exchange("headers"), wire.channel(confirm=True)
    mq.bound(x, match={"k": "v"})
    try:
        wire.publish(ch, x, "", b"m", properties(headers=nested_table(15000, table({}))))
        wire.expect((Basic.Ack, Basic.Nack, Channel.Close, Connection.Close))
    except (Disconnected, ConnectionError):
        pass


def test_truncated_header_table_ends_the_connection(wire, q):
    wire.publish(wire.channel(), "", q, b"m", properties(headers=struct.pack(">I", 100) + b"\x01kt"))
    wire.hung_up()


def test_method_on_an_unopened_channel_is_504(wire, q):
    wire.send(5, Basic.Get(queue=q))
    wire.connection_error(504, Basic.Get)


def test_content_on_an_unopened_channel_ends_the_connection(wire):
    wire.write(frame(BODY, 5, b"x"))
    assert wire.hung_up() in (504, 505)


@pytest.mark.parametrize("misplaced", [
    method_frame(0, Basic.Qos()), method_frame(1, Connection.Open("/")), frame(HEARTBEAT, 1, b""),
], ids=["channel_method_on_0", "connection_method_on_1", "heartbeat_on_1"])
def test_frame_on_the_wrong_kind_of_channel_ends_the_connection(wire, misplaced):
    wire.channel()
    wire.write(misplaced)
    assert wire.hung_up() in (501, 503, 504, 505)
