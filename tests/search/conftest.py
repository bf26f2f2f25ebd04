import pytest


@pytest.fixture(autouse=True)
def _search_as_by_default(_own_settings, monkeypatch):
    monkeypatch.delenv("SELFCORRECT_SEARCH")
    monkeypatch.setenv("SELFCORRECT_SEARCH_TIME", "60")  # no test may depend on how busy the machine is
