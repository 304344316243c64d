"""Runs each example as a process against the Warren at $AMQP_URL and $HTTP_URL."""

import json
import os
import sqlite3
import subprocess
import sys
import tempfile
import threading
import time
import unittest
import uuid
from pathlib import Path
from typing import Any
from urllib.request import ProxyHandler, Request, build_opener

import pika

DEADLINE_SECONDS = 30


class Examples(unittest.TestCase):
    def setUp(self) -> None:
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        connection = pika.BlockingConnection(pika.URLParameters(os.environ["AMQP_URL"]))
        self.addCleanup(connection.close)
        self.channel = connection.channel()
        self.channel.confirm_delivery()
        self.queue = f"example-{uuid.uuid4()}"
        self.channel.queue_declare(self.queue, durable=True, arguments={"x-delivery-limit": 1})
        self.addCleanup(self.channel.queue_delete, self.queue)

    def publish(self, *bodies: str) -> None:
        for body in bodies:
            self.channel.basic_publish("", self.queue, body.encode())

    def start(self, example: str, *arguments: Path) -> None:
        command = [sys.executable, str(Path(__file__).with_name(example)), self.queue, *map(str, arguments)]
        self.worker = self.enterContext(subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
        self.addCleanup(self.worker.kill)
        watchdog = threading.Timer(DEADLINE_SECONDS, self.worker.kill)
        watchdog.start()
        self.addCleanup(watchdog.cancel)

    def output(self, lines: int) -> list[str]:
        assert self.worker.stdout
        return [self.worker.stdout.readline().strip() for _ in range(lines)]

    def get(self, path: str = "") -> Any:
        url = f"{os.environ['HTTP_URL']}/api/queues/%2f/{self.queue}{path}"
        request = Request(url, headers={"Authorization": "Basic Z3Vlc3Q6Z3Vlc3Q="})
        with build_opener(ProxyHandler({})).open(request, timeout=DEADLINE_SECONDS) as response:
            return json.load(response)

    def wait_until_settled(self, parked: int) -> None:
        deadline = time.monotonic() + DEADLINE_SECONDS
        while [(queue := self.get())[f"messages{state}"] for state in ("", "_delayed", "_parked")] != [0, 0, parked]:
            self.assertLess(time.monotonic(), deadline, queue)
            time.sleep(0.01)

    def test_payment_counts_once_even_across_a_crash(self) -> None:
        ledger = self.folder / "ledger.db"
        first, second = (json.dumps({"id": name, "account": "ada", "cents": 500}) for name in ("p1", "p2"))
        self.publish(first, first)
        self.start("idempotent_worker.py", ledger)
        self.assertEqual(self.output(2), ["credited", "seen before"])
        self.wait_until_settled(parked=0)
        self.worker.kill()
        self.worker.wait()

        # The payment with no account fails halfway, which must not leave its id behind.
        self.publish(json.dumps({"id": "p2"}))
        self.start("idempotent_worker.py", ledger)
        self.wait_until_settled(parked=1)
        self.publish(first, second)

        self.assertEqual(self.output(4)[2:], ["seen before", "credited"])
        self.wait_until_settled(parked=1)
        self.assertEqual(sqlite3.connect(ledger).execute("SELECT * FROM balances").fetchall(), [("ada", 1000)])

    def test_batches_end_when_full_or_old(self) -> None:
        log, events = self.folder / "events.log", [str(number) for number in range(250)]
        self.publish(*events)

        self.start("batch_worker.py", log)

        self.assertEqual(self.output(3), ["saved 100", "saved 100", "saved 50"])
        self.wait_until_settled(parked=0)
        self.assertEqual(log.read_text().splitlines(), events)

    def test_job_outlasts_its_lease(self) -> None:
        self.publish("40")

        self.start("leased_worker.py")

        # An expired lease would show as a ready message, since the worker has no room for it.
        deadline = time.monotonic() + DEADLINE_SECONDS
        states = [1]
        while (queue := self.get())["messages"] and time.monotonic() < deadline:
            if queue["messages_ready"] != states[-1]:
                states.append(queue["messages_ready"])
            time.sleep(0.01)
        self.assertEqual(states, [1, 0])
        self.assertEqual(self.output(1), ["done"])

    def test_failed_job_is_parked_with_its_error(self) -> None:
        self.publish("forty")

        self.start("leased_worker.py")

        self.assertEqual(self.output(2), ["failed", "failed"])
        self.wait_until_settled(parked=1)
        [parked] = self.get("/messages?state=parked")
        self.assertRegex(parked["error"], "ValueError.*forty")


if __name__ == "__main__":
    unittest.main()
