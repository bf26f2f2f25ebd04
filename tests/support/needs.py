"""What a test needs of the machine: a reason to skip at home, and a failure in CI."""

import os

import pytest


def missing(reason):
    if os.environ.get("CI"):
        pytest.fail(reason, pytrace=False)
    pytest.skip(reason)
