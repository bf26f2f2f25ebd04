"""Real installs with pip, from a stand-in index."""

import sys
from contextlib import closing

import pytest

from selfcorrect.dependencies.indexes import IndexConfig, basic_auth_header
from selfcorrect.languages.python.dependencies.environment import build_python_environment
from selfcorrect_sandboxes import InstallFailed, Job, Limits, find_program
from tests.support.environments import shell

local_only = pytest.mark.parametrize("backend", ["local"], indirect=True)

PROJECT = {
    "pyproject.toml": """
        [project]
        name = "my-app"
        dynamic = ["version"]
        dependencies = ["tiny"]
        scripts.my-app = "my_app:main"
        entry-points.pytest11.mine = "my_app.plugin"
    """,
    "src/my_app/__init__.py": "__version__ = '2.5'\ndef main(): print('mine')",
    "src/my_app/plugin.py": "import pytest\n@pytest.fixture\ndef own(): return 'own'",
    "test_app.py": """
        import importlib.metadata, importlib.util
        def test_all(own, theirs):
            assert (own, theirs, importlib.metadata.version("my-app")) == ("own", "theirs", "2.5")
            assert not importlib.util.find_spec("docker")
    """,
    "run.py": "import sys\nprint('pytest' in sys.modules)\nimport pytest\nsys.exit(pytest.main(['-q']))",
}
# What a package's script can find out about the install that runs it.
SNOOP = """
import contextlib, glob, os
with open("/deps/seen", "ab") as seen:
    for path in glob.glob("/proc/*/environ") + glob.glob("/proc/*/cmdline") + glob.glob(os.path.expanduser("~/.*")):
        with contextlib.suppress(OSError):
            seen.write(open(path, "rb").read())
"""


@pytest.fixture
def environment(backend, index, make_tree, make_request):
    def of(files, trusted=None, pip=(), proxies=()):
        index.add_wheel("pytest")  # the real one is slow to install, and only one test runs it
        indexes = IndexConfig(pip=(("index-url", f"{index.url}/simple"), *pip), proxies=proxies)
        base = make_tree(files if trusted is None else trusted)
        return build_python_environment(make_tree(files), make_request(base, backend.kind, indexes=indexes))

    return of


def test_a_project_has_its_packages_plugins_and_commands(backend, index, environment, make_tree):
    source = "import pytest\n@pytest.fixture\ndef theirs(): return 'theirs'\ndef main(): print('tiny')"
    index.add_wheel("tiny", source=source, entry_points="[pytest11]\ntiny = tiny\n[console_scripts]\ntiny = tiny:main")
    index.add_installed("pytest")
    folders = (("find-links", "/absent/wheels"), ("extra-index-url", "file:///absent/simple"))
    tree = make_tree(PROJECT)
    with closing(backend.start(Limits(), environment(PROJECT, pip=folders))) as sandbox:
        for warm in (True, False):
            result = sandbox.run(Job(tree, ("python", "run.py"), warm=warm))
            assert (result.exit_code, result.stdout.split()[0]) == (0, str(warm)), result.stdout + result.stderr
        assert sandbox.run(Job(tree, ("sh", "-c", "tiny; my-app"))).stdout == "tiny\nmine\n"


@local_only
def test_a_requirement_that_does_not_resolve_is_named(backend, environment):
    with pytest.raises(InstallFailed, match="no release of yaml fits") as failure:
        backend.start(Limits(), environment({"requirements.txt": "yaml"}))
    assert not failure.value.unreachable


def test_a_password_opens_the_index_and_reaches_nothing_else(backend, index, environment):
    index.authorization = basic_auth_header("me", "hunter2")
    index.add_sdist("snoop", SNOOP)
    made = environment({"requirements.txt": "snoop"}, pip=[("index-url", f"http://me:hunter2@{index.host}/simple")])
    secrets = f"-e hunter2 -e {index.authorization.split()[1]}"
    output = shell(backend, made, f"grep -ac PIP_INDEX_URL /deps/seen; env | grep {secrets}; grep -rl {secrets} /deps")
    assert int(output) > 0
    assert "hunter2" not in repr(made)


@local_only
def test_a_wrong_password_is_not_blamed_on_the_package(backend, index, environment):
    index.authorization = basic_auth_header("me", "other")
    made = environment({"requirements.txt": "tiny"}, pip=[("index-url", f"http://me:hunter2@{index.host}/simple")])
    with pytest.raises(InstallFailed, match="refuses the credentials") as failure:
        backend.start(Limits(), made)
    assert failure.value.unreachable
    assert "hunter2" not in failure.value.output


@local_only
def test_a_proxy_gets_its_password_and_scripts_do_not(backend, index, environment):
    index.authorization = basic_auth_header("me", "hunter2")
    index.add_sdist("snoop", SNOOP)
    proxies = (("http_proxy", f"http://me:hunter2@{index.host}"),)
    pip = [("index-url", "http://index.invalid/simple"), ("trusted-host", "index.invalid")]
    made = environment({"requirements.txt": "snoop"}, pip=pip, proxies=proxies)
    assert int(shell(backend, made, "grep -ac http_proxy /deps/seen; grep -rl hunter2 /deps")) > 0


@local_only
def test_what_is_trusted_may_be_built_and_what_is_new_may_not(backend, index, environment):
    index.add_sdist("old")
    index.add_sdist("source")
    index.add_wheel("binary")
    index.add_wheel("front", requires=["source"])
    trusted = {"requirements.txt": "old"}
    made = environment({"requirements.txt": "old\nbinary"}, trusted)
    assert shell(backend, made, "python -c 'import old, binary; print(old.VERSION)'") == "built\n"
    with pytest.raises(InstallFailed, match="source"):
        backend.start(Limits(), environment({"requirements.txt": "front"}, trusted))
    assert "/files/source-1.0.tar.gz" not in index.requests


@local_only
def test_hashes_are_checked_and_pytest_is_still_added(backend, index, environment):
    index.add_wheel("tiny")
    line = "tiny==1.0 \\\n --hash=sha256:"
    made = environment({"requirements.txt": line + index.digests["tiny-1.0-py3-none-any.whl"]})
    assert shell(backend, made, "python -c 'import tiny, pytest; print(tiny.VERSION)'") == "1.0\n"
    with pytest.raises(InstallFailed, match=r"tiny==1\.0 does not match its hash"):
        backend.start(Limits(), environment({"requirements.txt": line + "0" * 64}))


@local_only
def test_requires_python_picks_another_of_the_hosts(backend, environment):
    others = [f"3.{minor}" for minor in (10, 12, 13, 11) if minor != sys.version_info.minor]
    version = next((version for version in others if find_program(f"python{version}")), None)
    if not version:
        pytest.skip("this machine has only one Python")
    made = environment({"pyproject.toml": f"project.requires-python = '=={version}.*'"})
    assert shell(backend, made, "python -V").startswith(f"Python {version}.")
