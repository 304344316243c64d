"""Appends messages to a file in batches, with one sync and one ack for each batch.

A batch ends when it is full or a second old. If the worker dies, all of an unacked batch comes
again, so the file may have repeats and has no gaps.

    seq 250 | warren publish events
    python batch_worker.py events events.log
"""

import os
import sys
import time
from typing import BinaryIO

import pika

BATCH_SIZE = 100
BATCH_SECONDS = 1.0


def save(file: BinaryIO, bodies: list[bytes]) -> None:
    file.writelines(body + b"\n" for body in bodies)
    file.flush()
    os.fsync(file.fileno())


def main(queue: str, path: str) -> None:
    url = os.environ.get("AMQP_URL", "amqp://localhost")
    with pika.BlockingConnection(pika.URLParameters(url)) as connection, open(path, "ab") as file:
        channel = connection.channel()
        # Less than a batch would never fill one. With two, the next arrives while this one is saved.
        channel.basic_qos(prefetch_count=2 * BATCH_SIZE)
        bodies: list[bytes] = []
        last_tag, deadline = 0, 0.0
        # When nothing comes, the timeout gives a turn with no delivery.
        for delivery, _, body in channel.consume(queue, inactivity_timeout=BATCH_SECONDS / 10):
            if delivery and delivery.delivery_tag and body is not None:
                if not bodies:
                    deadline = time.monotonic() + BATCH_SECONDS
                bodies.append(body)
                last_tag = delivery.delivery_tag
            if len(bodies) == BATCH_SIZE or (bodies and time.monotonic() >= deadline):
                save(file, bodies)
                channel.basic_ack(last_tag, multiple=True)
                print(f"saved {len(bodies)}", flush=True)
                bodies.clear()


if __name__ == "__main__":
    main(*sys.argv[1:])
