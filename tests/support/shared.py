"""Third-party test data that is kept beside the repository, not in it."""

from pathlib import Path

from tests.support.needs import missing

DATA = Path(__file__).resolve().parents[3] / "shared" / "data"


def shared_data(name):
    if not (DATA / name).exists():
        missing(f"the sample files in {DATA / name} are not there")
    return DATA / name
