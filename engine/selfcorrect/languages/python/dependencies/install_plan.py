"""Plans the install of a component's packages. The driver `install_packages` carries the plan out with uv and Poetry.

What the user's own manifests ask for is installed first, and may be built from source. What only a candidate asks for
comes last, from wheels, so that none of its code runs while there is a network.
"""

import hashlib
import json
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from selfcorrect.core import source
from selfcorrect.core.tree import is_inside
from selfcorrect.dependencies.environment import DependencyError, EnvironmentRequest, manifest_errors
from selfcorrect.dependencies.indexes import is_http_url, strip_url_credentials
from selfcorrect.dependencies.install_errors import InstallErrorPatterns
from selfcorrect.execution.driver_client import driver_file
from selfcorrect.languages.python.config_files import format_toml, lookup
from selfcorrect.languages.python.dependencies import build, package_indexes, usage, uv_sync
from selfcorrect.languages.python.dependencies.changes import ManifestChanges
from selfcorrect.languages.python.dependencies.interpreter import Interpreter
from selfcorrect.languages.python.dependencies.manifests import MANIFEST_FILES, PythonProject, read_project
from selfcorrect.languages.python.dependencies.poetry import PoetryProject
from selfcorrect.languages.python.dependencies.requirements import PythonRequirement
from selfcorrect.languages.python.dependencies.selection import FOR_MAINTAINERS, FOR_TESTS, PACKAGES_SETTING
from selfcorrect.project.credentials import is_credential_file
from selfcorrect_sandboxes import PYTHON, File, Install, InstallStep

PLAN_FILE = "work/plan.json"
NEEDS_BUILD_TOOLS = (
    r"(?:command|execute) '\S*(?:gcc|g\+\+|cc|c\+\+|git|make|cmake)'"
    r"|\b(?:gcc|g\+\+|cc|make|git): (?:command )?not found"
    r"|No such file or directory: '\S*(?:gcc|g\+\+|cc|git|make)'|\.h: No such file|Git executable not found"
    r"|(?:pg|mysql|mariadb|curl|xslt|pkg)[-_]config|Unknown compiler|(?:C|CXX)_COMPILER|[Nn]o (?:working |C )?compiler"
    r"|compiler.{0,20}(?:not found|is required|cannot)|development packages are installed"
)
"""Matches the output of an install that may work where git, a compiler and common headers are present."""

INSTALL_ERRORS = InstallErrorPatterns(
    unreachable=r"NewConnectionError|NameResolutionError|ConnectTimeoutError|ReadTimeoutError|ProxyError|SSLError"
    r"|too many 5\d\d error|401 Error|HTTP error (?:40[137]|5\d\d)"  # pip
    r"|dns error|tcp connect error|invalid peer certificate|operation timed out|tunnel error|network timeout"  # uv
    r"|\(40[137] [A-Z][\w ]+\)|\(5\d\d [A-Z][\w ]+\)"
    r"|All attempts to connect to \S+ failed|Authorization error accessing",  # Poetry
    packages={
        r"Hash mismatch for `(.+?)`": "{} does not match its hash",
        r"distributions for (\S+) .*did not match any known checksums": "{} does not match its hash",
        r"DO NOT MATCH THE HASHES.*\n\s+(\S+)": "{} does not match its hash",
        r"(?:Hash for|digests? for link) (\S+).* not (?:found in known|in poetry)": "{} does not match its hash",
        r"(?:Because|because|and) `?([\w.\[\]-]+)`? was not found in the (?:package|provided)": "no release of {} fits",
        r"there (?:is no version|are no versions) of `?([^\s`]+)": "no release of {} fits",
        r"(?:No matching distribution found|Unable to find installation candidates) for (\S+)": "no release of {} fits",
        r"depends on (\S+) .*which doesn't match any versions": "no release of {} fits",
        r"([\w.=-]+)`? (?:has|have) no usable wheels": "{} is new and has no wheel",
        r"Distribution `(\S+) .*marked as `--no-build`": "{} is new and has no wheel",
        r"Cannot install (.+?) because these package versions": "the versions of {} conflict",
        r"Package '(\S+)' requires a different Python": "{} needs another Python",
        r"Failed to (?:download and )?build `([^\s`]+)": "{} does not build",
        r"(?:Failed building wheel for|Failed to build) '?([\w.-]+)(?=['\n])": "{} does not build",
        r"pip wheel --no-cache-dir --use-pep517 \W*([\w.-]+)": "{} does not build",
        r"(?s).*Collecting (\S+).*(?:subprocess-exited-with-error|metadata-generation-failed)": "{} does not build",
    },
    error_line=r"(?:Because|And because) .*(?:\n +\S.*)*"
    r"|^(?:ERROR|error): (?!No solution).*(?:\n +(?:Caused by|cause): .*)*"
    r"|(?<=^    \| )\S.*",
    build_error=r"^[\s│|]*((?:\S+: )?(?:fatal error|error|Error|[\w.]+Error|Exception|cause): "
    r"(?!subprocess-exited|metadata-generation|Failed to|Call to|The build backend|Git operation).*)",
)

# The settings of `[tool.uv]` that decide what is installed, apart from indexes and lists of requirements.
_UV_SETTINGS = re.compile(
    r"index-strategy|prerelease|resolution|exclude-(?:newer(?:-package)?|dependencies)|dependency-metadata"
    r"|no-(?:binary|build)(?:-isolation)?(?:-package)?|config-settings(?:-package)?|build-constraint-dependencies"
    r"|extra-build-(?:dependencies|variables)|allow-insecure-host"
)
_FORWARDED_OPTIONS = {
    "default-timeout": ("PIP_DEFAULT_TIMEOUT", "UV_HTTP_TIMEOUT", "POETRY_REQUESTS_TIMEOUT"),
    "timeout": ("PIP_TIMEOUT", "UV_HTTP_TIMEOUT", "POETRY_REQUESTS_TIMEOUT"),
    "retries": ("PIP_RETRIES", "UV_HTTP_RETRIES"),
}
# The project's own version, but not `NUMPY_VERSION = "2.1"`, which may be part of a requirement.
_VERSION_OR_DESCRIPTION = re.compile(
    r"""(?im)(?:(?:(?<![a-z\d]_)|(?<=current_))version|description)_*\s*=\s*(?:(["']).*?\1|[^"'\n,()]*$)"""
)
_EDITABLES = PythonRequirement("editables")  # these backends ask for it, which only the user's own project may do
_BACKENDS_WITH_EDITABLES = ("hatchling.build", "pdm.backend")
_POETRY_LOGIN_FILES = ("poetry.toml", "auth.toml")


class InstallPlanner:
    """Builds the `Install` for a selection.

    Args:
        built: The project's own packages that will be built, whose build requirements are installed too.
    """

    def __init__(self, changes: ManifestChanges, built: Sequence[PythonProject], request: EnvironmentRequest) -> None:
        self._changes, self._built, self._request = changes, built, request
        self._selection, self._trusted = changes.selection, changes.trusted
        self._user_options = package_indexes.user_index_options(request.indexes)
        self._options = [*self._user_options, *self._trusted.options]
        self._files: dict[str, str] = {}
        self._by_poetry: set[str] = set()

    def plan(self, interpreter: Interpreter) -> Install:
        """Return the install, which creates a virtual environment from `interpreter`."""
        package_indexes.require_usable_indexes(self._trusted.options, self._user_options)
        with manifest_errors("An index's address"):
            credentials = self._credentials()
        plan = self._tool_settings() | self._lock_steps() | self._requirement_lists()
        backends = self._backends()
        plan |= {
            "python": None if interpreter.command == PYTHON else interpreter.command,
            "is_own_image": bool(self._request.image),
            "needs_build_tools": NEEDS_BUILD_TOOLS if interpreter.full_image else None,
            "unreachable": INSTALL_ERRORS.unreachable,
            "backends": backends,
            "site": build.SITE_FOLDER if self._built else None,
            "own_names": sorted(filter(None, (each.project.name for each in self._trusted.projects.values()))),
        }
        readable = self._trusted_source([backend["folder"] for backend in backends if backend["query"]])
        files = {path: strip_url_credentials(text) for path, text in self._files.items()}
        files |= self._relayed_source(readable) | {PLAN_FILE: json.dumps(plan, indent=1)}
        inputs = {f"work/{name}.py": driver_file(name) for name in ("install_packages", "call_backend")}
        inputs |= {f"work/archives/{path}": self._selection.tree[path] for path in self._selection.archives.values()}
        options = dict(self._request.indexes.pip)
        numbers = {name: options[name].partition(".")[0] for name in _FORWARDED_OPTIONS if name in options}
        variables = {variable: value for name, value in numbers.items() for variable in _FORWARDED_OPTIONS[name]}
        return Install(
            "Python packages",
            (InstallStep((PYTHON, "-I", "work/install_packages.py", PLAN_FILE), tuple(files.items())),),
            inputs=tuple(sorted(inputs.items())),
            unkeyed_inputs=tuple((path, _without_passwords(file)) for path, file in readable.items()),
            path=("python/bin",),
            python="python/bin/python",
            explain=INSTALL_ERRORS.explain,
            access=self._request.indexes.network_access(credentials, variables, options.get("proxy")),
        )

    def _declared_indexes(self) -> list[dict[str, Any]]:
        """Return the user's own project's indexes, as entries of `[[tool.uv.index]]`."""
        sources = lookup(self._trusted.main.pyproject, "tool.poetry.source", [])
        from_poetry = [
            {"name": source["name"], "url": source["url"], "explicit": source.get("priority") == "explicit"}
            for source in sources
            if "url" in source
        ]
        return [*self._trusted.uv_settings.get("index", ()), *from_poetry]

    def _uv_settings(self) -> dict[str, Any]:
        settings = package_indexes.uv_index_settings(self._options, self._declared_indexes())
        if strategy := dict(self._request.indexes.pip).get("uv-index-strategy"):
            settings["index-strategy"] = strategy
        return settings | {
            key: value for key, value in self._trusted.uv_settings.items() if _UV_SETTINGS.fullmatch(key)
        }

    def _sources(self) -> dict[str, list[dict[str, Any]]]:
        """Return uv's sources. A candidate cannot release a package from the index that the user has tied it to."""
        pinned = {name: listed for name, listed in self._trusted.sources.items() if any("index" in s for s in listed)}
        return self._selection.sources | pinned

    def _tool_settings(self) -> dict[str, Any]:
        settings, sources = self._uv_settings(), self._sources()
        flags = (option for option in self._trusted.options if option.name in ("pre", "no-binary", "only-binary"))
        user_settings = package_indexes.uv_index_settings(self._user_options, ())
        has_one_index = len(settings["index"]) == 1 and "name" not in settings["index"][0]
        pip_arguments = [package_indexes.pip_arguments(options) for options in (self._user_options, self._options)]
        return {
            "uv_settings": strip_url_credentials(format_toml({"tool": {"uv": settings | {"sources": sources}}})),
            "user_uv_settings": format_toml({"tool": {"uv": user_settings}}),
            "sourced": {name: any("index" not in source for source in sources[name]) for name in sorted(sources)},
            "user_pip_arguments": pip_arguments[0],
            "pip_arguments": pip_arguments[1],
            # pip asks every index, so it could take a private package from a public one.
            "pip_suffices": has_one_index and not (sources or self._selection.overrides),
            "flags": [f"--{flag.name}={flag.value}" if flag.value else f"--{flag.name}" for flag in flags],
        }

    def _lock_steps(self) -> dict[str, Any]:
        """Return the runs of uv or Poetry before and after the user's own unlocked requirements."""
        selection, lock = self._selection, self._selection.lock
        new = sorted({package.name for package in self._changes.new_locked()})
        index = package_indexes.main_index(self._user_options)
        steps: list[dict[str, Any]] = []
        last_steps: list[dict[str, Any]] = []
        if lock and lock.is_uv:
            self._files |= uv_sync.sync_files(selection, lock, self._uv_settings(), "work/lock")
            elsewhere = sorted({each.name for each in lock.packages if each.index.rstrip("/") != package_indexes.PYPI})
            uses_mirror = index.rstrip("/") != package_indexes.PYPI and len(elsewhere) < len(lock.names)
            for arguments in uv_sync.sync_arguments(selection, lock):
                step = {"tool": "uv", "not_on_mirror": elsewhere if uses_mirror else None, "wheels_only": []}
                steps.append(step | {"arguments": [*arguments, *(f"--no-install-package={name}" for name in new)]})
                last_steps += [step | {"arguments": arguments, "wheels_only": new}] if new else []
        elif selection.uses_poetry:
            project = PoetryProject(selection, self._changes, index)
            self._by_poetry, self._files = project.names, self._files | project.files("work/poetry")
            step = {"tool": "poetry", "folder": "work/poetry", "arguments": project.arguments()}
            if new and lock:
                before = self._trusted.lock.names if self._trusted.lock else set()
                last_steps.append(step | {"wheels_only": new, "remove": sorted({*new, *(before - lock.names)})})
            else:
                steps.append(step)
            if new and self._trusted.uses_poetry:
                own = PoetryProject(self._trusted, self._changes, index)
                self._files |= own.files("work/poetry-base")
                steps.append(step | {"folder": "work/poetry-base", "arguments": own.arguments(), "optional": True})
        return {"lock_steps": steps, "last_lock_steps": last_steps, "deferred": new}

    def _requirement_lists(self) -> dict[str, Any]:
        selection, is_new = self._selection, self._changes.is_new
        pins = selection.lock.pins() if selection.lock else []
        pinned = {pin.name for pin in pins}
        unlocked = [each for each in selection.requirements if each.name not in self._by_poetry]
        new = [each for each in self._changes.new_requirements() if each.name not in self._by_poetry]
        own = [requirement for requirement in unlocked if requirement not in new]

        def lines(requirements: Iterable[PythonRequirement]) -> list[str]:
            # The lock file decides the version, even if the manifest has changed since.
            loosened = (
                replace(each, specifier="") if each.name in pinned and not each.hashes else each
                for each in requirements
            )
            return sorted(set(map(self._line, loosened)))

        def limits(requirements: Iterable[PythonRequirement]) -> list[str]:
            plain = (replace(each, extras=(), hashes=()) for each in requirements if each.name and not each.is_path)
            return sorted({requirement.line() for requirement in plain})

        # An unused tool keeps its version, in case another package depends on it.
        unused = [each for each, need in selection.needs.items() if not need and each.specifier.startswith("==")]
        constraints = [*selection.constraints, *(() if pins else unused)]
        new_pins = {package.name for package in self._changes.new_locked()}
        return {
            "required": lines(each for each in own if selection.needs[each] is usage.Need.REQUIRED),
            "optional": lines(each for each in own if selection.needs[each] is usage.Need.OPTIONAL),
            "constraints": limits(
                [*(c for c in constraints if not is_new(c)), *(p for p in pins if p.name not in new_pins)]
            ),
            "overrides": limits(each for each in selection.overrides if not is_new(each)),
            "new": lines(new),
            "new_constraints": limits([*filter(is_new, constraints), *(p for p in pins if p.name in new_pins)]),
            "new_overrides": limits(filter(is_new, selection.overrides)),
            "locked": lines(each for each in selection.requirements if each.name in self._by_poetry),
            "from_settings": lines(each for each in own if each.file == PACKAGES_SETTING),
        }

    def _line(self, requirement: PythonRequirement) -> str:
        if path := self._selection.archives.get(requirement):
            return replace(requirement, name="", url=f"./work/archives/{path}").line()
        return (replace(requirement, url="") if requirement.name in self._sources() else requirement).line()

    def _backends(self) -> list[dict[str, Any]]:
        """Return each build environment to create: for a build, or to ask a backend for a project's requirements."""
        selection, backends = self._selection, []
        is_locked = bool(selection.lock and selection.lock.is_uv)
        dynamic = [each.project for each in selection.projects.values() if each.project.is_dynamic and not is_locked]
        for project in (*self._built, *(each for each in dynamic if each not in self._built)):
            own = self._trusted_project(project.folder)
            requires = [
                *project.build_requirements,
                *([_EDITABLES] if project.backend in _BACKENDS_WITH_EDITABLES else []),
            ]
            backend: dict[str, Any] = {
                "folder": project.folder,
                "is_built": project in self._built,
                # The user's image may hold the project already, and be used where no index can be reached.
                "is_optional": bool(self._request.image) and not build.compiles(selection.tree, project),
                "requires": sorted(each.line() for each in requires if not each.is_path),
                "query": own and build.backend_settings(own) | self._query(own),
            }
            backend["is_new"] = any(each != _EDITABLES and self._changes.is_new(each) for each in requires)
            backends.append(backend | ({"metadata": self._metadata_rules(project, own)} if project in dynamic else {}))
        return backends

    def _trusted_project(self, folder: str) -> PythonProject | None:
        with suppress(DependencyError):
            project = read_project(self._trusted.tree, folder)
            return project if project.pyproject or project.setup_text else None
        return None

    def _query(self, own: PythonProject) -> dict[str, Any]:
        """Return what the driver needs to ask the backend of the user's own project, and a digest of what it reads."""
        texts = [
            own.setup_text,
            repr(lookup(own.pyproject, "tool.hatch")),
            repr(lookup(own.pyproject, "tool.setuptools")),
        ]
        if own.is_dynamic:
            manifests = "".join(self._trusted.tree.text(own.path(name)) for name in MANIFEST_FILES)
            listed = (
                path for path in self._trusted.tree.subtree(own.folder) if re.search(r"requi.*\.(?:txt|in)$", path)
            )
            texts += [self._trusted.tree.text(own.path(path)) for path in listed if "requi" in manifests]
            texts += [*map(str, own.all_requirements())]
        digest = hashlib.sha256(_VERSION_OR_DESCRIPTION.sub("", "\n".join(texts)).encode(errors="replace")).hexdigest()
        requires = sorted(each.line() for each in own.build_requirements if not each.is_path)
        return {"requires": requires, "env": build.version_variables("1.0"), "digest": digest}

    def _metadata_rules(self, project: PythonProject, own: PythonProject | None) -> dict[str, Any]:
        """Return how to choose among the requirements that a backend reports for the user's own project."""
        request, chosen = self._request, self._selection.projects[project.folder]
        is_main = project is self._selection.main
        changed = {each.name for each in (own.mentioned if own else ()) if each not in project.mentioned}
        kept = [each for each in project.mentioned if not each.is_path and not self._changes.is_new(each)]
        has_test_group = not chosen.groups.isdisjoint(FOR_TESTS)
        return {
            "extras": sorted(chosen.extras),
            "requested": sorted(chosen.extras) if is_main and request.extras is not None else [],
            "test_extras": FOR_TESTS,
            "maintainer_extras": FOR_MAINTAINERS if is_main and request.extras is None and not has_test_group else (),
            "tools": None if request.has_commands else usage.MAINTAINER_TOOLS.pattern,
            "used_tools": usage.used_tools(request.trusted.subtree(request.root)),
            "removed": sorted(changed - {each.name for each in kept}),
            "mentioned": sorted({requirement.line() for requirement in kept}),
        }

    def _trusted_source(self, folders: list[str]) -> dict[str, File]:
        """Return the files that the backends of the projects in `folders` may read. Any install script can too."""
        files = self._trusted.tree.items() if folders else ()
        return {
            f"work/source/{path}": file
            for path, file in files
            if "/" not in path or any(is_inside(path, folder) for folder in folders)
            if not (path.rpartition("/")[2] in _POETRY_LOGIN_FILES or is_credential_file(path, file.data))
        }

    def _relayed_source(self, files: dict[str, File]) -> dict[str, str]:
        """Return the files from which a backend may report a download that needs a password, and so the relay."""
        urls = [url.encode() for url in self._download_urls() if url != strip_url_credentials(url)]
        return {
            path: strip_url_credentials(source.decode(file.data))
            for path, file in files.items()
            if any(url in file.data for url in urls)
        }

    def _download_urls(self) -> list[str]:
        """Return the addresses of the archives that the user's own manifests ask for."""
        trusted = self._trusted
        listed = [each for chosen in trusted.projects.values() for each in chosen.project.all_requirements()]
        scripts = "\n".join(chosen.project.setup_text for chosen in trusted.projects.values())
        urls = re.findall(r"""@\s*(https?://[^\s"'/]*@[^\s"']+)""", scripts)
        urls += (each.url for each in (*listed, *trusted.constraints, *trusted.overrides, *trusted.needs))
        return list(filter(is_http_url, urls))

    def _credentials(self) -> dict[str, str]:
        indexes, trusted = self._request.indexes, self._trusted
        urls = [option.value for option in self._options]
        urls += [indexes.with_login(index.get("name", ""), index["url"]) for index in self._declared_indexes()]
        urls += [*self._download_urls(), *sorted(trusted.lock.origins() if trusted.lock else ())]
        return indexes.credentials(filter(is_http_url, urls))


def _without_passwords(file: File) -> File:
    """Return a text file without the user names and passwords in its URLs."""
    if file.link or b"@" not in file.data or source.is_binary(file.data):
        return file
    text = source.decode(file.data)
    stripped = strip_url_credentials(text)
    return file if stripped == text else replace(file, data=source.encode_like(file.data, stripped))
