"""Credits accounts once for each payment, however often the payment is delivered.

Delivery is at least once: a worker can die after its work and before its ack. So the payment's id
is saved in the same transaction as its effect, and a repeat finds the id there.

    warren publish payments '{"id": "p1", "account": "ada", "cents": 500}'
    python idempotent_worker.py payments ledger.db
"""

import json
import os
import sqlite3
import sys

import pika

SCHEMA = """
CREATE TABLE IF NOT EXISTS payments (id TEXT PRIMARY KEY NOT NULL);
CREATE TABLE IF NOT EXISTS balances (account TEXT PRIMARY KEY NOT NULL, cents INTEGER NOT NULL);
"""


def credit(database: sqlite3.Connection, body: bytes) -> bool:
    """Returns whether the payment was new."""
    payment = json.loads(body)
    with database:
        if database.execute("INSERT INTO payments VALUES (:id) ON CONFLICT DO NOTHING", payment).rowcount == 0:
            return False
        database.execute(
            "INSERT INTO balances VALUES (:account, :cents) ON CONFLICT DO UPDATE SET cents = cents + :cents", payment
        )
    return True


def main(queue: str, path: str) -> None:
    database = sqlite3.connect(path)
    database.executescript(SCHEMA)
    url = os.environ.get("AMQP_URL", "amqp://localhost")
    with pika.BlockingConnection(pika.URLParameters(url)) as connection:
        channel = connection.channel()
        channel.basic_qos(prefetch_count=10)
        for delivery, _, body in channel.consume(queue):
            assert delivery and delivery.delivery_tag and body is not None
            try:
                is_new = credit(database, body)
            except (ValueError, sqlite3.Error) as error:
                # Warren retries it, and parks it once it is past the queue's delivery limit.
                channel.basic_reject(delivery.delivery_tag, requeue=True)
                print(f"failed: {error}", flush=True)
            else:
                # Only after the commit: an ack before it could lose the payment.
                channel.basic_ack(delivery.delivery_tag)
                print("credited" if is_new else "seen before", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
