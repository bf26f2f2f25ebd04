"""Failures that come from what the sandbox lacks, and not from the code.

Marks as `environment` the failures of code that needed something which the sandbox withheld.

A missing file or variable often shows only as a wrong value, so the failing checks run once more with hooks that log
what the code looks for. Nothing that was withheld enters the sandbox for this.
"""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from pathlib import PurePosixPath

from selfcorrect.core.redaction import map_strings, mask_secrets
from selfcorrect.core.secrets import encoded_forms
from selfcorrect.core.tree import Tree, parent_folders
from selfcorrect.core.verdict import Finding, Frame, Verdict
from selfcorrect.execution.access_log import AccessLog, ResourceAccess
from selfcorrect.execution.check import Check, CheckOptions, CheckResult, source_line
from selfcorrect.execution.sandbox_manager import SandboxManager
from selfcorrect.validator.contract import ValidationPolicy
from selfcorrect.validator.environment.data_flow import CodeIndex, CodeUnit, find_identifiers
from selfcorrect.validator.environment.missing_resources import MissingResource, MissingResourceFinder

_MAX_HINTS = 3
_QUICK = ("assertion", "runtime", "import")  # waiting out a limit again is too slow
_DIAGNOSED = (*_QUICK, "timeout", "dependency", "syntax")
_WATCHED = {"python": (".py",), "javascript": (".js", ".cjs", ".mjs", ".jsx", ".ts", ".cts", ".mts", ".tsx")}
_REACHES_OUT = re.compile(rb"env|subprocess|which|child_process|os\.(?:system|popen|exec)|BaseSettings")
_PATHS = ("file", "database", "module", "listing", "glob")
_OUTLIVES_TEST = re.compile(r"cache|scope\s*=|\bglobal\b|(?i:set_?up_?(?:class|module))")
_UNSETS = r"(?:\bdel |delete |\.pop\(|[dD]elenv\(|unset |(?:[uU]n)?[sS]etenv\(|remove_var\(|stubEnv\()[^\n,]*\b{0}\b"
_SETS = r"""\b{0}["'\]]*\s*=(?!=)|process\.env\s*=(?!=)|\benv\s*[=:]\s*\{{\s*\}}"""


def diagnose_environment(
    seen: CheckResult,
    check: Check,
    tree: Tree,
    sandboxes: SandboxManager,
    policy: ValidationPolicy,
    baseline: Verdict | None = None,
) -> CheckResult:
    """Mark the findings that are not the code's fault, and mask what they print of included files.

    A finding that the `baseline` has as the code's fault is not looked into again.
    """
    if not seen.findings:
        return seen
    return _mask_private_text(
        _mark_environment_failures(seen, check, tree, sandboxes, policy, baseline or Verdict()),
        sandboxes.host.private_text,
    )


def _mark_environment_failures(
    seen: CheckResult, check: Check, tree: Tree, sandboxes: SandboxManager, policy: ValidationPolicy, baseline: Verdict
) -> CheckResult:
    cleared = {(found.test, found.message) for found in baseline.code_findings}
    doubtful = {each for each in seen.findings if each.kind in _DIAGNOSED and (each.test, each.message) not in cleared}
    if not doubtful:
        return seen
    needs = MissingResourceFinder(sandboxes.host.withheld(), tree, sandboxes.host.files)
    watch = AccessLog()
    if (quick := [found for found in doubtful if found.kind in _QUICK]) and _may_lack_resources(needs, policy):
        tests = {found.test or "" for found in quick}
        with sandboxes.warm_mode(), sandboxes.log_accesses() as watch:
            check.run(tree, sandboxes, CheckOptions(only=tests if tests <= {case.id for case in seen.cases} else None))
    diagnosis = _EnvironmentDiagnosis(needs, sandboxes, policy, watch.accesses, watch.scripts, baseline.passing_ids)
    return replace(
        seen, findings=tuple(diagnosis.classify(each) if each in doubtful else each for each in seen.findings)
    )


def _mask_private_text(seen: CheckResult, private: Collection[str]) -> CheckResult:
    if not private:
        return seen
    printed = "\n".join(f"{each.message} {each.actual} {each.detail} {each.variables}" for each in seen.findings)
    hidden = encoded_forms(text for text in private if text[:5] in printed or text[-5:] in printed)

    def without_private(finding: Finding) -> Finding:
        shown = map_strings(finding, lambda text: mask_secrets(text, hidden))
        return replace(shown, test=finding.test, file=finding.file, frames=finding.frames, hint=finding.hint)

    return replace(seen, findings=tuple(map(without_private, seen.findings)))


def _may_lack_resources(needs: MissingResourceFinder, policy: ValidationPolicy) -> bool:
    """Whether a diagnostic run could show anything."""
    settings, tree = policy.settings, needs.tree
    has_commands = settings.test_command or settings.checks or settings.server or "$ " in policy.goal
    sources = (tree[path].data for path in tree if policy.language.is_source(path))
    return bool(needs.files or needs.submodules or has_commands or any(map(_REACHES_OUT.search, sources)))


@dataclass(frozen=True)
class _EnvironmentDiagnosis:
    resources: MissingResourceFinder
    sandboxes: SandboxManager
    policy: ValidationPolicy
    accesses: Sequence[ResourceAccess]
    scripts: Sequence[str]
    """The shell scripts that the check ran."""
    passed_before: Collection[str]

    def classify(self, finding: Finding) -> Finding:
        old: dict[str, MissingResource] = {}
        new: dict[str, MissingResource] = {}
        for need, frames in self._needs(finding):
            is_asked_for = self.policy.is_new_work and need.name in self.policy.goal
            if self._is_provoked(need, frames, finding) or (is_asked_for and not need.is_on_host):
                continue
            is_new = finding.test in self.passed_before or self._is_new(need, frames)
            (new if is_new and not is_asked_for else old).setdefault(need.name, need)
        if old:
            hint = " ".join(need.hint for need in list(old.values())[:_MAX_HINTS])
            return replace(finding, kind="environment", hint=hint)
        if new and not finding.hint:
            return replace(finding, hint=f"The change needs {', '.join(new)}, which the checks run without.")
        return finding

    def _needs(self, finding: Finding) -> Iterator[tuple[MissingResource, Sequence[Frame]]]:
        for access in (*self._shared, *self._by_test.get(finding.test or "", ())):
            need = self.resources.from_access(access, finding)
            if need and not self._is_written(access, need) and self._reaches(access, finding):
                yield need, access.frames
        unseen = [*self.resources.from_import_error(finding)]
        if not self._was_watched(finding):
            unseen += self.resources.from_output(finding)
        if not finding.frames:
            unseen += (need for script in self._shell_code for need in self.resources.from_script(script))
        given = self.sandboxes.host.variables
        yield from ((need, ()) for need in unseen if need.name not in given and not self._is_output(need.name))

    # Whether the failure has to do with the access

    def _reaches(self, access: ResourceAccess, finding: Finding) -> bool:
        if access.test and access.test == finding.test:
            return True
        if (finding.test or "").endswith("::run") and access.frames:  # each script has a process of its own
            script = (finding.test or "").removesuffix("::run")
            if script not in (frame.file for frame in access.frames):
                return False
        sources = self._sources(access)
        test = self._code.test_unit(finding.test or "")
        units = [unit for unit in (test, *map(self._code.unit_at, finding.frames)) if unit]
        used = self._example_words(finding).union(*(unit.words for unit in units if unit.statement.kind != "import"))
        if not sources and access.test:
            return False
        if not sources or not (used or units):  # a whole program has failed, and no part of it is known to be at fault
            return True
        used.update(test.name.split(".") if test else ())
        return any(unit in sources for unit in units) or not used.isdisjoint(self._affected(sources))

    def _sources(self, access: ResourceAccess) -> tuple[CodeUnit, ...]:
        """The units that got the value: the callers, up to the statement that ran while a module was imported."""
        units: list[CodeUnit] = []
        for frame in reversed(access.frames):
            unit = self._code.unit_at(frame, "" if units else PurePosixPath(access.name).name)
            # A transpiler shifts lines, so a caller in JavaScript is known only by its name.
            if unit and (not units or frame.file.endswith(".py") or unit.name.endswith(frame.function or "?")):
                units.append(unit)
                if not unit.statement.is_definition or frame.function == "<module>":
                    break
        return tuple(units)

    def _outlives_test(self, access: ResourceAccess) -> bool:
        """Whether what it found may be kept for other tests: in a module, a cache or a shared fixture."""
        if not access.test or any(frame.function == "<module>" for frame in access.frames):
            return True
        return any(_OUTLIVES_TEST.search(unit.text) for unit in self._sources(access))

    def _example_words(self, finding: Finding) -> set[str]:
        """The names in a `>>>` example, and in the examples that set those up."""
        lines = re.findall(r"^\s*>>> (.*)", self.policy.goal, re.M)
        words = find_identifiers(finding.call) if finding.call and finding.call.partition("\n")[0] in lines else set()
        for line in reversed(lines):
            if (assigned := re.match(r"(\w+) *=", line)) and assigned[1] in words:
                words |= find_identifiers(line)
        return words

    def _affected(self, sources: tuple[CodeUnit, ...]) -> set[str]:
        if sources not in self._affected_by:
            self._affected_by[sources] = self._code.affected_names(sources)
        return self._affected_by[sources]

    def _was_watched(self, finding: Finding) -> bool:
        """If the hooks saw all that the failing code did, its messages have nothing to add."""
        file = finding.file or (finding.test or "").partition("::")[0]
        started = {access.name for access in self.accesses if access.kind == "start"}
        others = (access for access in self.accesses if access.kind == "unwatched")
        is_watched = any(file.endswith(_WATCHED.get(language, ())) for language in started)
        return is_watched and finding.kind in _QUICK and not any(each.test in ("", finding.test) for each in others)

    # Whether the lack is intended

    def _is_written(self, access: ResourceAccess, need: MissingResource) -> bool:
        """Whether the host's copy is only the output of an earlier run."""
        folder = str(PurePosixPath(need.name).parent) if access.kind == "glob" else access.name
        return access.kind in _PATHS and (self._is_output(need.name) or folder in self._made_folders)

    def _is_output(self, path: str) -> bool:
        return not self._written.isdisjoint((path, *parent_folders(path)))

    def _is_provoked(self, need: MissingResource, frames: Sequence[Frame], finding: Finding) -> bool:
        """Whether the test took the thing away, or asks for one that exists nowhere, to see how the code copes."""
        setup = self._setup_of(finding)
        if not need.is_variable:
            is_argument = re.search(rf"""["']{re.escape(need.name)}["' ]""", setup) and not self._is_by_test(frames)
            return not need.is_on_host and bool(is_argument)
        if re.search(f"{_UNSETS}|{_SETS}".format(re.escape(need.name)), setup):
            return True
        changes = (each for each in self.accesses if each.kind == "changed" and each.name == need.name)
        return any(
            self._is_by_test(each.frames) and (each.test == finding.test or self._outlives_test(each))
            for each in changes
        )

    def _is_by_test(self, frames: Sequence[Frame]) -> bool:
        return bool(frames) and frames[-1].file in self._test_code

    def _setup_of(self, finding: Finding) -> str:
        """The test's source. JavaScript's hooks do not see a variable deleted, so there `beforeEach` counts too."""
        path = (finding.test or "").partition("::")[0]
        if not (test := self._code.test_unit(finding.test or "")):
            is_test_file = path in self._test_code and not path.endswith(".py")
            return self._code.tree.text(path) if is_test_file else finding.call or ""
        shared = [] if path.endswith(".py") else [unit.text for unit in self._code.units(path) if not unit.name]
        return "\n".join((test.text, *shared))

    # Whether the change brought the need in

    def _is_new(self, need: MissingResource, frames: Sequence[Frame]) -> bool:
        tree, base, name = self._code.tree, self.sandboxes.trusted, PurePosixPath(need.name).name
        if not frames:
            changed = tree.changes_from(base)
            return any(name in tree.text(path) for path in changed) and not any(
                name in base.text(path) for path in changed
            )
        # A new test that calls old code only uncovers a need. So does an edited line that makes the same call.
        links = [(outer, _callee(inner)) for outer, inner in pairwise(frames) if outer.file not in self._test_code]
        return any(self._is_new_use(frame, used) for frame, used in (*links, (frames[-1], name)))

    def _is_new_use(self, frame: Frame, used: str) -> bool:
        tree, base = self._code.tree, self.sandboxes.trusted
        if tree.get(frame.file) == base.get(frame.file):
            return False
        before = base.text(frame.file)
        unit = self._code.unit_at(frame, used)
        if unit and unit.name:
            before = "".join(each.text for each in self._base_code.units(frame.file) if each.name == unit.name)
        return used not in before and source_line(tree, frame.file, frame.line) not in before

    @cached_property
    def _code(self) -> CodeIndex:
        return CodeIndex(self.resources.tree, self.policy.language)

    @cached_property
    def _base_code(self) -> CodeIndex:
        return CodeIndex(self.sandboxes.trusted, self.policy.language)

    @cached_property
    def _test_code(self) -> Collection[str]:
        return self.policy.language.frozen_files(self.resources.tree).keys()

    @cached_property
    def _shared(self) -> list[ResourceAccess]:
        """The accesses that can affect any test."""
        return list(filter(self._outlives_test, self.accesses))

    @cached_property
    def _by_test(self) -> dict[str, list[ResourceAccess]]:
        grouped: dict[str, list[ResourceAccess]] = {}
        for access in (each for each in self.accesses if each.test):
            grouped.setdefault(access.test, []).append(access)
        return grouped

    @cached_property
    def _affected_by(self) -> dict[tuple[CodeUnit, ...], set[str]]:
        return {}

    @cached_property
    def _written(self) -> set[str]:
        return {access.name for access in self.accesses if access.kind == "written"}

    @cached_property
    def _made_folders(self) -> set[str]:
        """Folders that the code makes and fills. One that it makes and only reads from may be meant to hold input."""
        made = {access.name for access in self.accesses if access.kind == "folder"}
        listed = {access.name.partition("/*")[0] for access in self.accesses if access.kind in ("listing", "glob")}
        return (made - listed) | {folder for path in self._written for folder in parent_folders(path)}

    @cached_property
    def _shell_code(self) -> list[str]:
        tree = self.resources.tree
        named = (word.removeprefix("./") for script in self.scripts for word in re.findall(r"[\w./-]+\.sh\b", script))
        return [*self.scripts, *map(tree.text, named)]


def _callee(frame: Frame) -> str:
    return frame.function if frame.function and frame.function.isidentifier() else PurePosixPath(frame.file).stem


_NO_NETWORK = re.compile(
    r"Temporary failure in name resolution|Name or service not known|Network is unreachable|Could not resolve host"
    r"|\b(?:ENOTFOUND|EAI_AGAIN|ENETUNREACH)\b"
)
_NO_DAEMON = re.compile(r"docker\.sock|DockerException|Cannot connect to the Docker daemon")
_CONNECTION_REFUSED = re.compile(r"Connection refused|ECONNREFUSED|Connect call failed")
_SERVICE_PORT = re.compile(r"\b(?:1433|3306|5432|5672|6379|9092|9200|11211|27017)\b")
_STARTS_SERVER = re.compile(rb"\.listen\(|serve_forever|start_server|create_server|\buvicorn\b|\bapp\.run\(")


def classify_environment_error(finding: Finding, base: Tree, candidate: Tree) -> Finding:
    if finding.kind != "runtime" or not (lack := _missing_service_hint(finding, base)):
        return finding
    if any(source_line(candidate, frame.file, frame.line) not in base.text(frame.file) for frame in finding.frames):
        # The author brought the need in, and can take it out again.
        return replace(finding, hint="The checks run with no network and no other services.")
    return replace(finding, kind="environment", hint=lack)


def _missing_service_hint(finding: Finding, base: Tree) -> str | None:
    if _NO_NETWORK.search(finding.message):
        return "It needs the network, which the sandbox does not have. Pass --network if you trust the code."
    if "Python is too old for the checks" in finding.message:
        return "They need Python 3.9 or later. Choose another --image, or run the tests with --test-command."
    if _NO_DAEMON.search(finding.message):
        return "It needs a Docker daemon, which the sandbox does not have. Leave this test out."
    # A project with a server of its own may simply have failed to start it.
    if _CONNECTION_REFUSED.search(finding.message) and (
        _SERVICE_PORT.search(finding.message + finding.detail)
        or not any(_STARTS_SERVER.search(file.data) for file in base.values())
    ):
        return "It needs a service that does not run in the sandbox. Start one from the tests, or leave this test out."
    return None
