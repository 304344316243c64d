"""Making, finding, configuring and removing queues."""

import time

import pytest

from harness import MIB, Queue, bodies, raises_modelled, refused


def test_creating_a_queue_again_is_harmless_unless_an_attribute_differs(client, make_queue):
    queue = make_queue(VisibilityTimeout=45)
    queue.send("kept")
    again = client.create_queue(QueueName=queue.name, Attributes={"VisibilityTimeout": "45"})
    assert again["QueueUrl"] == queue.url
    with raises_modelled("QueueNameExists"):
        client.create_queue(QueueName=queue.name, Attributes={"VisibilityTimeout": "46"})
    assert queue.attributes()["VisibilityTimeout"] == "45"
    assert queue.one()["Body"] == "kept"


def test_get_queue_url_finds_a_queue_by_its_exact_name(client, queue):
    assert client.get_queue_url(QueueName=queue.name)["QueueUrl"] == queue.url
    for other in (queue.name.upper(), queue.name[:-1]):
        with raises_modelled("QueueDoesNotExist"):
            client.get_queue_url(QueueName=other)


def test_a_name_is_up_to_80_letters_digits_hyphens_and_underscores(client, name):
    client.create_queue(QueueName=f"{name}_Az9".ljust(80, "x"))
    for bad in (name.ljust(81, "x"), f"{name} a", f"{name}.a", f"{name}/a", f"{name}é"):
        with refused("InvalidParameterValue"):
            client.create_queue(QueueName=bad)
    with refused("InvalidParameterValue"):
        client.create_queue(QueueName=name, Attributes={"FifoQueue": "true"})


def test_list_queues_filters_by_prefix_and_pages_only_when_asked(client, name):
    urls = sorted(client.create_queue(QueueName=f"{name}-a{n}")["QueueUrl"] for n in range(5))
    client.create_queue(QueueName=f"{name}-b")
    whole = client.list_queues(QueueNamePrefix=f"{name}-a")
    assert sorted(whole["QueueUrls"]) == urls
    assert "NextToken" not in whole
    assert not client.list_queues(QueueNamePrefix=name[1:]).get("QueueUrls")

    paginator = client.get_paginator("list_queues")
    replies = paginator.paginate(QueueNamePrefix=f"{name}-a", PaginationConfig={"PageSize": 2})
    pages = [reply.get("QueueUrls", []) for reply in replies]
    assert max(map(len, pages)) <= 2
    assert sorted(sum(pages, [])) == urls


def test_a_new_queue_has_the_documented_defaults(queue):
    defaults = {
        "DelaySeconds": "0",
        "MaximumMessageSize": str(MIB),
        "MessageRetentionPeriod": "345600",
        "ReceiveMessageWaitTimeSeconds": "0",
        "VisibilityTimeout": "30",
    }
    attributes = queue.attributes()
    assert {key: attributes.get(key) for key in defaults} == defaults
    assert "RedrivePolicy" not in attributes
    for key in ("CreatedTimestamp", "LastModifiedTimestamp"):
        assert abs(float(attributes[key]) - time.time()) < 60, "seconds since the epoch"


def test_attributes_are_set_and_read_by_name(make_queue):
    queue = make_queue(DelaySeconds=900)
    queue.set(VisibilityTimeout=43200, MessageRetentionPeriod=60)
    expected = {"DelaySeconds": "900", "VisibilityTimeout": "43200", "MessageRetentionPeriod": "60"}
    assert queue.attributes(*expected) == expected
    with raises_modelled("InvalidAttributeName"):
        queue.attributes("Colour")


@pytest.mark.documented
def test_unknown_or_out_of_range_attributes_are_refused(make_queue, queue):
    before = queue.attributes()
    bad_values = {
        "DelaySeconds": (-1, 901),
        "MaximumMessageSize": (1023, MIB + 1),
        "MessageRetentionPeriod": (59, 1209601),
        "ReceiveMessageWaitTimeSeconds": (-1, 21),
        "VisibilityTimeout": (-1, 43201, "soon"),
    }
    for apply in (make_queue, queue.set):
        for key, values in bad_values.items():
            for value in values:
                with raises_modelled("InvalidAttributeValue"):
                    apply(**{key: value})
        with raises_modelled("InvalidAttributeName"):
            apply(Colour="red")
    assert queue.attributes() == before


def test_tags_are_added_overwritten_and_removed(client, name):
    url = client.create_queue(QueueName=name, tags={"team": "a", "stage": "test"})["QueueUrl"]
    queue = Queue(client, name, url)
    queue.call("tag_queue", Tags={"team": "b", "Team": "c"})
    assert queue.call("list_queue_tags")["Tags"] == {"team": "b", "Team": "c", "stage": "test"}
    queue.call("untag_queue", TagKeys=["team", "never-set"])
    assert queue.call("list_queue_tags")["Tags"] == {"Team": "c", "stage": "test"}


def test_purge_removes_visible_in_flight_and_delayed_messages(queue):
    for body in "abcd":
        queue.send(body)
    queue.send("delayed", DelaySeconds=600)
    queue.send("delayed", DelaySeconds=600)
    queue.one()
    queue.expect_counts(visible=3, in_flight=1, delayed=2)
    queue.call("purge_queue")
    queue.expect_counts()
    queue.send("after")
    assert bodies(queue.drain()) == ["after"]


def test_a_deleted_queue_does_not_exist_for_any_operation(client, queue):
    queue.send("lost")
    queue.call("delete_queue")
    assert not client.list_queues(QueueNamePrefix=queue.name).get("QueueUrls")
    for operation in (
        lambda: client.get_queue_url(QueueName=queue.name),
        lambda: queue.send("x"),
        lambda: queue.call("send_message_batch", Entries=[{"Id": "a", "MessageBody": "x"}]),
        lambda: queue.poll(0),
        lambda: queue.attributes(),
        lambda: queue.set(DelaySeconds=1),
        lambda: queue.call("purge_queue"),
        lambda: queue.call("delete_queue"),
    ):
        with raises_modelled("QueueDoesNotExist"):
            operation()
