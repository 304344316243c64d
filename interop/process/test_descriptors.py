"""More connections than the process has file descriptors for."""

import socket

from conftest import Broker


def test_a_flood_of_connections_leaves_the_store_its_files(tmp_path):
    with Broker(tmp_path, under=["prlimit", "--nofile=128"]) as broker, broker.connect() as connection:
        channel = connection.channel()
        channel.confirm_delivery()
        channel.queue_declare("jobs", durable=True)
        flood = [socket.create_connection(("127.0.0.1", broker.port), 20) for _ in range(200)]
        assert flood[-1].recv(1) == b""

        # Enough for new segments, a checkpoint, and reads from the disk.
        bodies = [bytes([number]) * (1 << 20) for number in range(100)]
        for body in bodies:
            channel.basic_publish("", "jobs", body)
        assert all(channel.basic_get("jobs", auto_ack=True)[2] == body for body in bodies)
