"""Redrive policies, and moving dead letters back."""

import json

import pytest

from harness import bodies, eventually, exhaust, receive_count, redrive, refused, string


def test_a_message_is_delivered_max_receive_count_times_and_then_dead_lettered(make_queue):
    dead = make_queue()
    source = make_queue(RedrivePolicy=redrive(dead, 2))
    attributes = {"job": string("resize")}
    sent = source.send("poison", MessageAttributes=attributes)
    source.release(source.one())
    assert receive_count(source.one(VisibilityTimeout=1)) == 2
    assert source.poll(3) == []
    letter = dead.one()
    assert letter["MessageId"] == sent["MessageId"]
    assert (letter["Body"], letter["MessageAttributes"]) == ("poison", attributes)
    source.expect_counts()


def test_a_dead_letter_queue_lists_the_queues_whose_policy_names_it(make_queue):
    dead, other = make_queue(), make_queue()
    first, second = make_queue(RedrivePolicy=redrive(dead, 3)), make_queue()
    second.set(RedrivePolicy=redrive(dead, "5"))  # The count may be a number or a string.
    make_queue(RedrivePolicy=redrive(other, 3))
    assert sorted(dead.call("list_dead_letter_source_queues")["queueUrls"]) == sorted([first.url, second.url])
    assert first.call("list_dead_letter_source_queues")["queueUrls"] == []
    policy = json.loads(second.attributes()["RedrivePolicy"])
    assert (policy["deadLetterTargetArn"], int(policy["maxReceiveCount"])) == (dead.arn, 5)


def test_a_redrive_policy_needs_an_existing_target_of_the_same_kind(make_queue):
    standard, gone = make_queue(), make_queue()
    to_nowhere = redrive(gone, 1)
    gone.call("delete_queue")
    for policy in (to_nowhere, {"maxReceiveCount": 1}):
        with refused():
            make_queue(RedrivePolicy=policy)
    with refused():
        make_queue(fifo=True, RedrivePolicy=redrive(standard, 1))


@pytest.mark.documented
def test_a_move_task_returns_each_dead_letter_to_its_own_source(client, make_queue):
    dead = make_queue()
    sources = [make_queue(RedrivePolicy=redrive(dead, 1)) for _ in range(2)]
    for source in sources:
        source.send(source.name)
        exhaust(source)
    dead.expect_counts(visible=2)
    assert client.start_message_move_task(SourceArn=dead.arn)["TaskHandle"]

    def progress():
        (task,) = client.list_message_move_tasks(SourceArn=dead.arn)["Results"]
        return task["Status"], task.get("ApproximateNumberOfMessagesMoved")

    eventually(progress, ("COMPLETED", 2))
    dead.expect_counts()
    for source in sources:
        assert bodies(source.drain()) == [source.name]
