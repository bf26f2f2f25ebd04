"""Plans the steps that create `node_modules` with the project's own package manager."""

import json
import posixpath
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from importlib import resources

from selfcorrect.core.tree import Tree, is_inside
from selfcorrect.dependencies.environment import DependencyError, EnvironmentRequest, NewPackage
from selfcorrect.dependencies.indexes import IndexConfig, is_http_url
from selfcorrect.languages.javascript.dependencies.install_files import install_files
from selfcorrect.languages.javascript.dependencies.locks import CheckedLock, check_lock
from selfcorrect.languages.javascript.dependencies.manifests import (
    PNPM_WORKSPACE,
    YARN_SETTINGS,
    NpmManifests,
    package_requirements,
    package_scripts,
    split_name_and_spec,
)
from selfcorrect.languages.javascript.dependencies.new_packages import diff_npm_manifests
from selfcorrect.languages.javascript.dependencies.package_managers import (
    NPM,
    PNPM,
    SCRATCH,
    YARN_BERRY,
    Command,
    PackageManager,
    choose_package_manager,
    detect_package_manager,
)
from selfcorrect.languages.javascript.dependencies.patches import find_patch_package_files
from selfcorrect.languages.javascript.dependencies.registries import Registries
from selfcorrect.languages.javascript.package_json import DEPENDENCY_SECTIONS
from selfcorrect_sandboxes import DEPS, WORK, FailureCause, File, IndexAccess, Install, InstallStep

_OWN = ".selfcorrect"  # the folder of the scripts and the package managers; no project has one of this name
_RUN = ("sh", f"{DEPS}/{_OWN}/run.sh")
_NETWORK_SETTINGS = ("strict-ssl", "fetch-retries", "fetch-timeout", "noproxy")
# Vitest's type check writes this file into its own package, which is read-only in the checks.
_DISCARD_VITEST_BUILD_INFO = InstallStep((
    "find", ".", "-type", "d", "-path", "*/node_modules/vitest/dist*",
    "-exec", "ln", "-sf", "/dev/null", "{}/tsconfig.tmp.tsbuildinfo", ";",
))  # fmt: skip
_PNPM_BUILD_RULE = re.compile(r"(?i)built-?dependencies|allow(?:All)?Builds")


@dataclass(frozen=True)
class WorkspaceInstall:
    """The install of one workspace for a candidate.

    Packages may run their install scripts only as the user's own manifests describe them. If the candidate's differ,
    the user's are installed first, and then the candidate's with scripts turned off.
    """

    manifests: NpmManifests
    trusted: NpmManifests
    indexes: IndexConfig
    has_extra_packages: bool = False
    """Whether the manifests hold packages from the user's settings, which no lock can know."""

    @classmethod
    def read(cls, project: Tree, root: str, request: EnvironmentRequest, extra: Sequence[str]) -> "WorkspaceInstall":
        """Read a workspace in the candidate and in the trusted tree, and add the packages `extra` to both."""
        try:
            trusted = NpmManifests.from_tree(request.trusted, root)
        except DependencyError:  # the candidate may be the fix for a broken manifest
            trusted = NpmManifests(request.trusted, root)
        manifests = NpmManifests.from_tree(project, root)
        extended = _with_packages(manifests, extra)
        return cls(extended, _with_packages(trusted, extra), request.indexes, extended is not manifests)

    @cached_property
    def manager(self) -> PackageManager:
        return choose_package_manager(self.manifests, self.trusted)

    @cached_property
    def registries(self) -> Registries:
        return Registries.read(self.trusted, self.indexes, self.manager.tool.command)

    @cached_property
    def new_packages(self) -> list[NewPackage]:
        """The packages that the candidate needs and the trusted tree does not."""
        return sorted({*diff_npm_manifests(self.manifests, self.trusted), *self._lock.new})

    @property
    def is_needed(self) -> bool:
        """Whether there is anything to install: packages, links between members, or a tool that a script calls."""
        packages = self.manifests.packages.values()
        scripts = " ".join(text for package in packages for text in package_scripts(package).values())
        calls_manager = self.manager.tool is not NPM and f"{self.manager.tool.command} " in scripts
        return calls_manager or self._has_packages

    @property
    def lock_path(self) -> str:
        """The path of the lock file, or "" if there is none."""
        name = self.manager.lock_file(self.manifests)
        return name and self.manifests.path(name)

    def steps(self, *, locked: bool) -> tuple[list[InstallStep], list[InstallStep]]:
        """Return the package manager's steps: those for the user's own packages, and those for a candidate's changes.

        With `locked`, they fail if the lock does not match the manifests.
        """
        if not self._has_packages and self.manager.tool is not YARN_BERRY:  # it runs no script without an install
            return [], []
        # Yarn Berry locks the content of a `file:` folder, of which the install has only the manifest.
        locks_folders = self.manager.tool is YARN_BERRY and "@file:" in self._lock.text
        locked = locked and bool(self.lock_path) and not (self.has_extra_packages or locks_folders)
        files = self._files(self.manifests, self._lock.text)
        without_scripts = list(self._install(files, locked=False, scripts=False))
        if not self.trusted.packages or detect_package_manager(self.trusted) != self.manager:
            return [], without_scripts
        trusted_lock = self.trusted.text(self.manager.lock_file(self.trusted))
        try:
            is_unchanged = self.manifests is self.trusted or files == self._files(self.trusted, trusted_lock)
        except DependencyError:  # the candidate is the fix for a broken lock
            is_unchanged, trusted_lock = False, ""
        if is_unchanged and not self.new_packages:
            return list(self._install(files, locked=locked, scripts=True)), []
        # Optional, because the candidate may be the fix for an install that fails.
        first = self._install(self._files(self._still_required(), trusted_lock), locked=False, scripts=True)
        return [replace(step, optional=True) for step in first], without_scripts

    def patch_package_steps(self, *, follows_changes: bool) -> Iterator[InstallStep]:
        """Yield the step that runs patch-package, if the project uses it.

        It is one of the installed packages, and loads files of those that it patches. So it gets no network if a
        candidate has changed its patches, or if it `follows_changes` to the packages.
        """
        if self._uses_patch_package and (patches := find_patch_package_files(self.manifests)):
            offline = follows_changes or patches != find_patch_package_files(self.trusted)
            command = ("node_modules/.bin/patch-package", "--error-on-fail")
            yield InstallStep(command, tuple(patches.items()), self.manifests.root, offline=offline)

    def inputs(self) -> dict[str, File]:
        """Return the user's own files that the package manager needs as they are: plugins, hooks and tarballs."""
        trusted, tool = self.trusted, self.manager.tool
        paths = [*trusted.archives, trusted.path("bun.lockb")]
        if tool is PNPM:
            paths += map(trusted.path, (".pnpmfile.cjs", ".pnpmfile.mjs"))
        if tool is YARN_BERRY:
            paths += (path for path in trusted.tree if is_inside(path, trusted.path(".yarn/plugins")))
        return {path: trusted.tree[path] for path in paths if path in trusted.tree}

    def overlays(self) -> Iterator[str]:
        """Yield the installed folders and files that appear in a job's copy of the project."""
        yield from (posixpath.join(folder, "node_modules") for folder in self.manifests.packages)
        if self.manager.tool is YARN_BERRY:  # it runs no script unless these match what is installed
            yield from map(self.manifests.path, ("yarn.lock", YARN_SETTINGS))

    @cached_property
    def _lock(self) -> CheckedLock:
        return check_lock(self.manifests, self.trusted, self.manager, self.registries)

    @property
    def _has_packages(self) -> bool:
        return len(self.manifests.packages) > 1 or bool(self.manifests.requirements)

    @property
    def _uses_patch_package(self) -> bool:
        scripts = package_scripts(self.trusted.root_package)
        return any("patch-package" in scripts.get(name, "") for name in ("postinstall", "prepare"))

    def _files(self, manifests: NpmManifests, lock: str) -> dict[str, str]:
        return install_files(manifests, self.trusted, lock, self.manager, self.registries)

    def _still_required(self) -> NpmManifests:
        """Return the trusted manifests without the requirements that the candidate has changed or removed."""
        kept = {each for package in self.manifests.packages.values() for each in package_requirements(package)}
        packages = {
            folder: package
            | {key: dict(item for item in package.get(key, {}).items() if item in kept) for key in DEPENDENCY_SECTIONS}
            for folder, package in self.trusted.packages.items()
        }
        return replace(self.trusted, packages=packages)

    def _install(self, files: dict[str, str], *, locked: bool, scripts: bool) -> Iterator[InstallStep]:
        tool, root = self.manager.tool, self.manifests.root
        # Every tool builds a git dependency even when it is told to run no scripts.
        run = _RUN if scripts else (*_RUN, "--without-git")
        options: Command = ("--git=false",) if tool is NPM and not scripts else ()
        scripts = scripts and not self.registries.ignores_scripts
        if tool is NPM or not scripts:
            options += (tool.no_scripts,)
        elif tool is PNPM and not self.manager.is_declared and not self._has_pnpm_build_rules():
            options += ("--config.dangerously-allow-all-builds=true",)  # as the pnpm 9 that it may be written for
        for number, command in enumerate(tool.locked_install if locked else tool.updating_install):
            yield InstallStep((*run, *command, *options), () if number else tuple(files.items()), root)
        if tool is NPM and scripts and (allowed := self._npm_allowed_scripts()) != []:
            rebuild = ("npm", "rebuild", "--ignore-scripts=false", "--no-update-notifier", *(allowed or ()))
            yield InstallStep((*run, *rebuild), folder=root)

    def _has_pnpm_build_rules(self) -> bool:
        texts = (self.trusted.text(PNPM_WORKSPACE), self.trusted.text(".npmrc"), self.trusted.root_package.get("pnpm"))
        return bool(_PNPM_BUILD_RULE.search(str(texts)))

    def _npm_allowed_scripts(self) -> list[str] | None:
        """Return the packages that `allowScripts` lets run scripts, or None for all. npm 10 does not read the field."""
        rules = self.trusted.root_package.get("allowScripts")
        if not isinstance(rules, dict):
            return None
        denied = {name for name, is_allowed in rules.items() if is_allowed is False}
        allowed = (spec for spec, is_allowed in rules.items() if is_allowed is True and not spec.startswith("-"))
        return [spec for spec in allowed if split_name_and_spec(spec)[0] not in denied]


def plan_install(workspaces: Sequence[WorkspaceInstall], *, locked: bool, has_commands: bool) -> Install:
    """Return the install of one or more workspaces. The first one's tools come first on PATH.

    Args:
        has_commands: Whether the user has commands of their own, which start a test runner without our reporter.
    """
    # There is one version of each tool, and a workspace with a lock needs its own most.
    by_priority = sorted(workspaces, key=lambda each: not each.lock_path)
    managers = {each.manager.tool.command: each.manager for each in reversed(by_priority)}
    tools = [manager.tool for manager in managers.values()]
    folders = [folder for each in workspaces for folder in each.manifests.packages]
    steps = [step for manager in managers.values() if manager.version for step in _manager_steps(manager)]
    planned = {each.manifests.root: each.steps(locked=locked) for each in workspaces}
    # Scripts and tools can load the packages in the folders above their own. So all scripts run before anything of a
    # candidate is installed, and a workspace changes after those below it.
    steps += (step for own, _ in planned.values() for step in own)
    changes = [step for root in sorted(planned, key=len, reverse=True) for step in planned[root][1]]
    steps += changes
    steps.append(InstallStep(("node", f"{_OWN}/link_project.cjs", *folders)))
    if has_commands and any(name == "vitest" for each in workspaces for (name, _), _ in each.manifests.requirements):
        steps.append(_DISCARD_VITEST_BUILD_INFO)
    steps += (step for each in workspaces for step in each.patch_package_steps(follows_changes=bool(changes)))

    variables = {f"npm_config_{name}": url for name, url in workspaces[0].registries.urls.items()}
    variables |= {"CI": "true", "NO_COLOR": "1", "XDG_CACHE_HOME": f"{SCRATCH}/cache"}
    for tool in tools:
        variables |= {**tool.job_variables, **tool.install_variables}
    inputs = _scripts() | {path: file for each in workspaces for path, file in each.inputs().items()}
    settings = (each.trusted.text(name) for each in workspaces for name in (PNPM_WORKSPACE, ".npmrc"))
    if PNPM not in tools or not re.search(r"(?i)verify-?deps", "".join(settings)):
        del inputs[f"{_OWN}/bin/pnpm"]

    def explain(output: str) -> FailureCause | None:
        causes = (tool.errors.explain(output) for tool in (*tools, NPM))
        return next(filter(None, causes), None)

    return Install(
        "Node packages",
        tuple(steps),
        variables=tuple(sorted(variables.items())),
        inputs=tuple(inputs.items()),
        path=(
            f"{_OWN}/bin",
            f"{WORK}/node_modules/.bin",  # the component's own, though all members share one environment
            *(each.manifests.path("node_modules/.bin") for each in workspaces),
            f"{_OWN}/node_modules/.bin",
        ),
        explain=explain,
        overlays=tuple(dict.fromkeys(path for each in workspaces for path in each.overlays())),
        access=_network_access(workspaces, uses_yarn_berry=YARN_BERRY in tools),
    )


def _manager_steps(manager: PackageManager) -> Iterator[InstallStep]:
    """Yield the steps that install a package manager from the user's registry."""
    spec = f"{manager.tool.package}@{manager.version}"
    if manager.checksum:
        yield InstallStep(("node", "check_tarball.cjs", spec, manager.checksum), folder=_OWN)
    # The scripts of pnpm and Bun put their native programs in place.
    options = ("--ignore-scripts=false", "--no-audit", "--no-fund", "--no-update-notifier")
    yield InstallStep(("npm", "install", spec, "--prefix=.", *options), folder=_OWN)


def _network_access(workspaces: Sequence[WorkspaceInstall], *, uses_yarn_berry: bool) -> IndexAccess:
    indexes = workspaces[0].indexes
    user = dict(indexes.npm)
    credentials = {prefix: header for each in workspaces for prefix, header in each.registries.credentials.items()}
    variables = {f"npm_config_{name}": user[name] for name in _NETWORK_SETTINGS if name in user}
    proxy = next(filter(is_http_url, (user.get("https-proxy", ""), user.get("proxy", ""))), None)
    if uses_yarn_berry and (https_proxy := proxy or dict(indexes.proxies).get("https_proxy")):
        variables["YARN_HTTPS_PROXY"] = https_proxy
    return indexes.network_access(credentials, variables, proxy)


def _with_packages(manifests: NpmManifests, packages: Sequence[str]) -> NpmManifests:
    """Add the packages from the user's settings as dev dependencies, unless the root already names them."""
    root = manifests.root_package
    declared = {requirement.name for requirement in package_requirements(root)}
    extra = {name: spec or "*" for name, spec in map(split_name_and_spec, packages) if name not in declared}
    if not extra:
        return manifests
    root = root | {"devDependencies": root.get("devDependencies", {}) | extra}
    return replace(manifests, packages=manifests.packages | {manifests.root: root})


@cache
def _scripts() -> dict[str, File]:
    """Return the files of the install's own folder."""
    folder = resources.files("selfcorrect.languages.javascript.dependencies") / "scripts"
    places = {"pnpm.sh": "bin/pnpm", "no_git.sh": "without-git/git"}
    scripts = sorted(folder.iterdir(), key=lambda script: script.name)
    files = {places.get(script.name, script.name): File(script.read_bytes(), executable=True) for script in scripts}
    files["package.json"] = File(json.dumps({"allowScripts": {"pnpm": True, "bun": True}}).encode())
    return {f"{_OWN}/{name}": file for name, file in files.items()}
