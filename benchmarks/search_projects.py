"""Edit search on real projects: `python -m benchmarks.search_projects MANIFEST CHECKOUTS` plants each bug in turn."""

import argparse
from pathlib import Path

from benchmarks.manifest import read_manifest
from benchmarks.product import print_heading, print_row, selfcorrect, written_out
from benchmarks.search import NO_MODEL
from selfcorrect.project.reader import read_project


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("manifest", type=Path)
    parser.add_argument("checkouts", type=Path, help="holds a folder for each project, by its name")
    parser.add_argument("--only", nargs="+", metavar="NAME")
    parser.add_argument("--fresh", action="store_true", help="leave out the bugs that the ranking was tuned on")
    args = parser.parse_args()
    print_heading("Project", "Bug", "Outcome", "Seconds of the whole run")
    for project in (each for each in read_manifest(args.manifest) if each.name in (args.only or [each.name])):
        original = read_project(args.checkouts / project.name).tree
        for bug in (each for each in project.bugs if not (args.fresh and each.tuned)):
            with written_out(bug.planted_in(original)) as folder:
                run = selfcorrect("fix", folder, {**project.settings, **NO_MODEL})
                is_restored = (folder / bug.file).read_bytes() == original[bug.file].data
            outcomes = {"passed": "restored" if is_restored else "another edit", "unverified": "only suggested"}
            outcome = outcomes.get(run.result.get("status", ""), "not found")
            print_row(project.name, f"{bug.file}:{bug.line}", outcome, f"{run.seconds:.0f}")


if __name__ == "__main__":
    main()
