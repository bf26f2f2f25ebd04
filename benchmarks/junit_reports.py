"""`python -m benchmarks.junit_reports FOLDER` checks the JUnit parser against reports that real tools wrote.

FOLDER holds the XML reports and `expected.json`, which maps each file name to its counts of `passed`, `failed`,
`errors` and `skipped`. A report with no entry must be rejected as unreadable.
"""

import argparse
import json
import sys
from dataclasses import asdict
from pathlib import Path

from selfcorrect.core.verdict import Counts
from selfcorrect.parsers.junit import UnreadableReportError, parse_junit


def count_outcomes(report: Path) -> dict[str, int] | None:
    """Count a report's cases by outcome. Return None if it is unreadable."""
    try:
        return asdict(Counts.from_outcomes(case.outcome for case in parse_junit(report.read_bytes())))
    except UnreadableReportError:
        return None


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    expected = json.loads((folder / "expected.json").read_text(encoding="utf-8"))
    found = {report.name: count_outcomes(report) for report in sorted(folder.glob("*.xml"))}
    wrong = [name for name, counts in found.items() if counts != expected.get(name)]
    for name in wrong:
        print(f"{name}: expected {expected.get(name)}, found {found[name]}")
    print(f"{len(found) - len(wrong)} of {len(found)} reports were read as expected.")
    return 1 if wrong or not found else 0


if __name__ == "__main__":
    sys.exit(main())
