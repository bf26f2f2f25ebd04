"""The job that runs a project's test script, with each runner told to report here."""

from collections.abc import Sequence
from functools import cache
from importlib import resources

from selfcorrect.core.tree import Tree
from selfcorrect.validator.check import Focus
from selfcorrect.validator.toolchains.javascript.layout import test_files
from selfcorrect.validator.toolchains.javascript.plan import Step, quoted
from selfcorrect.validator.toolchains.javascript.scripts import Words, unquoted
from selfcorrect_sandboxes import OUT, TOOLS, File, Job

# Under CI, a snapshot that is missing fails instead of being written.
ENVIRONMENT = {"CI": "true", "NO_COLOR": "1", "FORCE_COLOR": "0", "NODE_NO_WARNINGS": "1"}

# Options that would wait for ever, stop early, rewrite what is expected, or send the results elsewhere.
_DROPPED = frozenset({
    "--watch", "--watchAll", "--ui", "-u", "--update", "--updateSnapshot", "--test-update-snapshots", "--ci", "--no-ci",
    "--json", "--runInBand", "-i", "--passWithNoTests", "--onlyChanged", "-o", "--run", "--allowOnly", "--forceExit",
})  # fmt: skip
_DROPPED_WITH_VALUE = frozenset({
    "--reporter", "--reporters", "--outputFile", "--test-reporter", "--test-reporter-destination", "--maxWorkers",
    "-w", "--bail", "-b",
})  # fmt: skip
_LINTERS = frozenset({"eslint", "prettier", "standard", "xo", "biome", "oxlint", "stylelint", "tsd"})


def suite_job(steps: Sequence[Step], tree: Tree, focus: Focus) -> Job:
    """Every step runs even if one before it fails: a linter's complaint should not hide the tests."""
    lines = ["status=0"]
    for number, step in enumerate(steps):
        if step.runner:
            lines.append(f"{_command(step, number, tree, focus)} || status=$?")
        elif (focus.only is None and not focus.trace) or _prepares(step, steps[number:]):
            log = f'"{OUT}/step-{number}"'
            lines.append(f'{{ {step}\n}} >{log} 2>&1 || echo $? >"{OUT}/step-{number}-failed"')
    environment = ENVIRONMENT | ({"SELFCORRECT_TRACE": "1"} if focus.trace else {})
    return Job(tree, ("sh", "-c", "\n".join([*lines, "exit $status"])), env=environment, tools=_drivers())


def listing_job(step: Step, tree: Tree) -> Job:
    """Has Jest print the files that it would run."""
    return Job(tree, ("sh", "-c", " ".join((*step.program, *_kept(step), "--listTests"))), env=ENVIRONMENT)


def _prepares(step: Step, later: Sequence[Step]) -> bool:
    """A run for coverage, or of a few tests, is no verdict. It needs only the steps that the tests may rest on."""
    return any(each.runner for each in later) and _LINTERS.isdisjoint(step.program[:1])


def _command(step: Step, number: int, tree: Tree, focus: Focus) -> str:
    """Few processes at a time: a runner would size its pool by the host, not by the sandbox's limits."""
    arguments = _kept(step)
    files = _files(step, arguments, tree, focus)
    if step.runner == "jest":
        reporters = ("--reporters=default", f'--reporters="{TOOLS}/jest_reporter.cjs"')
        results = ("--json", f'--outputFile="{OUT}/jest-{number}.json"')
        picked = ("--runTestsByPath", *files) if files else ()
        words = (*arguments, *reporters, *results, "--ci", "--runInBand", "--forceExit", "--no-watchman", *picked)
    elif step.runner == "vitest":
        reporters = ("--reporter=default", f'--reporter="{TOOLS}/vitest_reporter.mjs"')
        words = ("run", *files, *arguments, *reporters, "--no-file-parallelism", "--no-cache", "--allowOnly")
    else:
        reporters = (f'--require="{TOOLS}/node_witness.cjs"', f'--test-reporter="{TOOLS}/node_reporter.cjs"')
        words = (*reporters, "--test-concurrency=2", *arguments, *files)
    return " ".join((*step.program, *words))


def _kept(step: Step) -> Words:
    words = list(step.arguments)
    if step.runner == "vitest" and words[:1] in (["run"], ["watch"], ["dev"]):
        words.pop(0)
    kept = []
    while words:
        word = words.pop(0)
        option, has_value, _ = unquoted(word).partition("=")
        name = option.partition(".")[0]
        if name not in _DROPPED | _DROPPED_WITH_VALUE:
            kept.append(word)
        elif name in _DROPPED_WITH_VALUE and not has_value and words and not words[0].startswith("-"):
            # `--bail` may stand alone, in front of a path.
            words = words if name in ("--bail", "-b") and not words[0].isdigit() else words[1:]
    return tuple(kept)


def _files(step: Step, arguments: Words, tree: Tree, focus: Focus) -> Words:
    picked = sorted({test.partition("::")[0] for test in focus.only or ()} & set(test_files(tree)))
    if not step.finds_files:
        return quoted([path for path in picked or test_files(tree) if path.endswith(step.endings)])
    # The script may name files of its own, and then all of those run.
    return quoted(picked) if all(word.startswith("-") for word in arguments) else ()


@cache
def _drivers() -> dict[str, File]:
    folder = resources.files("selfcorrect.validator.toolchains.javascript") / "drivers"
    return {
        script.name: File(script.read_bytes(), executable=script.name.endswith(".sh")) for script in folder.iterdir()
    }
