"""Drops the options of a test runner that would wait for ever, stop early, rewrite snapshots or redirect results."""

import re
from itertools import takewhile

from selfcorrect.languages.javascript.script_expansion import ShellWords, strip_quotes
from selfcorrect.languages.javascript.test_script import RunnerName, ScriptStep

# What an option takes from the words after it, as a pattern that the next word must match.
_NOTHING, _BOOLEAN, _VALUE = "(?!)", "true|false", ".*"
_VALUES = ".+"  # every word up to the next option
# The same letter means different things to different runners: `-w` is Jest's `--maxWorkers` and Vitest's `--watch`.
_DROPPED_BY_VALUE: dict[RunnerName, dict[str, str]] = {
    "jest": {
        _BOOLEAN: "--watch --watchAll --updateSnapshot -u --ci --no-ci --json --runInBand -i --passWithNoTests "
        "--onlyChanged -o --forceExit",
        rf"{_BOOLEAN}|\d+": "--bail -b",
        _VALUE: "--outputFile --maxWorkers -w",
        _VALUES: "--reporters",
    },
    "vitest": {
        _BOOLEAN: "--watch -w --ui --run --passWithNoTests --allowOnly",
        f"{_BOOLEAN}|new|all|none": "--update -u",
        _VALUE: "--reporter --reporters --outputFile --maxWorkers --bail",
    },
    "node": {
        _NOTHING: "--watch --test-update-snapshots",
        _VALUE: "--watch-path --test-reporter --test-reporter-destination",
    },
    "mocha": {_BOOLEAN: "--watch -w --bail -b", _VALUE: "--reporter -R --reporter-option --reporter-options -O"},
    "ava": {_BOOLEAN: "--watch -w --fail-fast --update-snapshots -u --tap -t"},
    "tap": {
        _NOTHING: "--watch -w --bail -b --snapshot --changed -n",
        _VALUE: "--reporter -R --reporter-file -f --jobs -j",
    },
}
_RUN_COMMANDS: dict[RunnerName, ShellWords] = {"vitest": ("run", "watch", "dev"), "tap": ("run",)}


def kept_arguments(step: ScriptStep) -> ShellWords:
    """Return a runner's arguments without the options that would interfere with the run, and without their values."""
    if not step.runner:
        return step.arguments
    groups = _DROPPED_BY_VALUE.get(step.runner, {})
    dropped = {_camel_case(name): value for value, names in groups.items() for name in names.split()}
    words, kept = list(step.arguments), list[str]()
    while words:
        word = words.pop(0)
        value = _value_pattern(strip_quotes(word), dropped)
        if value is None:
            kept.append(word)
            continue
        following = _leading_operands(words)
        del words[: len(following)]
        if following and re.fullmatch(value, strip_quotes(following[0])):
            following = [] if value == _VALUES else following[1:]
        # An option that is kept could take these paths for its values. Node reads no option after a path.
        position = len(kept if step.runner == "node" else _leading_operands(kept))
        kept[position:position] = following
    return tuple(kept[1:] if kept and kept[0] in _RUN_COMMANDS.get(step.runner, ()) else kept)


def _value_pattern(word: str, dropped: dict[str, str]) -> str | None:
    """Return the pattern of the value that may follow a dropped option, or None if `word` is to be kept."""
    option, has_value, _ = word.partition("=")
    if (name := _camel_case(option.partition(".")[0])) in dropped:
        return _NOTHING if has_value else dropped[name]
    if not re.match(r"-\w.", word):
        return None
    if dropped.get(word[:2]) == _VALUE:  # as in `-w2`
        return _NOTHING
    return dropped[f"-{word[-1]}"] if all(f"-{letter}" in dropped for letter in word[1:]) else None


def _leading_operands(words: list[str]) -> list[str]:
    return list(takewhile(lambda word: not strip_quotes(word).startswith("-"), words))


def _camel_case(option: str) -> str:
    """Return `--maxWorkers` for `--max-workers`. Jest and Vitest accept both."""
    return re.sub(r"(?<=\w)-(\w)", lambda match: match[1].upper(), option)
