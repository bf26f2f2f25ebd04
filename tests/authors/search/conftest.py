import pytest


@pytest.fixture(autouse=True)
def _ample_search_time(_own_settings, monkeypatch):
    monkeypatch.setenv("SELFCORRECT_SEARCH_TIME", "60")  # no test may depend on how busy the machine is
