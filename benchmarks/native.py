"""Running a project's own test command, and reading its counts without selfcorrect's parsers."""

import os
import re
import subprocess
from collections import Counter
from pathlib import Path

from selfcorrect.core.verdict import Counts

_UNITTEST = re.compile(r"^Ran (\d+) tests? in .*\n+(?:OK|FAILED)(.*)", re.M)
_NODE = re.compile(r"^[#ℹ] (pass|fail|cancelled|skipped|todo) (\d+)$", re.M)
_OTHERS = re.compile(r"^(?:\s*Tests:? .*|.*\d+ \w+ in [\d.]+s.*)$", re.M)  # Jest and Vitest; pytest
_WORDS = {
    "passed": ("passed", "pass", "xpassed"),
    "failed": ("failed", "fail", "failures", "cancelled", "unexpected successes"),
    "errors": ("error", "errors"),
    "skipped": ("skipped", "todo", "xfailed", "expected failures"),
}


def native_counts(command: str, checkout: Path) -> Counts:
    """Run a test command on the host, and return the counts in its summary."""
    environment = {**os.environ, "CI": "true", "NO_COLOR": "1"}
    process = subprocess.run(command, shell=True, cwd=checkout, env=environment, capture_output=True, text=True)
    output = f"{process.stdout}\n{process.stderr}"
    if not (counts := _summary(output)):
        raise SystemExit(f"`{command}` in {checkout} printed no counts:\n{output[-2000:]}")
    return Counts(**{field: sum(counts[word] for word in words) for field, words in _WORDS.items()})


def _summary(output: str) -> Counter[str]:
    if match := _UNITTEST.search(output):
        others = Counter({word: int(count) for word, count in re.findall(r"(\w[\w ]*)=(\d+)", match[2])})
        return others + Counter(passed=int(match[1]) - others.total())
    if lines := _NODE.findall(output):
        return Counter({word: int(count) for word, count in lines})
    last = "".join(_OTHERS.findall(output)[-1:])
    return Counter({word: int(count) for count, word in re.findall(r"(\d+) (\w+)", last)})
