"""Keeps a short lease alive through a long job, and says why a job failed.

The lease is renewed after each step, so a job that hangs goes to another worker within seconds
while one that makes progress may take any time. A job here is a number of steps.

    warren publish reports 40 --queue-argument x-delivery-limit=2
    warren publish reports forty
    python leased_worker.py reports
    warren dead list reports
"""

import os
import sys
import time
from typing import Any

import pika
from pika.adapters.blocking_connection import BlockingChannel

LEASE_MS = 2000
RETRY_MS = 500
STEP_SECONDS = 0.1


def tell_broker(channel: BlockingChannel, tag: int, headers: dict[str, Any]) -> None:
    """Says something about a delivery. It must be the channel that the delivery came on."""
    channel.basic_publish("amq.warren.delivery", str(tag), b"", pika.BasicProperties(headers=headers))


def main(queue: str) -> None:
    url = os.environ.get("AMQP_URL", "amqp://localhost")
    with pika.BlockingConnection(pika.URLParameters(url)) as connection:
        channel = connection.channel()
        # A lease runs from delivery, so a prefetched message would use its own up by waiting.
        channel.basic_qos(prefetch_count=1)
        for delivery, _, body in channel.consume(queue, arguments={"x-visibility-timeout": LEASE_MS}):
            assert delivery and delivery.delivery_tag and body is not None
            tag = delivery.delivery_tag
            try:
                for _step in range(int(body)):
                    time.sleep(STEP_SECONDS)
                    tell_broker(channel, tag, {"x-visibility-timeout": LEASE_MS})
            except ValueError as error:
                tell_broker(channel, tag, {"x-error": repr(error), "x-retry-delay": RETRY_MS})
                channel.basic_reject(tag, requeue=True)
                print("failed", flush=True)
            else:
                channel.basic_ack(tag)
                print("done", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
