"""A frame-level AMQP 0-9-1 client, for what pika cannot send or does not show.

Method arguments are encoded by pika.spec; framing, properties and field tables are done here.
"""

import socket
import struct
from dataclasses import dataclass

import pika
from pika import spec
from pika.spec import Basic, Channel, Connection

DEADLINE = 20  # seconds to wait for something that must happen
PROTOCOL_HEADER = b"AMQP\x00\x00\x09\x01"
METHOD, HEADER, BODY, HEARTBEAT = 1, 2, 3, 8
NO_PROPERTIES = b"\0\0"
CAPABILITIES = {"authentication_failure_close": True, "consumer_cancel_notify": True, "basic.nack": True}
REPLY_NAMES = {
    403: "ACCESS_REFUSED", 404: "NOT_FOUND", 405: "RESOURCE_LOCKED", 406: "PRECONDITION_FAILED",
    501: "FRAME_ERROR", 502: "SYNTAX_ERROR", 503: "COMMAND_INVALID", 504: "CHANNEL_ERROR",
    505: "UNEXPECTED_FRAME", 530: "NOT_ALLOWED", 540: "NOT_IMPLEMENTED",
}
PROPERTY_NAMES = (
    "content_type content_encoding headers delivery_mode priority correlation_id reply_to "
    "expiration message_id timestamp type user_id app_id cluster_id"
).split()
FIELD_SIZES = dict(zip(b"VtbBsuIifDldT", (0, 1, 1, 1, 2, 2, 4, 4, 4, 5, 8, 8, 8), strict=True))


def shortstr(data):
    return bytes([len(data)]) + data


def longstr(data):
    return struct.pack(">I", len(data)) + data


def table(fields):
    """Encodes {name: type tag + encoded value}."""
    return longstr(b"".join(shortstr(name) + value for name, value in fields.items()))


def split_field(data):
    """Returns (the first field value with its type tag, the rest)."""
    size = FIELD_SIZES.get(data[0])
    if size is None:
        size = 4 + int.from_bytes(data[1:5], "big")
    return data[: 1 + size], data[1 + size :]


def split_table(data):
    """The inverse of table()."""
    fields, rest = {}, data[4:]
    while rest:
        name = rest[1 : 1 + rest[0]]
        assert name not in fields, f"duplicate table key {name}"
        fields[name], rest = split_field(rest[1 + rest[0] :])
    return fields


def properties(**encoded):
    """Encodes a property list from values that are already encoded."""
    flags = sum(0x8000 >> PROPERTY_NAMES.index(name) for name in encoded)
    return struct.pack(">H", flags) + b"".join(encoded.get(name, b"") for name in PROPERTY_NAMES)


def split_properties(data):
    """The inverse of properties()."""
    flags, rest, found = int.from_bytes(data[:2], "big"), data[2:], {}
    for index, name in enumerate(PROPERTY_NAMES):
        if flags & (0x8000 >> index):
            if name == "headers":
                size = 4 + int.from_bytes(rest[:4], "big")
            else:
                size = {"delivery_mode": 1, "priority": 1, "timestamp": 8}.get(name, 1 + rest[0])
            found[name], rest = rest[:size], rest[size:]
    assert not rest, "bytes after the last property"
    return found


def frame(frame_type, channel, payload, end=0xCE):
    return struct.pack(">BHI", frame_type, channel, len(payload)) + payload + bytes([end])


def method_frame(channel, method):
    return frame(METHOD, channel, struct.pack(">I", method.INDEX) + b"".join(method.encode()))


def header_frame(channel, body_size, props=NO_PROPERTIES, class_id=60):
    return frame(HEADER, channel, struct.pack(">HHQ", class_id, 0, body_size) + props)


def decode_method(payload):
    method = spec.methods[int.from_bytes(payload[:4], "big")]()
    method.decode(payload, 4)
    return method


class Disconnected(Exception):
    """The broker closed the socket."""


@dataclass
class Content:
    properties: dict
    body: bytes
    frame_sizes: list

    @property
    def headers(self):
        return split_table(self.properties.get("headers", b""))


class Wire:
    def __init__(self, url):
        self.params = pika.URLParameters(url)
        self.sock = socket.create_connection((self.params.host, self.params.port), DEADLINE)
        self.sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.frame_max = 4096
        self.last_channel = 0

    # Handshake

    def start(self):
        self.write(PROTOCOL_HEADER)
        return self.expect(Connection.Start, 0)

    def login(self, mechanism="PLAIN", response=None, capabilities=CAPABILITIES):
        if response is None:
            login = self.params.credentials
            response = f"\0{login.username}\0{login.password}"
        self.start()
        self.send(0, Connection.StartOk({"capabilities": capabilities}, mechanism, response, "en_US"))

    def tune(self, channel_max=None, frame_max=None, heartbeat=0):
        offer = self.expect(Connection.Tune, 0)
        self.frame_max = frame_max or offer.frame_max or 131072
        self.send(0, Connection.TuneOk(channel_max or offer.channel_max, self.frame_max, heartbeat))
        return offer

    def open(self):
        self.call(0, Connection.Open(self.params.virtual_host), Connection.OpenOk)

    def handshake(self, capabilities=CAPABILITIES, **tuning):
        self.login(capabilities=capabilities)
        self.tune(**tuning)
        self.open()
        return self

    def channel(self, confirm=False):
        self.last_channel += 1
        self.call(self.last_channel, Channel.Open(), Channel.OpenOk)
        if confirm:
            self.call(self.last_channel, spec.Confirm.Select(), spec.Confirm.SelectOk)
        return self.last_channel

    def drop(self):
        """Closes the socket without any closing handshake."""
        self.sock.close()

    # Sending

    def write(self, data):
        self.sock.sendall(data)

    def write_doomed(self, data):
        """Writes bytes that the broker may hang up on before it has read them all."""
        try:
            self.write(data)
        except ConnectionError:
            pass

    def send(self, channel, method):
        self.write(method_frame(channel, method))

    def publish(self, channel, exchange, key, body=b"", props=NO_PROPERTIES, **flags):
        step = self.frame_max - 8
        frames = [
            method_frame(channel, Basic.Publish(exchange=exchange, routing_key=key, **flags)),
            header_frame(channel, len(body), props),
        ]
        frames += [frame(BODY, channel, body[at : at + step]) for at in range(0, len(body), step)]
        self.write(b"".join(frames))

    # Receiving

    def read(self, size):
        data = b""
        while len(data) < size:
            try:
                part = self.sock.recv(size - len(data))
            except ConnectionError:
                part = b""
            if not part:
                raise Disconnected
            data += part
        return data

    def read_frame(self, heartbeats=False):
        while True:
            frame_type, channel, size = struct.unpack(">BHI", self.read(7))
            rest = self.read(size + 1)
            assert rest[-1] == 0xCE
            if heartbeats or frame_type != HEARTBEAT:
                return frame_type, channel, rest[:-1]

    def expect(self, method_class, channel=None):
        """Reads the next method. One that carries a message gets a `content` attribute."""
        frame_type, number, payload = self.read_frame()
        assert frame_type == METHOD
        method = decode_method(payload)
        assert isinstance(method, method_class), f"unexpected {method!r}"
        assert channel in (None, number)
        if spec.has_content(method.INDEX):
            method.content = self._read_content(number)
        return method

    def _read_content(self, channel):
        frame_type, number, header = self.read_frame()
        assert (frame_type, number) == (HEADER, channel)
        class_id, weight, size = struct.unpack(">HHQ", header[:12])
        assert (class_id, weight) == (60, 0)
        content = Content(split_properties(header[12:]), b"", [])
        while len(content.body) < size:
            frame_type, number, part = self.read_frame()
            assert (frame_type, number) == (BODY, channel)
            content.body += part
            content.frame_sizes.append(len(part) + 8)
        assert len(content.body) == size
        return content

    def call(self, channel, method, reply_class):
        self.send(channel, method)
        return self.expect(reply_class, channel)

    def get(self, channel, queue, no_ack=True):
        return self.call(channel, Basic.Get(queue=queue, no_ack=no_ack), Basic.GetOk)

    def ping(self, channel):
        """A round trip: proves that the channel is open and that nothing else was sent first."""
        self.call(channel, spec.Exchange.Declare(exchange="amq.direct", passive=True), spec.Exchange.DeclareOk)

    def confirms(self, channel, count):
        """Reads confirms for publishes 1..count and returns, in order, whether each was acked."""
        outcomes = {}
        while len(outcomes) < count:
            confirm = self.expect((Basic.Ack, Basic.Nack), channel)
            assert 1 <= confirm.delivery_tag <= count
            assert confirm.delivery_tag not in outcomes, "confirmed twice"
            for tag in range(1 if confirm.multiple else confirm.delivery_tag, confirm.delivery_tag + 1):
                outcomes.setdefault(tag, isinstance(confirm, Basic.Ack))
        return [outcomes[tag] for tag in sorted(outcomes)]

    # Errors

    def channel_error(self, channel, code, cause):
        """Expects channel.close blaming the method `cause`, and the connection to survive."""
        close = self.expect(Channel.Close, channel)
        _check_close(close, code, cause)
        self.send(channel, Channel.CloseOk())
        self.channel()
        return close

    def connection_error(self, code, cause=None):
        """Expects connection.close, and the socket to be closed once that is answered."""
        close = self.expect(Connection.Close, 0)
        _check_close(close, code, cause)
        self.write_doomed(method_frame(0, Connection.CloseOk()))
        self.hung_up()
        return close

    def refused(self, method, code):
        """Sends a method on a new channel and expects a channel error."""
        channel = self.channel()
        self.send(channel, method)
        return self.channel_error(channel, code, method)

    def fatal(self, method, code):
        """Sends a method on a new channel and expects a connection error."""
        self.send(self.channel(), method)
        return self.connection_error(code, method)

    def hung_up(self):
        """Expects the socket to be closed. Returns the code of a connection.close sent first, if any."""
        code = None
        try:
            while True:
                code = self.expect(Connection.Close, 0).reply_code
                self.write_doomed(method_frame(0, Connection.CloseOk()))
        except Disconnected:
            return code


def _check_close(close, code, cause):
    assert close.reply_code == code, close.reply_text
    assert close.reply_text.startswith(REPLY_NAMES[code] + " - ")
    if cause is not None:
        assert (close.class_id, close.method_id) == divmod(cause.INDEX, 0x10000)
