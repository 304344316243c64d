"""A made-up shop's jobs, which give the console something to show."""

import itertools
import json
import math
import random
import re
import time
from functools import partial
from threading import Event, Thread
from typing import Any

import pika
from pika.adapters.blocking_connection import BlockingChannel

from driver import api, give_up, open_channel

# A queue's binding key, its owner, and how many jobs it gets in a second.
QUEUES = {
    "emails": ("order.#", "team-growth", 40),
    "payments": ("payment.*", "team-billing", 25),
    "thumbnails": ("image.uploaded", "team-media", 60),
    "webhooks": ("partner.#", "team-platform", 30),
    "reports": ("report.*", "team-data", 3),
}
ERRORS = {
    "emails": ["SMTP 451: the mailbox is busy, try again later"],
    "payments": ["CardDeclined: insufficient funds", "TimeoutError: the gateway did not answer in 30 s"],
    "webhooks": ["HTTP 503 from the partner's endpoint"],
}


def declare() -> None:
    channel = open_channel()
    channel.exchange_declare("shop", "topic", durable=True)
    channel.exchange_declare("shop.dead", "fanout", durable=True)
    channel.queue_declare("failed-webhooks", durable=True)
    channel.queue_bind("failed-webhooks", "shop.dead")
    for name, (key, owner, _) in QUEUES.items():
        channel.queue_declare(name, durable=True, arguments={"x-owner": owner, "x-delivery-limit": 2})
        channel.queue_bind(name, "shop", key)
    channel.connection.close()
    definition = {"dead-letter-exchange": "shop.dead"}
    api("PUT", "policies", "/", "partners", body={"pattern": "^webhooks$", "definition": definition})
    api("PUT", "policies", "/", "fresh-reports", body={"pattern": "^reports$", "definition": {"max-wait": 30_000}})
    api("PUT", "users", "grafana", body={"password": "not a real password", "tags": "monitoring"})


def publish(stop: Event) -> None:
    channel, orders = open_channel(name="storefront"), itertools.count(48_000)
    while not stop.wait(0.1):
        for at, (name, (key, _, rate)) in enumerate(QUEUES.items()):
            for _ in range(int(rate / 10 * (1 + 0.6 * math.sin(time.time() / 9 + at / 2)) + random.random())):
                order = next(orders)
                job = {"order": order, "total": {"amount": random.randrange(500, 9900), "currency": "EUR"}}
                is_reminder = name == "emails" and order % 9 == 0
                headers = {"tenant": "eu-shop", "x-opt-delivery-delay": 3_600_000 * is_reminder}
                properties = pika.BasicProperties("application/json", delivery_mode=2, headers=headers)
                channel.basic_publish("shop", re.sub("[#*]", "new", key), json.dumps(job).encode(), properties)


def handle(errors: list[str], channel: BlockingChannel, method: Any, _: object, body: bytes) -> None:
    order = json.loads(body)["order"]
    time.sleep(0.012)
    if errors and order % 41 == 0:
        give_up(channel, method.delivery_tag, errors[order % len(errors)])
    else:
        channel.basic_ack(method.delivery_tag)


def work(stop: Event, queue: str) -> None:
    channel = open_channel(name=f"{queue}-worker")
    channel.basic_qos(prefetch_count=10)
    channel.basic_consume(queue, partial(handle, ERRORS.get(queue, [])))
    while not stop.is_set():
        channel.connection.process_data_events(0.2)


def start(stop: Event) -> None:
    """Nobody works on the reports."""
    declare()
    Thread(target=publish, args=[stop]).start()
    for queue in QUEUES.keys() - {"reports"}:
        Thread(target=work, args=[stop, queue]).start()
