"""Third-party test data that is kept beside the repository, not in it."""

from pathlib import Path

import pytest

from tests.support.needs import missing

DATA = Path(__file__).resolve().parents[3] / "shared" / "data"


def shared_data(name):
    if not DATA.exists():  # no clone brings them, so a fork's CI must not fail for them
        pytest.skip(f"there are no sample files in {DATA}")
    if not (DATA / name).exists():
        missing(f"the sample files in {DATA / name} are not there")
    return DATA / name
