"""Any Linux image will do."""

import secrets
from contextlib import closing

import pytest

from selfcorrect_sandboxes import PYTHON, Environment, Job, Limits, SandboxUnavailable, choose_backend
from selfcorrect_sandboxes.docker import custom_image, image
from tests.support.docker import require_docker
from tests.support.environments import NODE_IMAGE, require_node, shell
from tests.support.packages import Index

pytestmark = pytest.mark.docker

PROBE = "import ctypes, os, sqlite3, ssl, sys; print(sys.version_info >= (3, 11), os.environ['MINE'])"


@pytest.fixture
def backend():
    return require_docker()


@pytest.fixture
def build(backend):
    api, tag = backend.daemon.api, f"selfcorrect-test:{secrets.token_hex(6)}"

    def build(recipe):
        assert image.build_image(api, recipe.encode(), tag, "test", "none") is None
        return Environment(tag)

    yield build
    api.remove_image(custom_image.prepare_custom_image(api, tag, backend.image, backend.installs))
    api.remove_image(tag)


def test_an_image_needs_no_python_shell_or_c_library(backend, build):
    environment = build('FROM scratch\nENV MINE=kept PYTHONHOME=/nowhere\nENTRYPOINT ["/absent"]')
    with closing(backend.start(Limits(), environment)) as sandbox:
        assert sandbox.run(Job({}, (PYTHON, "-c", PROBE), warm=True)).stdout == "True kept\n"


def test_the_images_own_programs_and_variables_win(backend, build):
    environment = build(
        f"FROM {backend.image}\nUSER 0\nENV PATH=/own:$PATH MINE=kept LANG=POSIX\n"
        "RUN mkdir /own /out && printf '#!/bin/sh\\necho own' > /own/python && chmod +x /own/python\nVOLUME /data"
    )
    command = f'python; echo $LANG; "$SANDBOX_PYTHON" -c "{PROBE}"; touch /out/x /data/x 2>&1 | grep -o /.*/x'
    assert shell(backend, environment, command).split() == ["own", "POSIX", "True", "kept", "/data/x"]


def test_node_runs_beside_the_runner(backend):
    require_node(backend)
    assert shell(backend, Environment(NODE_IMAGE), "node -p 6*7") == "42\n"


def test_a_missing_image_is_pulled_unless_offline(backend):
    with closing(Index()) as registry:
        environment = Environment(f"{registry.host}/absent:1")
        with pytest.raises(SandboxUnavailable, match="docker pull"):
            choose_backend("docker", offline=True, notify=pytest.fail).start(Limits(), environment)
        assert registry.requests == []
        with pytest.raises(SandboxUnavailable, match=r"^The image \S+absent:1 cannot be pulled[^\n]*$"):
            backend.start(Limits(), environment)
        assert "/v2/" in registry.requests
