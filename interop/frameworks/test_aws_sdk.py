"""The AWS SDK for JavaScript: a FIFO queue with a dead-letter queue, errors by class, and paging."""

import os
import subprocess
import uuid

import pytest

from conftest import PATIENCE


@pytest.mark.skipif("SQS_URL" not in os.environ, reason="the broker has no SQS API")
def test_program_runs():
    # No profile, proxy or metadata service of the machine may take part.
    variables = {name: os.environ[name] for name in ["PATH", "NODE_PATH"]} | {"AWS_EC2_METADATA_DISABLED": "true"}
    variables |= {"AWS_CONFIG_FILE": os.devnull, "AWS_SHARED_CREDENTIALS_FILE": os.devnull}
    command = ["node", "apps/aws_sdk_app.js", os.environ["SQS_URL"], f"sdk-{uuid.uuid4().hex}"]
    subprocess.run(command, env=variables, check=True, timeout=PATIENCE)
