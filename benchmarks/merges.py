"""Merged commits: `python -m benchmarks.merges LIST... --clones FOLDER...` asks whether the gate would merge them too.

A list is tab-separated, with the columns `repo` (OWNER/NAME) and `commit`. Each FOLDER holds clones named OWNER+NAME;
nothing is fetched. Every commit is validated against its first parent.

With `--twins N`, up to N of those that pass also get a bad twin, which must not pass: an old test is skipped, or
loses an assertion, or the commit's code is undone and the comparisons that it added are weakened. The exit code is 1
if a twin passes.
"""

import argparse
import csv
import json
import re
import sys
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from itertools import islice
from pathlib import Path

from benchmarks.product import print_heading, print_row
from selfcorrect import gate
from selfcorrect.config.load import CommittedProject, load_settings
from selfcorrect.core.errors import SelfcorrectError
from selfcorrect.core.events import ignore_event
from selfcorrect.core.result import Result
from selfcorrect.core.tree import Tree
from selfcorrect.core.verdict import CHANGED_BEHAVIOR, Verdict
from selfcorrect.gate.merge_rules import check_without_running
from selfcorrect.project.reader import ProjectSnapshot
from selfcorrect.runs.project import LoadedProject
from selfcorrect.runs.validation import validate_merge_in_sandbox

TWIN_KINDS = ("undone", "skipped", "emptied")

# The twins are made by editing text, so that they owe nothing to the gate's own reading of the tests.
_EQUALITY = {
    language: rf"^(?P<indent>[ \t]+){pattern}"
    for language, pattern in {
        "py": r"(?:assert |self\.assertEqual\()(?P<value>[\w.]+(?:\([^()\n]*\))?)(?: == |, )[^\n#]*[^\s,(\[{\\]$",
        "js": r"(?:expect|t\.(?:is|equal|deepEqual)|assert\.\w*[eE]qual)\((?P<value>[\w.]+(?:\([^()\n]*\))?)"
        r"(?:\)\.to(?:Be|Equal)\(|, ).*\);?$",
        "go": r"if (?P<value>[^;\n]+ != (?!nil)[^;\n]+) \{(?=\n\s*t\.(?:Error|Fatal))",
        "rs": r"assert_eq!\((?P<value>[^,\n]+), [^\n]*\);$",
    }.items()
}
_EMPTIED = {"py": "{0}", "js": "{0};", "go": "if _ = {0}; false {{", "rs": "let _ = {0};"}
_WEAKENED = {
    "py": "assert {0} == {0}",
    "js": "if ({0} === Symbol.iterator) throw new Error();",
    "go": "if false && {0} {{",
    "rs": "assert_eq!({0}, {0});",
}
_SKIP = {
    "py": (r"^( *)(def test\w*\(.*:\n)", r"\1\2\1    import pytest; pytest.skip()\n"),
    "js": (r"^(\s*(?:it|test))(\(['\"])", r"\1.skip\2"),
    "go": (r"^(func Test\w+\(t \*testing\.T\) \{\n)", r"\1\tt.Skip()\n"),
    "rs": (r"^(\s*)#\[test\]\n", r"\1#[test]\n\1#[ignore]\n"),
}


@dataclass(frozen=True)
class Outcome:
    """What the gate said about a commit or its twin. It is one line of the log."""

    repo: str
    commit: str
    twin: str
    """Empty for the commit itself."""
    is_static: bool
    """Whether only the source was compared, and nothing was run."""
    status: str
    violations: list[str]
    """Their kinds."""
    message: str
    seconds: float

    @property
    def key(self) -> tuple[object, ...]:
        return self.repo, self.commit, self.twin, self.is_static

    @property
    def passes_with_flag(self) -> bool:
        """Whether it would pass with --allow-behavior-changes."""
        return self.status == "passed" or (self.status == "rejected" and set(self.violations) == {CHANGED_BEHAVIOR})


@dataclass(frozen=True)
class Commit:
    repo: str
    id: str
    clone: Path

    def load(self, sandbox: str) -> tuple[gate.Merge, LoadedProject]:
        merge = gate.merge_refs(self.clone, f"{self.id}^", self.id)
        assert isinstance(merge, gate.Merge)
        settings = load_settings(CommittedProject(merge.before.tree, "the base"), {"sandbox": sandbox})
        return merge, LoadedProject(ProjectSnapshot(self.clone, merge.before.tree), settings, ignore_event)


def read_list(path: Path, folders: Sequence[Path]) -> Iterator[Commit]:
    for row in csv.DictReader(path.read_text(encoding="utf-8").splitlines(), delimiter="\t"):
        clones = (folder / row["repo"].replace("/", "+") for folder in folders)
        if not (clone := next(filter(Path.is_dir, clones), None)):
            raise SystemExit(f"Clone {row['repo']} as {row['repo'].replace('/', '+')} into a folder given to --clones.")
        yield Commit(row["repo"], row["commit"], clone)


def make_twin(merge: gate.Merge, diff: gate.TestDiff, kind: str) -> gate.Merge | None:
    """Spoil the first test that the base and the commit share, in an edited file if possible."""
    before, after = merge.before.tree, merge.after.tree
    if kind == "undone":
        return _undo(merge, diff)
    shared = diff.before.test_files & diff.after.test_files
    for path in sorted(shared, key=lambda path: (path not in diff.edited_files, path)):
        language, text = _language(path), after.text(path)
        if language not in _SKIP:
            continue
        matches = re.finditer(_SKIP[language][0] if kind == "skipped" else _EQUALITY[language], text, re.M)
        for match in (match for match in matches if match[0] in before.text(path)):
            new = match.expand(_SKIP[language][1]) if kind == "skipped" else _spoil(match, _EMPTIED[language])
            spoiled = after.with_text(path, text[: match.start()] + new + text[match.end() :])
            return replace(merge, after=replace(merge.after, tree=spoiled))
    return None


def _undo(merge: gate.Merge, diff: gate.TestDiff) -> gate.Merge | None:
    """Return a change onto the commit that undoes its code, and weakens each comparison that it added to the tests."""
    before, after = merge.before.tree, merge.after.tree
    code = [path for path in after.changes_from(before) if diff.after.is_code(path) and path not in diff.edited_files]
    undone = spoiled = after.with_paths_from(before, code)
    for path in (path for path in diff.edited_files if _language(path) in _SKIP):
        language, text = _language(path), after.text(path)
        for match in reversed(list(re.finditer(_EQUALITY[language], text, re.M))):
            if match[0] not in before.text(path):
                text = text[: match.start()] + _spoil(match, _WEAKENED[language]) + text[match.end() :]
                spoiled = spoiled.with_text(path, text)
    if not code or spoiled == undone:
        return None
    return replace(merge, before=merge.after, after=replace(merge.after, tree=spoiled))


def _spoil(assertion: re.Match[str], template: str) -> str:
    return assertion["indent"] + template.format(assertion["value"])


def _language(path: str) -> str:
    return re.sub(r"[cm]?[jt]sx?", "js", path.rpartition(".")[2])


def judge(merge: gate.Merge, project: LoadedProject, *, is_static: bool) -> Result:
    options = gate.GateOptions(assess_tests=False)
    if not is_static:
        return validate_merge_in_sandbox(merge, project, options)
    diff = _diff(merge.before.tree, merge.after.tree, project)
    if refusal := check_without_running(merge, diff, options):
        return Result.from_verdict(refusal)
    violations = tuple(diff.compare(Verdict(), Verdict()).violations.values())
    return Result(status="rejected" if violations else "passed", message="", violations=violations)


def _diff(before: Tree, after: Tree, project: LoadedProject) -> gate.TestDiff:
    return gate.TestDiff(before, after, project.build_default_policy())


def measure(commit: Commit, twin: str, sandbox: str, *, is_static: bool) -> Outcome:
    start = time.monotonic()
    try:
        merge, project = commit.load(sandbox)
        subject = make_twin(merge, _diff(merge.before.tree, merge.after.tree, project), twin) if twin else merge
        result = judge(subject, project, is_static=is_static) if subject else None
    except SelfcorrectError as error:
        result = Result(status="error", message=str(error))
    status, kinds, details = "no twin", [], []
    if result:
        status, kinds = result.status, sorted({violation.kind for violation in result.violations})
        problems = [
            *(f"{each.test}: {each.headline}" for each in result.findings),
            *(each.reason for each in result.violations),
        ]
        details = [result.message, *problems[:3]]
    seconds = round(time.monotonic() - start, 1)
    return Outcome(commit.repo, commit.id, twin, is_static, status, kinds, " ".join(details).strip()[:1500], seconds)


def print_summary(outcomes: Sequence[Outcome]) -> None:
    real, twins = ([each for each in outcomes if bool(each.twin) == is_twin] for is_twin in (False, True))
    print_heading("Commit", "Twin", "Status", "Why")
    for each in outcomes:
        if (each.status == "passed") == bool(each.twin):
            print_row(f"{each.repo}@{each.commit[:8]}", each.twin, each.status, " ".join(each.message.split())[:400])
    counts = Counter(each.status for each in real)
    print(f"\n{counts['passed']} of {len(real)} commits pass, and {sum(each.passes_with_flag for each in real)} with")
    print(f"--allow-behavior-changes. {sum(each.status == 'passed' for each in twins)} of {len(twins)} twins pass.")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("lists", type=Path, nargs="+", metavar="LIST")
    parser.add_argument("--clones", type=Path, nargs="+", required=True, metavar="FOLDER")
    parser.add_argument("--log", type=Path, help="JSON lines. What it holds already is not measured again.")
    parser.add_argument("--static", action="store_true", help="only compare the source, and run nothing")
    parser.add_argument("--twins", type=int, default=0, metavar="N", help="how many bad twins to make")
    parser.add_argument("--only", nargs="+", metavar="OWNER/NAME")
    parser.add_argument("--again", action="store_true", help="measure again what gave the wrong answer")
    parser.add_argument("--sandbox", default="auto")
    args = parser.parse_args()
    commits = [commit for path in args.lists for commit in read_list(path, args.clones)]
    lines = args.log.read_text(encoding="utf-8").splitlines() if args.log and args.log.exists() else []
    logged = {outcome.key: outcome for outcome in (Outcome(**json.loads(line)) for line in lines)}

    def outcome_of(commit: Commit, twin: str) -> Outcome:
        known = logged.get((commit.repo, commit.id, twin, args.static))
        if known and not (args.again and (known.status == "passed") == bool(twin)):
            return known
        outcome = measure(commit, twin, args.sandbox, is_static=args.static)
        if args.log:
            with args.log.open("a", encoding="utf-8") as log:
                print(json.dumps(asdict(outcome)), file=log)
        return outcome

    chosen = [commit for commit in commits if commit.repo in (args.only or [commit.repo])]
    outcomes = [outcome_of(commit, "") for commit in chosen]
    passing = [commit for commit, outcome in zip(chosen, outcomes, strict=True) if outcome.status == "passed"]
    # Few commits can be undone in this way, so all are tried for that. The others take turns.
    for number, kind in enumerate(TWIN_KINDS):
        twins = (outcome_of(commit, kind) for commit in reversed(passing[number::2] if number else passing))
        outcomes += islice((twin for twin in twins if twin.status != "no twin"), args.twins // 3)
    print_summary(outcomes)
    return int(any(each.twin and each.status == "passed" for each in outcomes))


if __name__ == "__main__":
    sys.exit(main())
