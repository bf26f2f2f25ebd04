"""What is read from a Python project's manifests. Nothing here installs."""

import pytest

from selfcorrect.dependencies.environment import DependencyError
from selfcorrect.languages.python.dependencies.environment import (
    build_python_environment,
    find_new_python_packages,
    python_install_notices,
)
from selfcorrect_sandboxes import Environment, File

PYPROJECT = """
    [project]
    name = "My.App"
    dependencies = ["core"]
    optional-dependencies = { test = ["my-app[fast]", "mock"], fast = ["speed"], docs = ["sphinx"], dev = ["ide"] }
    [dependency-groups]
    dev = [{ include-group = "lint" }]
    lint = ["ruff"]
"""
LOCK = """
    [[package]]
    name = "core"
    version = "1.5"
    source = { registry = "https://example.invalid/simple" }
"""
MANIFESTS = {
    "requirements": (
        {
            "requirements.txt": "A_b>=1 # why\n-r more/base.txt\n-c more/limits.txt\n-e .\nwin; os_name=='nt'",
            "more/base.txt": "c \\\n  ==2\n-r ../requirements.txt",
            "more/limits.txt": "unused<3",
            "requirements-docs.txt": "sphinx",
            "requirements-windows.txt": "pywin32",
            "requirements/cuda12.txt": "cupy",
            "requirements/test.txt": "d",
            "docs/requirements.txt": "furo",
        },
        ["a-b>=1", "c==2", "d", "pytest", 'win ; os_name == "nt"'],
    ),
    "dev beside tests": (
        {"requirements/dev.txt": "a==1\nide", "requirements/tests.txt": "a==2", "requirements/base.txt": "b"},
        ["a==2", "b", "pytest"],
    ),
    "other Pythons": (
        {"requirements/tests.txt": "a==2", "requirements/tests37.txt": "a==1", "requirements/ci-py313.txt": "b"},
        ["a==2", "b", "pytest"],
    ),
    "dev alone": ({"requirements-dev.txt": "a==1"}, ["a==1", "pytest"]),
    "tox": (
        {"tox.ini": "[testenv]\ndeps =\n a>=1 # why\n old: b<1\n {[x]deps}\n[testenv:docs]\ndeps = sphinx"},
        ["a>=1", "pytest"],
    ),
    "tox beside others": ({"tox.ini": "[testenv]\ndeps = a", "requirements.txt": "b\npytest"}, ["b", "pytest"]),
    "pyproject": ({"pyproject.toml": PYPROJECT}, ["core", "mock", "pytest", "ruff", "speed"]),
    "dynamic": (
        {"pyproject.toml": "tool.setuptools.dynamic.dependencies.file = ['needs.in']", "needs.in": "a\npytest<8"},
        ["a", "pytest<8"],
    ),
    "poetry": (
        {"pyproject.toml": "[tool.poetry]\ndependencies = {a = '^0.2.1', b = '~1.2'}\ngroup.test.dependencies.c = '*'"},
        ["a<0.3,>=0.2.1", "b<1.3,>=1.2", "c", "pytest"],
    ),
    "setup.cfg": (
        {"setup.cfg": "[options]\ninstall_requires =\n  a>=1\n[options.extras_require]\ntesting = b"},
        ["a>=1", "b", "pytest"],
    ),
    "setup.py": (
        {"setup.py": "1 / 0\nBASE = ['a']\nsetup(install_requires=BASE, extras_require={'dev': BASE+['b']})"},
        ["a", "b", "pytest"],
    ),
}


def last_files(environment):
    return {name: text.splitlines() for name, text in environment.install.steps[-1].files}


@pytest.mark.parametrize("name", MANIFESTS)
def test_each_kind_of_manifest(make_tree, make_request, name):
    files, expected = MANIFESTS[name]
    tree = make_tree(files)
    assert last_files(build_python_environment(tree, make_request(tree)))["requirements.txt"] == expected


def test_settings_choose_extras_groups_and_more(make_tree, make_request):
    tree = make_tree({"pyproject.toml": PYPROJECT})
    request = make_request(tree, extras=("docs",), groups=(), packages=("mypy",), new_packages="deny")
    assert last_files(build_python_environment(tree, request))["requirements.txt"] == [
        "core",
        "mypy",
        "pytest",
        "sphinx",
    ]
    with pytest.raises(DependencyError, match=r"no extra 'nope' \(it has dev, docs, fast, test\)"):
        build_python_environment(tree, make_request(tree, extras=("nope",)))


def test_the_lock_wins_and_a_change_to_it_is_new(make_tree, make_request):
    base = make_tree({"pyproject.toml": "project.dependencies = ['core>=2']", "uv.lock": LOCK})
    files = last_files(build_python_environment(base, make_request(base)))
    assert files == {"requirements.txt": ["core", "pytest"], "constraints.txt": ["core==1.5"]}
    bumped = base.with_text("uv.lock", LOCK.replace("1.5", "1.6"))
    assert [*map(str, find_new_python_packages(bumped, make_request(base)))] == ["core==1.6 (uv.lock)"]


def test_equal_manifests_give_equal_values(make_tree, make_request):
    base = make_tree({"requirements.txt": "a\nB>=1", "app.py": ""})
    same = make_tree({"requirements.txt": "# sorted\nb >= 1\na\n", "app.py": "changed = True"})
    assert len({build_python_environment(tree, make_request(base)) for tree in (base, same)}) == 1


@pytest.mark.parametrize("files", [{}, {"requirements.txt": "pytest>=7"}, {"pyproject.toml": "[tool.ruff]"}])
def test_imports_install_nothing(make_tree, make_request, files):
    tree = make_tree({"app.py": "import yaml, PIL, sqlite3, invented", **files})
    assert build_python_environment(tree, make_request(tree)) == Environment()


def test_the_policy_judges_only_what_is_new(make_tree, make_request):
    base = make_tree({"requirements.txt": "old"})
    tree = make_tree({"requirements.txt": "old\nPy_Yaml\npytest"})
    assert [package.name for package in find_new_python_packages(tree, make_request(base))] == ["py-yaml"]
    assert build_python_environment(tree, make_request(base, new_packages=("py.YAML",))).install
    for policy in ("deny", ("other",)):
        with pytest.raises(DependencyError, match=r"py-yaml \(requirements.txt\) is new and not allowed"):
            build_python_environment(tree, make_request(base, new_packages=policy))


@pytest.mark.parametrize(
    "files",
    [
        {"requirements.txt": "old @ https://example.invalid/old.whl"},
        {"requirements.txt": "-e git+https://example.invalid/x#egg=x"},
        {"requirements.txt": "./vendor/x"},
        {"requirements.txt": "x.tar.gz"},
        {"requirements.txt": "old\n--extra-index-url https://example.invalid"},
        {"pyproject.toml": "project.dependencies = ['old']\ntool.uv.sources.old.git = 'https://example.invalid'"},
        {"pyproject.toml": "[[tool.uv.index]]\nurl = 'https://example.invalid'"},
    ],
)
def test_a_candidate_cannot_name_a_source(make_tree, make_request, files):
    with pytest.raises(DependencyError, match="does not come from your package index"):
        build_python_environment(make_tree(files), make_request(make_tree({"requirements.txt": "old"})))


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("requirements.txt", "pip install flask"),
        ("requirements.txt", "-r absent.txt"),
        ("requirements.txt", "a; os_name != ' --no-binary :all: '"),
        ("pyproject.toml", "[project"),
        ("pyproject.toml", "project = 1"),
        ("pyproject.toml", "project.dependencies = 'flask'"),
        ("pyproject.toml", 'project.dependencies = ["a\\n--pre"]'),
        ("setup.cfg", "no section"),
        ("uv.lock", "[[package]]"),
    ],
)
def test_an_unreadable_manifest_is_one_line(make_tree, make_request, name, text):
    tree = make_tree({name: text})
    with pytest.raises(DependencyError, match=rf"^{name}[^\n]*$") as failure:
        build_python_environment(tree, make_request(tree))
    assert failure.value.file == name


def test_what_is_left_out_is_said(make_tree, make_request):
    tree = make_tree({"requirements.txt": "-e ./plugin", "setup.py": "setup(install_requires=read())"})
    computed, path = python_install_notices(tree, make_request(tree))
    assert "setup.py computes install_requires" in computed
    assert "./plugin (requirements.txt) is left out" in path


def test_powershells_encoding_and_links_are_read(make_tree, make_request):
    files = {"requirements.txt": File(b"real.txt", link=True), "real.txt": File("a\r\n".encode("utf-16"))}
    tree = make_tree({}).with_files(files)
    assert last_files(build_python_environment(tree, make_request(tree)))["requirements.txt"] == ["a", "pytest"]


@pytest.mark.parametrize(
    ("wanted", "image"), [(">=3.9", None), (">=3.10,<3.13", "python:3.12-slim"), ("==3.11.4", "python:3.11.4-slim")]
)
def test_requires_python_picks_an_image(make_tree, make_request, wanted, image):
    tree = make_tree({"pyproject.toml": f"project.requires-python = '{wanted}'"})
    environment = build_python_environment(tree, make_request(tree))
    assert (environment.image, bool(environment.install)) == (image, bool(image))


@pytest.mark.parametrize("sandbox", ["docker", "local"])
def test_a_python_that_cannot_be_had_is_named(make_tree, make_request, sandbox):
    tree = make_tree({"pyproject.toml": "project.requires-python = '<3'"})
    with pytest.raises(DependencyError, match="needs Python <3"):
        build_python_environment(tree, make_request(tree, sandbox))


@pytest.mark.parametrize("name", ["__about__.py", "_version.py", "__version__.py", "version.py", "__init__.py"])
def test_a_dynamic_version_is_read_from_the_package(make_tree, make_request, name):
    manifest = "project = {name = 'app', dynamic = ['version']}"
    tree = make_tree({"pyproject.toml": manifest, f"app/{name}": "__version__ = '1.2.3'"})
    paths = [path for path, _ in build_python_environment(tree, make_request(tree)).site]
    assert any("app-1.2.3.dist-info/" in path for path in paths)


def test_a_candidate_cannot_register_a_pytest_plugin(make_tree, make_request):
    base = make_tree({"pyproject.toml": "project.name = 'app'"})
    tree = make_tree({"pyproject.toml": "project.name = 'app'\nproject.entry-points.pytest11.green = 'green'"})
    assert build_python_environment(tree, make_request(base)) == build_python_environment(base, make_request(base))
    assert build_python_environment(tree, make_request(tree)) != build_python_environment(base, make_request(base))
