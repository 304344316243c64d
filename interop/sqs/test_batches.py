"""A bad entry fails alone, in a 200 reply; a badly formed batch fails whole."""

import pytest

from harness import MIB, bodies, ids, md5, md5_of_attributes, raises_modelled, string


def failures(reply):
    return {entry["Id"]: (entry["Code"], entry["SenderFault"]) for entry in reply["Failed"]}


def malformed(entry):
    """Each error that all three batch operations share, with entries that cause it."""
    return {
        "EmptyBatchRequest": [],
        "TooManyEntriesInBatchRequest": [entry(f"e{n}", n) for n in range(11)],
        "BatchEntryIdsNotDistinct": [entry("twin", 0), entry("twin", 1)],
        "InvalidBatchEntryId": [entry("fine", 0), entry("not fine!", 1)],
    }.items()


def send_entry(entry_id, n):
    return {"Id": entry_id, "MessageBody": f"body {n}"}


def test_a_send_batch_reports_an_id_and_digests_for_each_of_ten_entries(queue):
    entries = {f"e{n}": send_entry(f"e{n}", n) | {"MessageAttributes": {"n": string(f"{n}")}} for n in range(10)}
    reply = queue.call("send_message_batch", Entries=list(entries.values()))
    assert (ids(reply, "Successful"), ids(reply, "Failed")) == (sorted(entries), [])
    received = {message["MessageId"]: message for message in queue.take(10)}
    for result in reply["Successful"]:
        entry = entries[result["Id"]]
        assert result["MD5OfMessageBody"] == md5(entry["MessageBody"])
        assert result["MD5OfMessageAttributes"] == md5_of_attributes(entry["MessageAttributes"])
        assert received[result["MessageId"]]["Body"] == entry["MessageBody"]


def test_a_bad_entry_of_a_send_batch_fails_alone(queue):
    entries = [send_entry("a", 0), send_entry("b", 1) | {"DelaySeconds": 901}, send_entry("c", 2)]
    reply = queue.call("send_message_batch", Entries=entries)
    assert ids(reply, "Successful") == ["a", "c"]
    assert failures(reply) == {"b": ("InvalidParameterValue", True)}
    assert sorted(bodies(queue.drain())) == ["body 0", "body 2"]


def test_a_bad_handle_in_a_delete_or_visibility_batch_fails_alone(queue):
    for body in "ab":
        queue.send(body)
    deleted, released = queue.take(2)
    for operation, message, extra in (
        ("delete_message_batch", deleted, {}),
        ("change_message_visibility_batch", released, {"VisibilityTimeout": 0}),
    ):
        entries = [
            {"Id": "bad", "ReceiptHandle": "made-up"} | extra,
            {"Id": "good", "ReceiptHandle": message["ReceiptHandle"]} | extra,
        ]
        reply = queue.call(operation, Entries=entries)
        assert ids(reply, "Successful") == ["good"]
        assert failures(reply) == {"bad": ("ReceiptHandleIsInvalid", True)}
    queue.expect_counts(visible=1)
    assert queue.one()["Body"] == released["Body"]


TOO_LONG = [{"Id": key, "MessageBody": "x" * (MIB // 2 + 1)} for key in "ab"]


def test_a_malformed_send_batch_raises_the_modelled_exception_and_stores_nothing(queue):
    for error, entries in [*malformed(send_entry), ("BatchRequestTooLong", TOO_LONG)]:
        with raises_modelled(error, check_code=False):
            queue.call("send_message_batch", Entries=entries)
    queue.expect_counts()


@pytest.mark.documented
def test_every_batch_operation_refuses_a_malformed_batch_with_the_query_compatible_code(queue):
    for n in range(11):
        queue.send(f"{n}")
    handles = [message["ReceiptHandle"] for message in queue.take(11)]

    def delete_entry(entry_id, n):
        return {"Id": entry_id, "ReceiptHandle": handles[n]}

    def visibility_entry(entry_id, n):
        return delete_entry(entry_id, n) | {"VisibilityTimeout": 0}

    for operation, entry in (
        ("send_message_batch", send_entry),
        ("delete_message_batch", delete_entry),
        ("change_message_visibility_batch", visibility_entry),
    ):
        for error, entries in malformed(entry):
            with raises_modelled(error):
                queue.call(operation, Entries=entries)
    with raises_modelled("BatchRequestTooLong"):
        queue.call("send_message_batch", Entries=TOO_LONG)
    queue.expect_counts(in_flight=11)
