import os
from contextlib import ExitStack, closing
from textwrap import dedent

import pytest

from selfcorrect_sandboxes import KIB, MIB, File, Job, Limits, choose_backend
from tests.support.docker import require_docker, require_namespaces
from tests.support.needs import missing

SMALL = Limits(memory=128 * MIB, cpus=1, processes=32, disk=32 * MIB, output=16 * KIB, artifacts=MIB)


@pytest.fixture(scope="module", params=[pytest.param("docker", marks=pytest.mark.docker), "local", "unconfined"])
def backend(request):
    if request.param == "docker":
        return require_docker()
    if request.param == "local":
        return require_namespaces()
    if not hasattr(os, "fork"):
        missing("the unconfined sandbox needs fork")
    return choose_backend("unconfined", notify=lambda line: None)


@pytest.fixture(scope="module")
def sandbox(backend):
    """Shared, so that every test also shows that the ones before it did no harm."""
    with closing(backend.start(SMALL)) as sandbox:
        yield sandbox


@pytest.fixture
def confined(backend):
    """Marks a promise that the unconfined sandbox does not make."""


def pytest_collection_modifyitems(items):
    def is_promised(item):
        return (
            "confined" not in getattr(item, "fixturenames", ()) or item.callspec.params.get("backend") != "unconfined"
        )

    items[:] = filter(is_promised, items)  # not skips, which would read as something missing on the machine


@pytest.fixture
def start(backend):
    with ExitStack() as stack:
        yield lambda **limits: stack.enter_context(closing(backend.start(Limits(**limits))))


@pytest.fixture(params=[False, True], ids=["cold", "warm"])
def warm(request):
    return request.param


@pytest.fixture(scope="session")
def script():
    def job(source, *arguments, files=None, **options):
        files = {"main.py": File(dedent(source).lstrip().encode()), **(files or {})}
        return Job(files, ("python", "main.py", *arguments), **options)

    return job


@pytest.fixture
def python(sandbox, script):
    return lambda *arguments, **options: sandbox.run(script(*arguments, **options))
