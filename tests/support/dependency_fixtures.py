"""Fixtures for the tests of manifests and installs."""

import json
from contextlib import closing
from textwrap import dedent

import pytest

from selfcorrect.core.tree import Tree
from selfcorrect.dependencies.environment import EnvironmentRequest
from selfcorrect.dependencies.indexes import IndexConfig
from selfcorrect_sandboxes import File
from tests.support.environments import DOCKER, installing_backend
from tests.support.packages import Index


@pytest.fixture(scope="session")
def make_tree():
    def tree(files):
        texts = {path: dedent(it) if isinstance(it, str) else json.dumps(it) for path, it in files.items()}
        return Tree({path: File(text.encode()) for path, text in texts.items()})

    return tree


@pytest.fixture(scope="session")
def make_request():
    """A request that knows nothing of this machine's settings."""
    return lambda trusted, sandbox="docker", **options: EnvironmentRequest(
        trusted, sandbox, **{"indexes": IndexConfig(), **options}
    )


@pytest.fixture(scope="module", params=[DOCKER, "local"])
def backend(request, tmp_path_factory):
    with installing_backend(request.param, tmp_path_factory.mktemp("cache")) as backend:
        yield backend


@pytest.fixture
def index():
    with closing(Index()) as index:
        yield index
