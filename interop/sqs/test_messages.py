"""Bodies, attributes, digests and limits of single messages."""

import time

import pytest

from harness import MIB, md5, md5_of_attributes, raises_modelled, refused, string


def test_a_message_is_sent_received_and_deleted(queue):
    sent = queue.send("hello")
    assert sent["MD5OfMessageBody"] == md5("hello")
    assert sent["ResponseMetadata"]["HTTPHeaders"]["content-type"].startswith("application/x-amz-json-1.0")
    message = queue.one()
    assert message["MessageId"] == sent["MessageId"]
    assert (message["Body"], message["MD5OfBody"]) == ("hello", md5("hello"))
    assert "MD5OfMessageAttributes" not in message
    queue.delete(message)
    queue.expect_counts()
    assert "Messages" not in queue.call("receive_message")


def test_receive_returns_one_message_by_default_and_refuses_values_out_of_range(queue):
    assert len({queue.send("same")["MessageId"] for _ in range(3)}) == 3
    assert len(queue.call("receive_message", WaitTimeSeconds=5)["Messages"]) == 1
    for bad in (
        {"MaxNumberOfMessages": 0},
        {"MaxNumberOfMessages": 11},
        {"WaitTimeSeconds": 21},
        {"VisibilityTimeout": 43201},
    ):
        with refused("InvalidParameterValue"):
            queue.call("receive_message", **bad)
    queue.expect_counts(visible=2, in_flight=1)


def test_every_allowed_kind_of_character_comes_back_unchanged(queue):
    body = " \t\r\n<a b='c'>&amp; \"\\u0041\" %20+ \x7f\x85 e\u0301 é 漢 \ud7ff\ue000\ufffd 🐇\U0010ffff "
    assert queue.send(body)["MD5OfMessageBody"] == md5(body)
    message = queue.one()
    assert (message["Body"], message["MD5OfBody"]) == (body, md5(body))


@pytest.mark.documented
def test_an_empty_body_or_one_with_a_forbidden_character_is_refused(queue):
    for character in "\x00\x08\x0b\x1f\ufffe\uffff":
        with raises_modelled("InvalidMessageContents"):
            queue.send(f"a{character}b")
    for body in ("", "half a pair \ud83d"):
        with refused():
            queue.send(body)
    queue.expect_counts()


def test_a_body_may_reach_the_queues_size_limit_but_not_pass_it(make_queue):
    for queue, limit in ((make_queue(), MIB), (make_queue(MaximumMessageSize=1024), 1024)):
        with refused("InvalidParameterValue"):
            queue.send("x" * (limit + 1))
        queue.send("x" * limit)
        assert md5(queue.one()["Body"]) == md5("x" * limit)


def test_message_attributes_come_back_with_the_right_digest(queue):
    attributes = {
        "text": string("naïve 🐇"),
        "Zebra": string("sorts before lower case"),
        "count": string("42", "Number"),
        "price.net": string("9.5", "Number.euro"),
        "bytes": {"DataType": "Binary", "BinaryValue": bytes(range(256))},
        "icon": {"DataType": "Binary.png", "BinaryValue": b"\x89PNG\x00"},
    }
    digest = md5_of_attributes(attributes)
    assert queue.send("x", MessageAttributes=attributes)["MD5OfMessageAttributes"] == digest
    message = queue.one()
    assert message["MessageAttributes"] == attributes
    assert message["MD5OfMessageAttributes"] == digest


def test_only_requested_message_attributes_are_returned_and_digested(queue):
    attributes = {key: string(key) for key in ("trace.id", "trace.span", "user", "username")}
    queue.send("x", MessageAttributes=attributes)
    message = queue.one(MessageAttributeNames=["trace.*", "user", "absent"])
    del attributes["username"]
    assert message["MessageAttributes"] == attributes
    assert message["MD5OfMessageAttributes"] == md5_of_attributes(attributes)


@pytest.mark.documented
def test_malformed_message_attributes_are_refused(queue):
    bad_names = ("AWS.x", "amazon.x", ".a", "a.", "a..b", "a b", "n" * 257)
    bad_values = (string(""), string("x", "Text"), {"DataType": "String"})
    for attributes in [{key: string("x")} for key in bad_names] + [{"a": v} for v in bad_values]:
        with refused("InvalidParameterValue"):
            queue.send("x", MessageAttributes=attributes)
    queue.expect_counts()


def test_system_attributes_are_returned_under_the_new_and_the_old_parameter(queue):
    queue.send("x")
    message = queue.one()
    attributes = message["Attributes"]
    sent, received = int(attributes["SentTimestamp"]), int(attributes["ApproximateFirstReceiveTimestamp"])
    assert sent <= received
    assert abs(sent - time.time() * 1000) < 60_000, "milliseconds since the epoch"
    assert attributes["SenderId"]
    queue.release(message)
    reply = queue.call("receive_message", WaitTimeSeconds=5, AttributeNames=["ApproximateReceiveCount"])
    assert reply["Messages"][0]["Attributes"] == {"ApproximateReceiveCount": "2"}
