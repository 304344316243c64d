"""Only requests signed with a known key and its secret are served."""

import pytest
from botocore import UNSIGNED

from harness import connect, refused


@pytest.mark.documented
@pytest.mark.parametrize(
    "credentials",
    [{"secret": "wrong"}, {"key": "nobody"}, {"signature_version": UNSIGNED}],
    ids=["wrong secret", "unknown key", "no signature"],
)
def test_a_request_without_a_valid_signature_is_refused_and_has_no_effect(queue, credentials):
    with refused():
        connect(**credentials).send_message(QueueUrl=queue.url, MessageBody="x")
    queue.expect_counts()
