"""Everybody knows guest's password, so it works from loopback only."""

import pytest
from pika.exceptions import ProbableAuthenticationError

from conftest import OUTSIDE_ADDRESS, Broker

# An IPv6 listener sees IPv4 clients under mapped addresses.
pytestmark = pytest.mark.parametrize("listen", ["0.0.0.0", "[::]"])


def test_guest_logs_in_from_loopback_only(tmp_path, listen):
    with Broker(tmp_path, listen=listen) as broker:
        broker.connect().close()
        with pytest.raises(ProbableAuthenticationError, match="403"):
            broker.connect(OUTSIDE_ADDRESS)


def test_another_user_logs_in_from_anywhere(tmp_path, listen):
    with Broker(tmp_path, listen=listen, WARREN_DEFAULT_USER="ada", WARREN_DEFAULT_PASSWORD="s3cret") as broker:
        with broker.connect(OUTSIDE_ADDRESS, "ada:s3cret") as connection:
            assert connection.channel().is_open
