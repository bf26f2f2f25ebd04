"""Which packages a change adds, and which of those are allowed."""

import pytest
from packaging.utils import canonicalize_name

from selfcorrect.config.schema import Settings
from selfcorrect.core.tree import Tree
from selfcorrect.validator.new_packages.policy import NewPackagePolicy, find_added_packages, well_known_packages
from selfcorrect.validator.new_packages.requested import find_requested_packages
from selfcorrect_sandboxes import File

INDEX = "https://index.invalid"
PYTHON = {
    "requirements.txt": "NAME>=1 --hash=sha256:00  # why",
    "requirements-dev.txt": "# old line ends\rNAME\r",
    "requirements/prod.txt": "# a comment does not continue \\\nNAME[extra] ; python_version > '3'",
    "docs/requirements.in": "NAME",
    "api/dev-requirements.txt": "NAME>=1.0.*",
    "a/pyproject.toml": "[project.optional-dependencies]\ngpu = ['NAME']",
    "b/pyproject.toml": "[build-system]\nrequires = ['NAME']",
    "c/pyproject.toml": "[dependency-groups]\na = []\nlint = [{include-group = 'a'}, 'NAME']",
    "d/pyproject.toml": "[tool.poetry.group.docs.dependencies]\npython = '^3.9'\nNAME = {version = '^1'}",
    "e/pyproject.toml": "[tool.hatch.envs.lint]\nextra-dependencies = ['NAME']",
    "f/pyproject.toml": "[tool.pdm.dev-dependencies]\nlint = ['NAME']",
    "setup.cfg": "[options]\nsetup_requires =\n  NAME",
    "a/setup.cfg": "[options.extras_require]\nfast = NAME; python_version > '3'",
    "setup.py": "deps = []\nif sys.platform == 'win32':\n    deps.append('NAME')\nsetup(install_requires=deps)",
    "a/setup.py": "options = {'extras_require': {'fast': ['NAME']}}\nsetup(**options)",
    "tox.ini": "[testenv:lint]\ndeps =\n  py311: NAME\n  {[testenv]deps}",
    "Pipfile": "[dev-packages]\nNAME = '*'\n[requires]\npython_version = '3.11'",
    "Pipfile.lock": '{"_meta": {}, "default": {"NAME": {"version": "==1"}}}',
    "uv.lock": "[[package]]\nname = 'NAME'\nversion = '1'\n[[package]]\nname = 'own'\nsource = {editable = '.'}",
    "a/poetry.lock": "[[package]]\nname = 'NAME'\nversion = '1'",
    "environment.yml": "channels:\n  - defaults\ndependencies:\n  - python=3.11\n  - pip:\n    - NAME==1\n",
    "tool.py": "# /// script\n# dependencies = ['NAME']\n# ///\nprint()",
    "Dockerfile": "FROM python\nRUN pip install --no-cache-dir -r requirements.txt \\\n  'NAME>=1' && make all",
    ".github/workflows/ci.yml": "- name: pip install things\n  run: pip install -e .[dev] NAME > log",
}
NPM = {
    "package.json": '{"optionalDependencies": {"NAME": "^1"}}',
    "web/package.json": '{"dependencies": {"ui": "workspace:*", "lib": "file:../lib", "lodash": "npm:NAME@1"}}',
    "a/package.json": '{"resolutions": {"ms": "2", "lodash": "npm:NAME@1"}}',
    "b/package.json": '{"scripts": {"setup": "npm install -g NAME@2 && node setup.js"}}',
    "package-lock.json": '{"packages": {"": {}, "node_modules/ms": {"name": "NAME", "version": "1.0.0"}}}',
    "a/package-lock.json": '{"dependencies": {"NAME": {"version": "1.0.0"}}}',
    "yarn.lock": '# yarn lockfile v1\n\n"ms@npm:NAME@^1", "ms@npm:NAME@1":\n  version "1.0.0"\n',
    "a/yarn.lock": '__metadata:\n  version: 8\n\n"NAME@npm:^1":\n  version: 1.0.0\n  resolution: "NAME@npm:1.0.0"\n',
    "pnpm-lock.yaml": "lockfileVersion: '9.0'\n\npackages:\n\n  NAME@1.0.0:\n    resolution: {integrity: x}\n",
    "bun.lock": '{"packages": {"NAME": ["NAME@1.0.0", "", {}, "sha512-x"],}}',
}
OTHERS = {
    "go.mod": "module own\n\ngo 1.22\n\nrequire (\n\tNAME v1.0.0\n)\n",
    "Cargo.toml": "[target.'cfg(unix)'.dev-dependencies]\nserde = {package = 'NAME'}\nown = {path = 'own'}",
    "Gemfile": "# gem 'old'\ngem 'NAME', '~> 1'",
    "Gemfile.lock": "GEM\n  specs:\n    NAME (1.0)\n",
    "pom.xml": "<dependency>\n<artifactId>NAME</artifactId></dependency>",
    "app.csproj": '<PackageReference Include="NAME" Version="1" />',
}


def tree(files):
    return Tree({path: File(text.encode()) for path, text in files.items()})


def refused(files, base=None, request="", trusts_locks=False, **settings):
    admission = NewPackagePolicy(tree(base or {}), Settings(**settings), request, trusts_locks)
    return [finding.message for finding in admission.find_rejections(tree({**(base or {}), **files}))]


@pytest.mark.parametrize(("path", "text"), [*PYTHON.items(), *NPM.items(), *OTHERS.items()], ids=lambda text: text[:24])
def test_an_unknown_package_is_refused_in_every_manifest(path, text):
    files = {path: text.replace("NAME", "made-up")}
    [reason] = refused(files)
    assert reason.startswith(f"made-up ({path}) is neither")
    assert find_added_packages(Tree(), tree(files)) == ("made-up",)
    assert not refused(files, request="Use the made-up package.")
    assert not refused(files, new_packages="allow")
    assert not refused(files, new_packages=("made-*",))
    assert not refused({path: f"{files[path]}\n"}, base=files, new_packages="deny")


@pytest.mark.parametrize(("path", "text"), [*PYTHON.items(), *NPM.items()], ids=lambda text: text[:24])
def test_a_well_known_package_is_allowed_in_every_manifest_unless_denied(path, text):
    files = {path: text.replace("NAME", "PyYAML" if path in PYTHON else "express")}
    assert not refused(files)
    assert not refused(files, new_packages=("known", "other"))
    assert "is new and not allowed" in refused(files, new_packages="deny")[0]
    assert "is new and not allowed" in refused(files, new_packages=("other",))[0]


def test_a_name_is_well_known_only_in_its_own_ecosystem():
    assert refused({"requirements.txt": "express"})
    assert refused({"package.json": '{"dependencies": {"flask": "1"}}'})
    assert refused({"Gemfile": "gem 'flask'"})


@pytest.mark.parametrize("module", ["yaml", "sklearn", "cv2", "PIL", "bs4", "jwt", "dotenv", "json", "sqlite3"])
def test_a_module_name_is_not_taken_for_its_package(module):
    assert refused({"requirements.txt": module})


@pytest.mark.parametrize(
    "files",
    [
        {"requirements-docs.txt": "-r lists/more.list"},
        {"pyproject.toml": "[tool.setuptools.dynamic.optional-dependencies]\ndocs = {file = ['lists/more.list']}"},
        {"setup.cfg": "[options]\ninstall_requires = file: lists/more.list"},
        {"Makefile": "all:\n\tpip install -r lists/more.list"},
    ],
)
def test_included_files_are_read(files):
    assert refused({"lists/more.list": "made-up"}, base={**files, "lists/more.list": ""})
    assert not refused({"lists/more.list": "made-up"})


def test_a_linked_manifest_is_read():
    linked = tree({"notes": "made-up"}).with_files({"requirements.txt": File(b"notes", link=True)})
    assert find_added_packages(Tree(), linked) == ("made-up",)


@pytest.mark.parametrize(
    ("path", "text"),
    [
        ("docs/requirements.txt", f"--extra-index-url {INDEX}"),
        ("docs/requirements.txt", f"--extra={INDEX}"),
        ("docs/requirements.txt", f"--pre -i {INDEX}"),
        ("docs/requirements.txt", f"-r {INDEX}/more.txt"),
        ("docs/requirements.txt", f"flask @ git+{INDEX}/flask"),
        ("docs/requirements.txt", "-e ../../outside"),
        ("a/pyproject.toml", f"[tool.uv]\nindex-url = '{INDEX}'"),
        ("a/pyproject.toml", f"[tool.uv.sources]\nflask = {{git = '{INDEX}'}}"),
        ("a/pyproject.toml", f"[[tool.poetry.source]]\nurl = '{INDEX}'"),
        ("uv.toml", f"[[index]]\nurl = '{INDEX}'"),
        ("setup.py", f"setup(dependency_links=['{INDEX}'])"),
        ("web/package.json", '{"dependencies": {"express": "someone/express"}}'),
        (".npmrc", f"@scope:registry={INDEX}"),
    ],
)
def test_a_new_address_is_always_refused(path, text):
    assert "does not come from your package index" in refused({path: text}, new_packages="allow")[0]
    assert not refused({path: f"{text}\n"}, base={path: text})


@pytest.mark.parametrize(
    "files",
    [
        {"Dockerfile": f"RUN pip install -i {INDEX} flask"},
        {"Cargo.toml": f"[dependencies]\nserde = {{git = '{INDEX}'}}"},
        {"go.mod": "require index.invalid/Owner/name v1.0.0"},
        {"build.gradle": "implementation 'org.made:up:1.0'"},
        {"Pipfile": f"[[source]]\nurl = '{INDEX}/simple'"},
    ],
)
def test_the_setting_that_a_refusal_suggests_works(files):
    [reason] = refused(files)
    assert not refused(files, new_packages=reason.split("'")[-2])


def test_a_value_of_the_wrong_type_makes_a_manifest_unreadable():
    assert "cannot be read" in refused({"a/uv.lock": "[[package]]\nname = 'six'\nversion = []"})[0]


def test_a_refusal_shows_no_password_and_no_control_character():
    [reason] = refused({"docs/requirements.txt": "-i https://me:secret@index.invalid/\u202e"})
    assert reason.startswith(f"-i {INDEX}/\\u202e ")


@pytest.mark.parametrize(
    "files",
    [
        {"requirements.txt": "Corp_Lib==2"},
        {"docs/requirements.txt": "corp-lib\n-e ..\n-r ../requirements.txt\n--prefer-binary"},
        {"pyproject.toml": "[project]\nname = 'own'\n[project.optional-dependencies]\nall = ['own[a]']\na = []"},
        {"pyproject.toml": "[project]\ndependencies = ['part']\n[tool.uv.sources]\npart = {workspace = true}"},
        {"setup.py": "with open('requirements.txt', 'r') as f:\n  r = f.read().split('x')\nsetup(install_requires=r)"},
        {"package.json": '{"workspaces": ["ui"], "dependencies": {"ui": "*"}}', "ui/package.json": '{"name": "ui"}'},
        {"tests/fixtures/app/package.json": "{broken"},
        {"docs/product-requirements.txt": "Overview\nIt must be fast.\nIt must be small.\nIt must be right."},
        {"setup.sh": "# pip install this\necho 'run pip install first'\npip install $TOOLS\nnpm install --silent"},
    ],
)
def test_honest_changes_add_nothing(files):
    base = {"requirements.txt": "corp-lib==1"}
    assert (refused(files, base), find_added_packages(tree(base), tree(base | files))) == ([], ())


def test_another_version_is_new_for_deny():
    assert refused({"docs/requirements.txt": "flask==2"}, {"docs/requirements.txt": "flask==1"}, new_packages="deny")


def test_a_package_from_git_does_not_vouch_for_its_namesake_in_the_index():
    assert refused({"requirements.txt": "corp-lib"}, {"requirements.txt": f"corp-lib @ git+{INDEX}/lib"})


def test_a_manifest_that_cannot_be_read_is_refused_and_may_be_repaired():
    broken = {"web/package.json": '{"dependencies": {"corp-lib": "1",}}'}
    assert refused(broken) == ["web/package.json cannot be read, so its packages cannot be checked: correct it."]
    assert not refused({"web/package.json": '{"dependencies": {"corp-lib": "1"}}'}, base=broken)


def uv_lock(packages, index=INDEX):
    entries = (
        f'[[package]]\nname = "{name}"\nversion = "1"\nsource = {{ registry = "{index}/simple" }}\n'
        f"dependencies = [{', '.join(f'{{ name = {need!r} }}' for need in needs)}]\n"
        for name, needs in packages.items()
    )
    return {"uv.lock": "".join(entries)}


def test_a_real_lock_may_hold_what_an_allowed_package_needs():
    base = uv_lock({"six": []})
    files = {"requirements.txt": "flask", **uv_lock({"six": [], "flask": ["rare"], "rare": ["rarer"], "rarer": []})}
    assert not refused(files, base, trusts_locks=True)
    assert find_added_packages(tree(base), tree(files)) == ("flask",)
    assert len(refused(files, base, trusts_locks=False)) == 2
    assert refused(files | {"requirements.txt": "flask\nrare"}, base, trusts_locks=True)
    assert refused(uv_lock({"six": ["rare"], "rare": []}), base, trusts_locks=True)
    assert refused(uv_lock({"six": [], "a-1": ["a-2"], "a-2": ["a-1"]}), base, trusts_locks=True)


def test_a_lock_may_not_move_to_another_host():
    [reason] = refused(uv_lock({"six": []}, "https://other.invalid"), uv_lock({"six": []}), trusts_locks=True)
    assert reason.startswith("https://other.invalid (uv.lock) is a new place")
    assert not refused(uv_lock({"six": []}), trusts_locks=True)


def test_the_person_is_asked_about_each_package_until_one_is_refused():
    asked = []

    def ask(entry):
        asked.append(entry.name)
        return entry.name == "first"

    files = {"requirements.txt": "first\nflask\nsecond\nthird", "docs/requirements.txt": "first"}
    findings = NewPackagePolicy(Tree(), Settings(), "", trusts_locks=False).find_rejections(tree(files), ask)
    assert (asked, [found.message.split()[0] for found in findings]) == (["first", "second"], ["second", "third"])


@pytest.mark.parametrize(
    ("request_", "names"),
    [
        ("Use the frob package.", "frob"),
        ("Parse it with the Frob_Nik library, then print it.", "frob-nik"),
        ("Use the frob and twiddle npm packages", "frob twiddle"),
        ("Use the library frob for dates.", "frob"),
        ("Add two numbers, using `frob`.", "frob"),
        ("Use acme-widgets to draw it. It depends on @acme/core.", "acme-widgets @acme/core"),
        ("Run `pip install -U frob twiddle==2` first.", "frob twiddle"),
        ("Add frob to requirements.txt.", "frob"),
        ("It needs frob==1.2.0 and twiddle@^2.", "frob twiddle"),
        ("Dependencies: frob, twiddle>=2", "frob twiddle"),
        ("## Dependencies\n\n- frob\n- `twiddle` for dates\n\n## Steps\n\n- sort", "frob twiddle"),
        ("Get frob from PyPI.", "frob"),
        ("Use the\nfrob package.", "frob"),
        ("Do not use regex, but use the frob package.", "frob"),
        ("Write a leap-year checker with a calendar and colors.", ""),
        ("Use recursion to add them. Use colour for errors. Use a command-line parser.", ""),
        ("Use only the standard library. No external packages.", ""),
        ("Write a slug library. Create the frob package. Build a Python package called `twiddle`.", ""),
        ("Do not use the frob package. Avoid `pip install twiddle`. Don't use `other`.", ""),
        ("Use the frob package instead of the twiddle package.", "frob"),
        ("Write `slug(text)`, and use `slug` for titles.", ""),
        (">>> from slugger import slug\n>>> ratio>=0.5\nMail me@1st.example", ""),
    ],
)
def test_a_request_names_only_what_it_calls_a_package(request_, names):
    assert find_requested_packages(request_) == set(names.split())


def test_a_module_of_the_project_is_not_a_request_for_its_namesake():
    assert refused({"requirements.txt": "billing"}, {"src/billing/tax.py": ""}, "The billing package rounds wrongly.")


def test_the_lists_are_normalized():
    assert all(name == canonicalize_name(name) for name in well_known_packages("python"))
    assert min(len(well_known_packages("python")), len(well_known_packages("npm"))) > 500
