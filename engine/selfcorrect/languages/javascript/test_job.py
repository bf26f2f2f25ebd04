"""Builds the job that runs a project's test script, with our reporter added to each runner."""

import json
import posixpath
import re
import shlex
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from functools import cache
from importlib import resources

from selfcorrect.core.tree import Tree, is_inside
from selfcorrect.core.verdict import MODEL_TESTS_HEADER
from selfcorrect.execution.check import CheckOptions
from selfcorrect.languages.javascript.package_json import PACKAGE_JSON, read_package_json
from selfcorrect.languages.javascript.runner_options import kept_arguments
from selfcorrect.languages.javascript.script_expansion import ShellWords, quote_paths
from selfcorrect.languages.javascript.test_discovery import find_files_with_tests, find_test_files
from selfcorrect.languages.javascript.test_script import ScriptStep, find_path_arguments, plan_test_steps
from selfcorrect.languages.javascript.workspaces import workspace_members
from selfcorrect_sandboxes import OUT, TOOLS, File, Job

# Under CI, a snapshot that is missing fails instead of being written.
_COMMON_VARIABLES = {"CI": "true", "NODE_NO_WARNINGS": "1"}
# Colour libraries take `CI` as permission to use colour, which they would not do in the user's own run of the tests.
NODE_VARIABLES = _COMMON_VARIABLES | {"NO_COLOR": "1", "FORCE_COLOR": "0"}
_COLOR_VARIABLE = re.compile(rb"\b(?:NO_COLOR|FORCE_COLOR|CLICOLOR(?:_FORCE)?)\b")

_LINTERS = frozenset({"eslint", "prettier", "standard", "xo", "biome", "oxlint", "stylelint", "tsd"})
_TRACED_RUNNERS = frozenset({"jest", "vitest", "node", "mocha", "tape"})
_PRELOADED_RUNNERS = frozenset({"ava", "tap", "tape"})
_STATEFUL_BUILTINS = frozenset({".", "cd", "eval", "export", "set", "ulimit", "umask", "unset"})

# These do what npm does for a script: it gets npm's variables, and `enter` puts
# the programs of the packages in and above a folder on PATH.
_PREAMBLE = """\
status=0 base_path=$PATH
export INIT_CWD="$PWD" npm_config_local_prefix="$PWD" npm_command=test npm_lifecycle_event=test
enter() {
  cd "$SANDBOX_WORK/$1" || exit
  above=$PWD PATH=
  while [ "${above#"$SANDBOX_PROJECT"}" != "$above" ]; do PATH=$PATH$above/node_modules/.bin: above=${above%/*}; done
  PATH=$PATH$base_path
  export npm_package_json="$PWD/package.json"
}
has_browser() {
  for name in chromium chromium-browser google-chrome firefox; do command -v $name >/dev/null && return; done
  [ -n "$CHROME_BIN$FIREFOX_BIN$PLAYWRIGHT_BROWSERS_PATH$CYPRESS_CACHE_FOLDER" ]
}"""
_COLLECT_JUNIT = f"""\
find "$SANDBOX_WORK" -name node_modules -prune -o -name '*.xml' -type f -newer "{OUT}/started" -print | sort | {{
  count=0
  while read -r path; do
    grep -q '<testsuite' "$path" && cp "$path" "{OUT}/junit-$((count += 1)).xml"
  done
}}"""


def select_steps(tree: Tree, check_options: CheckOptions) -> tuple[ScriptStep, ...]:
    """Return the steps of the test script that a run needs."""
    steps = tuple(_with_model_tests(_without_untested_folders(plan_test_steps(tree), tree), tree))
    if not check_options.trace and (check_options.only is None or not any(step.runner for step in steps)):
        return steps
    selected = _selected_files(tree, check_options)

    def is_needed(step: ScriptStep) -> bool:
        if check_options.trace and step.runner not in _TRACED_RUNNERS:
            return False
        has_tests = not selected or step.folder.startswith("..") or any(is_inside(p, step.folder) for p in selected)
        return bool(step.runner) and has_tests

    # A run for coverage or of selected tests gives no verdict, so it keeps only the steps that tests may depend on.
    return tuple(
        step
        for number, step in enumerate(steps)
        if is_needed(step) or (_is_preparation(step) and any(map(is_needed, steps[number:])))
    )


def build_suite_job(steps: Sequence[ScriptStep], tree: Tree, check_options: CheckOptions, *, network: bool) -> Job:
    """Return the job that runs the steps.

    Every step runs even if an earlier one fails, so that a linter's failure does not hide the test results. The output
    of step N goes to the artifact `step-N`, and `step-N-failed` or `step-N-skipped` tell its fate.
    """
    is_runner_unknown = not any(step.runner for step in steps)
    # The pause makes a report newer than the marker, although file times are coarse.
    lines = [_PREAMBLE, *([f': >"{OUT}/started"; sleep 0.02'] if is_runner_unknown else [])]
    folder = None
    for number, step in enumerate(steps):
        if step.folder != folder:
            lines.append(_enter(folder := step.folder, tree))
        log = f'"{OUT}/step-{number}"'
        if step.runner:
            command = _runner_command(step, number, tree, check_options)
            line = f"( {_exports(step, step.runner if step.runner in _PRELOADED_RUNNERS else None)}{command}\n)"
            line += f"{f' >{log}' if step.runner == 'tap' else ''} || status=$?"
        else:
            is_stateful = not step.program or step.program[0] in _STATEFUL_BUILTINS
            command = " ".join((*step.program, *step.arguments))
            line = (
                f"{{ {step}\n}}"
                if is_stateful
                else f"( {_exports(step, 'any' if is_runner_unknown else None)}{command}\n)"
            )
            line += f" >{log} 2>&1 || echo $? >{log}-failed"
        if step.needs == "a browser":
            line = f"if has_browser; then {line}; else : >{log}-skipped; fi"
        elif step.needs and not network:
            line = f": >{log}-skipped"
        lines.append(line)
    lines += [*([_COLLECT_JUNIT] if is_runner_unknown else []), "exit $status"]
    environment = suite_variables(tree) | ({"SELFCORRECT_TRACE": "1"} if check_options.trace else {})
    tools = {"test_script.sh": File("\n".join(lines).encode(errors="replace"))}
    if check_options.only and _selected_files(tree, check_options):
        tools["selection.json"] = File(json.dumps(sorted(map(_without_repeat_number, check_options.only))).encode())
    return Job(tree, ("sh", f"{TOOLS}/test_script.sh"), env=environment, tools=_drivers() | tools)


def suite_variables(tree: Tree) -> dict[str, str]:
    """Return the variables for a run of the tests. Tests that set the colour variables themselves get none of ours."""
    sets_colors = any(_COLOR_VARIABLE.search(tree[path].data) for path in find_test_files(tree))
    return _COMMON_VARIABLES if sets_colors else NODE_VARIABLES


def build_listing_job(step: ScriptStep, tree: Tree) -> Job:
    """Return a job in which Jest prints the test files that it would run."""
    command = " ".join((*step.variables, *step.program, *kept_arguments(step), "--listTests"))
    return Job(tree, ("sh", "-c", f"{_PREAMBLE}\n{_enter(step.folder, tree)}\n{command}"), env=NODE_VARIABLES)


def _enter(folder: str, tree: Tree) -> str:
    """Return the shell line that enters a folder, and describes its package in variables as npm does."""
    package = read_package_json(tree, posixpath.join(folder, PACKAGE_JSON))
    values = (f"npm_package_{key}={shlex.quote(str(package.get(key, '')))}" for key in ("name", "version"))
    return f"enter {shlex.quote(folder)}; export {' '.join(values)}"


def _without_untested_folders(steps: Sequence[ScriptStep], tree: Tree) -> list[ScriptStep]:
    """Leave out the runners of folders without tests. Those of another component are hidden from this one.

    A package outside the workspace loses its other steps too, since its dependencies are not installed here.
    """
    folders = {step.folder for step in steps if step.runner or step.needs == "a browser"}
    tests = find_files_with_tests(tree)
    untested = {each for each in folders & tree.folders if each and not any(is_inside(path, each) for path in tests)}
    foreign = untested.difference(workspace_members(tree))
    return [step for step in steps if step.folder not in (untested if step.runner or step.needs else foreign)]


def _with_model_tests(steps: Sequence[ScriptStep], tree: Tree) -> Iterator[ScriptStep]:
    """Add the test files that a model wrote to the first runner, if the script lists its files and misses them."""
    header = MODEL_TESTS_HEADER.encode()
    missing = [path for path in find_test_files(tree) if header in tree[path].data[:200]]
    named = [find_path_arguments(step, tree) if missing and step.runner else {} for step in steps]
    # `node test` runs only test/index.js.
    searched = (arguments for step, arguments in zip(steps, named, strict=True) if not step.is_single_script)
    listed = {path for arguments in searched for files in arguments.values() for path in files}
    missing = [path for path in missing if path not in listed]
    for step, arguments in zip(steps, named, strict=True):
        own = [path for path in missing if is_inside(path, step.folder)] if step.runner else []
        missing = [path for path in missing if path not in own]
        files = _relative_paths(own, step) if arguments else ()
        if step.is_single_script:
            yield step
            yield from (replace(step, arguments=(*step.arguments[:-1], file)) for file in files)
        else:
            yield replace(step, arguments=(*step.arguments, *files))


def _is_preparation(step: ScriptStep) -> bool:
    return not step.runner and not step.needs and _LINTERS.isdisjoint(step.program[:1])


def _exports(step: ScriptStep, preloaded_runner: str | None) -> str:
    """Return the shell commands that set a step's variables, and that load `runner_preload.cjs` if it is needed."""
    variables = ["MOCHA_OPTIONS=--jobs=2", *step.variables] if step.runner == "mocha" else list(step.variables)
    if preloaded_runner:
        preload = r'NODE_OPTIONS="$NODE_OPTIONS --require \"$SANDBOX_TOOLS/runner_preload.cjs\""'
        variables += (f"SELFCORRECT_RUNNER={preloaded_runner}", preload)
    return "".join(f"export {variable}; " for variable in variables)


def _runner_command(step: ScriptStep, number: int, tree: Tree, check_options: CheckOptions) -> str:
    """Return a runner's shell command, with our options added.

    Parallelism is limited because a runner sizes its pool by the host, not by the sandbox's limits.
    """
    arguments, files = _select_files(replace(step, arguments=kept_arguments(step)), tree, check_options)
    if step.runner == "jest":
        reporters = ("--reporters=default", f'--reporters="{TOOLS}/jest_reporter.cjs"')
        results = ("--json", f'--outputFile="{OUT}/jest-{number:04}.json"')
        selection = ("--runTestsByPath", *files) if files else ()
        words = (*arguments, *reporters, *results, "--ci", "--runInBand", "--forceExit", "--no-watchman", *selection)
    elif step.runner == "vitest":
        reporters = ("--reporter=default", f'--reporter="{TOOLS}/vitest_reporter.mjs"')
        words = ("run", *files, *arguments, *reporters, "--no-file-parallelism", "--no-cache", "--allowOnly")
    elif step.runner == "node":
        reporters = (f'--require="{TOOLS}/node_preload.cjs"', f'--test-reporter="{TOOLS}/node_reporter.cjs"')
        words = (*reporters, "--test-concurrency=2", *arguments, *files)
    elif step.runner == "mocha":
        reporters = ("--reporter", f'"{TOOLS}/mocha_reporter.cjs"')
        separator = ("--",) if any(word.endswith("istanbul") for word in step.program) else ()  # it reads options too
        words = (*separator, *reporters, "--full-trace", *(word for word in arguments if word != "--"), *files)
    elif step.runner == "tap":
        words = ("--reporter=tap", "--jobs=2", "--no-bail", *arguments, *files)
    elif step.runner == "ava":
        words = (*files, *arguments, *_ava_title_filters(check_options.only or ()))
    else:
        words = (*arguments, *files)
    return " ".join((*step.program, *words))


def _select_files(step: ScriptStep, tree: Tree, check_options: CheckOptions) -> tuple[ShellWords, ShellWords]:
    """Return a runner's arguments, and the test files to add to them. With none, the runner chooses."""
    selected = [path for path in _selected_files(tree, check_options) if is_inside(path, step.folder)]
    if step.runner == "mocha":  # any file may hold hooks for all, so the reporter selects among the loaded tests
        selected = []
    if not step.finds_files:
        files = selected or [path for path in find_test_files(tree) if is_inside(path, step.folder)]
        return step.arguments, _relative_paths([path for path in files if path.endswith(step.file_suffixes)], step)
    if all(word.startswith("-") for word in step.arguments):
        return step.arguments, _relative_paths(selected, step)
    if selected and step.runner in ("tap", "ava"):  # each file runs in a process of its own
        named = find_path_arguments(step, tree)
        if own := [path for path in selected if any(path in files for files in named.values())]:
            return tuple(word for word in step.arguments if word not in named), _relative_paths(own, step)
    return step.arguments, ()  # the script may name files of its own, and then all of those run


def _ava_title_filters(tests: Collection[str]) -> ShellWords:
    """Return the options that select tests in AVA, or none if a whole file is wanted or a title cannot be matched."""
    titles = sorted({_without_repeat_number(test).partition("::")[2] for test in tests})
    if len(titles) > 100 or any(not title or title.startswith("!") or "\\" in title for title in titles):
        return ()
    return tuple(shlex.quote(f"--match=*{title}*") for title in titles)


def _selected_files(tree: Tree, check_options: CheckOptions) -> list[str]:
    return sorted({test.partition("::")[0] for test in check_options.only or ()} & set(find_test_files(tree)))


def _without_repeat_number(test: str) -> str:
    return re.sub(r"(?: #\d+)+$", "", test)


def _relative_paths(paths: Sequence[str], step: ScriptStep) -> ShellWords:
    return quote_paths(posixpath.relpath(f"/{path}", f"/{step.folder}") for path in paths)


@cache
def _drivers() -> dict[str, File]:
    folder = resources.files("selfcorrect.languages.javascript") / "drivers"
    return {
        script.name: File(script.read_bytes(), executable=script.name.endswith(".sh")) for script in folder.iterdir()
    }
