"""Fixtures and helpers. Importing this module confines the process, and its children, to SQS_URL."""

import contextlib
import functools
import hashlib
import json
import os
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import pytest

ENDPOINT = os.environ.get("SQS_URL", "")
KEY = SECRET = "guest"
REGION = "us-east-1"

# Before boto3 is imported: no profile, proxy or metadata service of the machine may take part.
for variable in list(os.environ):
    if variable.startswith(("AWS_", "CELERY_")) or variable.lower().endswith("_proxy"):
        del os.environ[variable]
os.environ.update(
    AWS_EC2_METADATA_DISABLED="true",
    AWS_ENDPOINT_URL=ENDPOINT,
    AWS_CONFIG_FILE=os.devnull,
    AWS_SHARED_CREDENTIALS_FILE=os.devnull,
    BOTO_CONFIG=os.devnull,
)

import boto3  # noqa: E402
from botocore.config import Config  # noqa: E402
from botocore.exceptions import BotoCoreError, ClientError  # noqa: E402

MIB = 1024 * 1024
EARLY = 0.1  # Seconds by which a timer may seem early, for rounding.
SLACK = 3  # Seconds by which anything may be late on a busy machine.
LONG_WAIT = 15  # A poll that is meant to be woken: far longer than any timer here plus SLACK.

# `Error.Code` of the modelled errors whose code in the older Query protocol is not their name.
# Over JSON the name travels in `__type` and the code in the header `x-amzn-query-error`.
QUERY_CODES = {
    "BatchEntryIdsNotDistinct": "AWS.SimpleQueueService.BatchEntryIdsNotDistinct",
    "BatchRequestTooLong": "AWS.SimpleQueueService.BatchRequestTooLong",
    "EmptyBatchRequest": "AWS.SimpleQueueService.EmptyBatchRequest",
    "InvalidBatchEntryId": "AWS.SimpleQueueService.InvalidBatchEntryId",
    "QueueDoesNotExist": "AWS.SimpleQueueService.NonExistentQueue",
    "QueueNameExists": "QueueAlreadyExists",
    "TooManyEntriesInBatchRequest": "AWS.SimpleQueueService.TooManyEntriesInBatchRequest",
}


@functools.cache
def _boto_session():
    return boto3.Session(aws_access_key_id=KEY, aws_secret_access_key=SECRET, region_name=REGION)


def connect(key=KEY, secret=SECRET, **config):
    """A client that never retries, so that every fault of the server shows."""
    if not ENDPOINT:
        raise RuntimeError("SQS_URL is not set")
    defaults = dict(
        retries={"total_max_attempts": 1}, connect_timeout=5, read_timeout=30, max_pool_connections=32
    )
    return _boto_session().client(
        "sqs",
        endpoint_url=ENDPOINT,
        region_name=REGION,
        aws_access_key_id=key,
        aws_secret_access_key=secret,
        config=Config(**defaults | config),
    )


def pytest_sessionstart(session):
    parts = urlsplit(ENDPOINT)
    if parts.scheme not in ("http", "https") or not parts.hostname:
        raise pytest.UsageError("set SQS_URL to the endpoint under test, like http://127.0.0.1:9324")
    if not hasattr(session.config, "workerinput"):
        try:
            connect().list_queues(QueueNamePrefix=unique())
        except (BotoCoreError, ClientError) as error:
            raise pytest.UsageError(f"ListQueues fails at {ENDPOINT}: {error}") from error


def unique():
    return f"check-{uuid.uuid4().hex[:16]}"


def as_strings(attributes):
    return {k: v if isinstance(v, str) else json.dumps(v) for k, v in attributes.items()}


class Queue:
    """One queue. Keyword arguments are the API's own."""

    def __init__(self, client, name, url):
        self.client, self.name, self.url = client, name, url

    def call(self, operation, **arguments):
        return getattr(self.client, operation)(QueueUrl=self.url, **arguments)

    @property
    def arn(self):
        return self.attributes("QueueArn")["QueueArn"]

    def attributes(self, *names):
        reply = self.call("get_queue_attributes", AttributeNames=list(names or ["All"]))
        return reply.get("Attributes", {})

    def set(self, **attributes):
        self.call("set_queue_attributes", Attributes=as_strings(attributes))

    def send(self, body, **arguments):
        return self.call("send_message", MessageBody=body, **arguments)

    def send_to_group(self, group, *texts):
        """Sends each text to a FIFO group, under a new deduplication id."""
        return [self.send(t, MessageGroupId=group, MessageDeduplicationId=unique()) for t in texts]

    def poll(self, wait, limit=10, **arguments):
        """One ReceiveMessage, asking for every attribute unless told otherwise."""
        everything = dict(MessageSystemAttributeNames=["All"], MessageAttributeNames=["All"])
        reply = self.call(
            "receive_message", WaitTimeSeconds=wait, MaxNumberOfMessages=limit, **everything | arguments
        )
        return reply.get("Messages", [])

    def take(self, count, **arguments):
        """Receives exactly `count` messages, in as many polls as it takes, and leaves them in flight."""
        taken = []
        while len(taken) < count:
            got = self.poll(8, min(10, count - len(taken)), **arguments)
            assert got, f"only {len(taken)} of {count} messages came"
            taken += got
        assert len(taken) == count, "more messages than MaxNumberOfMessages"
        return taken

    def one(self, **arguments):
        return self.take(1, **arguments)[0]

    def drain(self):
        """Receives and deletes until a one-second poll comes back empty."""
        drained = []
        while got := self.poll(1):
            drained += got
            for message in got:
                self.delete(message)
        return drained

    def delete(self, message):
        self.call("delete_message", ReceiptHandle=message["ReceiptHandle"])

    def hide(self, message, seconds):
        self.call(
            "change_message_visibility", ReceiptHandle=message["ReceiptHandle"], VisibilityTimeout=seconds
        )

    def release(self, message):
        self.hide(message, 0)

    def expect_counts(self, visible=0, in_flight=0, delayed=0):
        names = [f"ApproximateNumberOfMessages{suffix}" for suffix in ("", "NotVisible", "Delayed")]
        expected = dict(zip(names, map(str, (visible, in_flight, delayed)), strict=True))
        eventually(lambda: self.attributes(*names), expected)


@pytest.fixture(scope="session")
def client():
    return connect()


@pytest.fixture
def name(client):
    """A unique queue name. Every queue whose name starts with it is deleted after the case."""
    prefix = unique()
    yield prefix
    for url in client.list_queues(QueueNamePrefix=prefix).get("QueueUrls", []):
        if prefix in url:  # A server that ignores the prefix must not lose the other cases' queues.
            client.delete_queue(QueueUrl=url)


@pytest.fixture
def make_queue(client, name):
    def make(fifo=False, **attributes):
        full_name = f"{name}-{uuid.uuid4().hex[:8]}"
        if fifo:
            full_name += ".fifo"
            attributes["FifoQueue"] = True
        reply = client.create_queue(QueueName=full_name, Attributes=as_strings(attributes))
        return Queue(client, full_name, reply["QueueUrl"])

    return make


@pytest.fixture
def queue(make_queue):
    return make_queue()


@contextlib.contextmanager
def refused(*codes):
    """Expects a 4xx reply; if codes are given, `Error.Code` is one of them."""
    with pytest.raises(ClientError) as caught:
        yield caught
    reply = caught.value.response
    assert 400 <= reply["ResponseMetadata"]["HTTPStatusCode"] < 500, reply
    assert not codes or reply["Error"]["Code"] in codes, reply["Error"]


@contextlib.contextmanager
def raises_modelled(error, check_code=True):
    """Expects botocore's exception class `error`, and the query-compatible code that goes with it."""
    codes = [QUERY_CODES.get(error, error)] if check_code else []
    with refused(*codes) as caught:
        yield
    assert type(caught.value).__name__ == error, caught.value.response["Error"]


def eventually(read, expected, seconds=5):
    deadline = time.monotonic() + seconds
    while (seen := read()) != expected and time.monotonic() < deadline:
        time.sleep(0.1)
    assert seen == expected


def assert_elapsed(start, seconds):
    """About `seconds` have passed since `start`, which was read before the timer was set."""
    assert seconds - EARLY <= time.monotonic() - start <= seconds + SLACK


@contextlib.contextmanager
def waiting_polls(queue, count=1, **arguments):
    """Starts long polls, gives them time to reach the server, and yields their futures."""
    with ThreadPoolExecutor(count) as pool:
        polls = [pool.submit(queue.poll, LONG_WAIT, **arguments) for _ in range(count)]
        time.sleep(0.7)
        assert [poll.result() for poll in polls if poll.done()] == [], "a poll did not wait"
        yield polls


def in_parallel(count, work):
    with ThreadPoolExecutor(count) as pool:
        for future in [pool.submit(work) for _ in range(count)]:
            future.result()


def bodies(messages):
    return [message["Body"] for message in messages]


def receive_count(message):
    return int(message["Attributes"]["ApproximateReceiveCount"])


def ids(reply, part):
    """The entry ids in the `Successful` or `Failed` part of a batch reply, sorted."""
    return sorted(entry["Id"] for entry in reply.get(part, []))


def redrive(dead_letters, max_receives):
    return {"deadLetterTargetArn": dead_letters.arn, "maxReceiveCount": max_receives}


def exhaust(source):
    """Fails the one message of a queue whose maxReceiveCount is 1, so that it is dead-lettered."""
    source.release(source.one())
    assert source.poll(1) == []


def string(value, data_type="String"):
    return {"DataType": data_type, "StringValue": value}


def md5(text):
    return hashlib.md5(text.encode()).hexdigest()


def md5_of_attributes(attributes):
    """By name: the name, the type, a transport byte and the value, each text behind its length."""

    def sized(data):
        return len(data).to_bytes(4, "big") + data

    digest = hashlib.md5()
    for key, value in sorted(attributes.items()):
        digest.update(sized(key.encode()) + sized(value["DataType"].encode()))
        if "BinaryValue" in value:
            digest.update(b"\x02" + sized(value["BinaryValue"]))
        else:
            digest.update(b"\x01" + sized(value["StringValue"].encode()))
    return digest.hexdigest()
