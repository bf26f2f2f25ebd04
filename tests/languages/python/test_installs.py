"""Real installs with uv, from a stand-in index."""

import sys
from contextlib import closing

import pytest

from selfcorrect.dependencies.indexes import IndexConfig, basic_auth_header
from selfcorrect.languages.python.dependencies.environment import resolve_python_environment
from selfcorrect_sandboxes import InstallFailed, Job, Limits, find_program
from tests.support.environments import shell
from tests.support.packages import Index

local_only = pytest.mark.parametrize("backend", ["local"], indirect=True)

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
    def of(files, trusted=None, pip=(), proxies=(), root="", has_uv=True):
        index.add_wheel("pytest")  # the real one is slow to install
        if has_uv:
            index.add_uv()
        indexes = IndexConfig(pip=(("index-url", f"{index.url}/simple"), *pip), proxies=proxies)
        request = make_request(
            make_tree(files if trusted is None else trusted), backend.kind, indexes=indexes, root=root
        )
        return resolve_python_environment(make_tree(files), request).environment

    return of


def locked(index, name, registry, digest=None, version="1.0"):
    file = f"{name}-{version}-py3-none-any.whl"
    url = f"{registry.removesuffix('/simple')}/files/{file}"
    return f"""
[[package]]
name = "{name}"
version = "{version}"
source = {{ registry = "{registry}" }}
wheels = [{{ url = "{url}", hash = "sha256:{digest or index.digests[file]}" }}]
"""


def test_without_uv_on_the_index_pip_installs(backend, index, environment, make_tree):
    index.add_wheel("tiny", source="def main(): print('tiny')", entry_points="[console_scripts]\ntiny = tiny:main")
    folders = (("find-links", "/absent/wheels"), ("extra-index-url", "file:///absent/simple"))
    made = environment({"requirements.txt": "tiny"}, pip=folders, has_uv=False)
    tree = make_tree({"run.py": "import sys\nprint('pytest' in sys.modules)"})
    with closing(backend.start(Limits(), made)) as sandbox:
        for warm in (True, False):
            assert sandbox.run(Job(tree, ("python", "run.py"), warm=warm)).stdout == f"{warm}\n"
        assert sandbox.run(Job(tree, ("tiny",))).stdout == "tiny\n"


@local_only
def test_explicit_indexes_overrides_and_a_broken_tool(backend, index, environment):
    with closing(Index()) as private:
        private.add_wheel("corp", requires=["shared<2"])
        for name, version in (("corp", "9.0"), ("shared", "1.0"), ("shared", "2.0"), ("helper", "1.0")):
            index.add_wheel(name, version)
        index.add_sdist("broken", "raise ValueError('too old')")
        pyproject = f"""
            project.dependencies = ["corp"]
            [tool.uv]
            override-dependencies = ["shared>=2"]
            sources.corp.index = "corp"
            index = [{{ name = "corp", url = "{private.url}/simple", explicit = true }}]
        """
        made = environment({"pyproject.toml": pyproject, "requirements-dev.txt": "broken\rhelper\r"})
        output = shell(backend, made, "python -c 'import corp, helper, shared; print(corp.VERSION, shared.VERSION)'")
    assert (output, "/simple/corp/" in index.requests) == ("1.0 2.0\n", False)


@local_only
def test_a_workspaces_lock_is_installed_with_its_hashes(backend, index, environment):
    for name, version in (("tiny", "1.0"), ("tiny", "1.5"), ("tiny", "2.0"), ("public", "1.0"), ("unlocked", "1.0")):
        index.add_wheel(name, version)
    member = """version = 1
requires-python = ">=3.9"
manifest.members = ["api"]
[[package]]
name = "api"
version = "1"
source = { virtual = "api" }
dependencies = [{ name = "tiny" }, { name = "public" }]
"""
    member += locked(index, "public", "https://pypi.org/simple")  # the user's index takes the place of PyPI
    files = {
        "pyproject.toml": "tool.uv.workspace.members = ['api']",
        "api/pyproject.toml": "project = {name = 'api', version = '1', dependencies = ['tiny', 'public', 'unlocked']}",
        "uv.lock": member + locked(index, "tiny", f"{index.url}/simple"),
    }
    bumped = files | {"uv.lock": member + locked(index, "tiny", f"{index.url}/simple", version="1.5")}
    made = environment(bumped, files, root="api")
    assert shell(backend, made, "python -c 'import public, pytest, tiny, unlocked; print(tiny.VERSION)'") == "1.5\n"
    files["uv.lock"] = member + locked(index, "tiny", f"{index.url}/simple", "0" * 64)
    with pytest.raises(InstallFailed, match=r"tiny==1\.0 does not match its hash"):
        backend.start(Limits(), environment(files, root="api"))


@local_only
def test_a_package_that_does_not_build_gives_its_own_cause(backend, index, environment):
    index.add_sdist("database", "raise SystemExit('Error: pg_config executable not found.')")
    with pytest.raises(InstallFailed, match=r"database==1\.0 does not build \(Error: pg_config executable not found\)"):
        backend.start(Limits(), environment({"requirements.txt": "database"}))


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
    output = shell(backend, made, f"grep -ac UV_CACHE_DIR /deps/seen; env | grep {secrets}; grep -rl {secrets} /deps")
    assert int(output) > 0
    assert "hunter2" not in repr(made)


@local_only
def test_a_password_in_a_lock_file_opens_the_index_and_is_kept_from_scripts(backend, index, environment):
    with closing(Index()) as private:
        private.authorization = basic_auth_header("me", "hunter2")
        private.add_wheel("corp")
        index.add_sdist("snoop", "import os; os.system('grep -rh /simple /deps/work/lock > /deps/seen')")
        url = f"http://me:hunter2@{private.host}/simple"
        own = """[[package]]\nname = "p"\nversion = "1"\nsource = { virtual = "." }\ndependencies = [{name = "corp"}]"""
        files = {
            "pyproject.toml": "[project]\nname = 'p'\nversion = '1'\ndependencies = ['corp', 'snoop']",
            "uv.lock": f'version = 1\nrequires-python = ">=3.9"\n{own}{locked(private, "corp", url)}',
        }
        output = shell(backend, environment(files), "python -c 'import corp' && cat /deps/seen")
    assert "registry" in output
    assert "hunter2" not in output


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
    index.add_wheel("binary", files={"binary.py": "", "run.pth": "import os; os.system('touch /deps/ran 2>/dev/null')"})
    index.add_wheel("front", requires=["source"])
    trusted = {"requirements.txt": "old"}
    made = environment({"requirements.txt": "old\nbinary"}, trusted)
    assert shell(backend, made, "python -c 'import old, binary; print(old.VERSION)'; ls /deps") == "built\npython\n"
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
