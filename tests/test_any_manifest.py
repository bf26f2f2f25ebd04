"""No manifest, lock or compose file crashes its reader, whatever the types of its values."""

import json
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from selfcorrect.config.schema import Settings
from selfcorrect.core.errors import SelfcorrectError
from selfcorrect.core.tree import Tree
from selfcorrect.dependencies.services.plan import list_services
from selfcorrect.languages.components import detect_components
from selfcorrect.languages.package_inventory import list_dependencies
from selfcorrect.languages.python.dependencies.locks import read_lock
from selfcorrect.languages.python.dependencies.manifests import read_project

TEXTS = st.sampled_from(["", "a", "a>=1", "../a", "1:2", "*", "postgres:16", "git+https://a.invalid/b", "${A}", "a/*"])
PYTHON = (
    "project tool poetry uv workspace members sources dependencies optional-dependencies dependency-groups group "
    "build-system requires package packages default name version source url git path files wheels dynamic"
)
NODE = "dependencies devDependencies packages workspaces importers scripts test version resolved resolution overrides"
RUST = "package workspace members dependencies target name version source git path patch lib"
SERVICES = "services jobs steps run image ports environment env healthcheck test command options depends_on"
FILES = {
    **dict.fromkeys(("pyproject.toml", "uv.lock", "poetry.lock", "pdm.lock", "pylock.toml", "Pipfile.lock"), PYTHON),
    **dict.fromkeys(("package.json", "package-lock.json", "pnpm-lock.yaml", "pnpm-workspace.yaml", "bun.lock"), NODE),
    **dict.fromkeys(("Cargo.toml", "Cargo.lock"), RUST),
    **dict.fromkeys(("compose.yaml", ".github/workflows/test.yml"), SERVICES),
}


def documents(keys):
    def tables(values):
        return st.dictionaries(st.sampled_from([*keys.split(), "a"]), values, max_size=4)

    scalars = TEXTS | st.booleans() | st.integers(-1, 2)
    return tables(st.recursive(scalars, lambda values: tables(values) | st.lists(values, max_size=2), max_leaves=15))


def to_toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key} = {to_toml(item)}" for key, item in value.items()) + "}"
    return f"[{', '.join(map(to_toml, value))}]" if isinstance(value, list) else json.dumps(value)


@pytest.mark.slow
@pytest.mark.parametrize("path", FILES)
@given(st.data())
def test_a_file_is_read_or_refused_and_only_it_is_named(path, data):
    document = data.draw(documents(FILES[path]))
    is_toml = path.endswith((".toml", ".lock")) and path not in ("Pipfile.lock", "bun.lock")
    text = (
        "".join(f"{key} = {to_toml(value)}\n" for key, value in document.items()) if is_toml else json.dumps(document)
    )
    tree = Tree().with_text(path, text).with_text("test_a.py", "import psycopg\n")
    readers = [lambda: detect_components(tree), lambda: list_services(tree, Settings()), lambda: read_project(tree, "")]
    if FILES[path] == PYTHON and "lock" in path:
        readers.append(lambda: read_lock(text, path))
    for read in readers:
        with suppress(SelfcorrectError):
            read()
    assert {entry.file for entry in list_dependencies(tree)} <= {path}
