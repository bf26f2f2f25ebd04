"""Real bug fixes: `python -m benchmarks.real_bugs LIST... --clones FOLDER` undoes each fix, and runs `fix`.

A list is tab-separated, with the columns `repo` (OWNER/NAME), `fix_commit` and `source_files` (separated by commas).
FOLDER holds a clone of each repository, named OWNER+NAME; nothing is fetched. What `fix` writes, or offers as an
unverified patch, is compared with the real fix. The exit code is 1 if it wrote anything that was not shown to be right.
"""

import argparse
import csv
import hashlib
import json
import re
import statistics
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path

from git import Blob, Repo

from benchmarks.equivalence import Judgement, judge
from benchmarks.product import SOURCE_ROOTS, print_heading, print_row, selfcorrect, written_out
from benchmarks.search import NO_MODEL
from selfcorrect.config.load import load_settings
from selfcorrect.core.tree import Tree
from selfcorrect.project.reader import read_project
from selfcorrect_sandboxes import File

_VERSION_FILE = re.compile(r"""^(?:[\w.]+\.)?(?:version[-_]file|write_to) *= *["'](.+\.py)["']""", re.M)
TEST_PATTERNS = ("test/", "tests/", "test_*.py", "*_test.py", "conftest.py")
_JUDGE_SECONDS = 300


@dataclass(frozen=True)
class Bug:
    repo: str
    commit: str
    source_files: tuple[str, ...]
    clone: Path

    @property
    def name(self) -> str:
        return f"{self.repo}@{self.commit[:8]}"

    def is_cloned(self) -> bool:
        command = ("git", "-C", str(self.clone), "cat-file", "-e", f"{self.commit}^")
        return subprocess.run(command, capture_output=True).returncode == 0

    def tree_at(self, revision: str) -> Tree:
        with Repo(self.clone) as repo:
            blobs = (each for each in repo.commit(revision).tree.traverse() if isinstance(each, Blob))
            return Tree({
                str(blob.path): File(blob.data_stream.read(), blob.mode == 0o100755, blob.mode == 0o120000)
                for blob in blobs
            })  # fmt: skip

    def fixed(self) -> Tree:
        """The fix commit, with the version file that setuptools-scm or hatch-vcs would generate on installation."""
        tree = self.tree_at(self.commit)
        generated = [path for path in _VERSION_FILE.findall(tree.text("pyproject.toml")) if path not in tree]
        return tree.with_files(dict.fromkeys(generated, File(b'__version__ = version = "0.0.0"\n')))

    def broken(self) -> Tree:
        """The same, with the source files as they were in the parent commit."""
        parent = self.tree_at(f"{self.commit}^")
        old = {path: parent[path] for path in self.source_files if path in parent}
        return self.fixed().without(self.source_files).with_files(old)


@dataclass(frozen=True)
class Run:
    bug: str
    unusable: str
    """Empty if the tests fail without the real fix and pass with it. Otherwise, what they do."""
    status: str
    failure: str | None
    message: str
    exit_code: int
    seconds: float
    written: str
    """The diff of the project's folder."""
    offered: str
    """The patch of an `unverified` result."""


def read_list(path: Path, clones: Path) -> list[Bug]:
    with path.open(encoding="utf-8", newline="") as stream:
        rows = [(row["repo"], row["fix_commit"], row["source_files"]) for row in csv.DictReader(stream, delimiter="\t")]
    return [Bug(repo, commit, tuple(files.split(",")), clones / repo.replace("/", "+")) for repo, commit, files in rows]


def _git(folder: Path, *arguments: str, stdin: str = "") -> str:
    identity = ("-c", "user.name=Benchmark", "-c", "user.email=benchmark@example.invalid", "-c", "commit.gpgsign=false")
    command = ("git", "-C", str(folder), *identity, *arguments)
    # Bytes, because text mode would change the line ends in a diff.
    output = subprocess.check_output(command, input=stdin.encode(errors="surrogateescape"))
    return output.decode(errors="surrogateescape")


@contextmanager
def repository(tree: Tree) -> Iterator[Path]:
    """A temporary repository with one commit, so that its history cannot give the fix away."""
    with written_out(tree) as folder:
        _git(folder, "init", "--quiet")
        _git(folder, "add", "--all", "--force")
        _git(folder, "commit", "--quiet", "--no-verify", "--message", "Start")
        yield folder


def _baseline_fails(events: Path) -> bool:
    """Whether a run saw a test fail in the project as it found it."""
    lines = map(json.loads, events.read_bytes().splitlines() if events.exists() else ())
    baselines = (line["verdict"] for line in lines if line["event"] == "judged" and line["attempt"] == 0)
    return any(case["outcome"] in ("failed", "error") for verdict in baselines for case in verdict["cases"])


def uncommitted_diff(folder: Path) -> str:
    """Return all changes in a repository since its last commit, new files included."""
    _git(folder, "add", "--all")
    return _git(folder, "diff", "--cached", "--binary", "--no-ext-diff", "--no-color", "HEAD")


def run_fix(bug: Bug, sandbox: str, model: Mapping[str, object], checkout: Path | None) -> Run:
    settings = {"sandbox": sandbox}
    # This run also installs the dependencies, which `fix` cannot do when it is offline.
    with repository(bug.fixed()) as folder:
        after = selfcorrect("validate", folder, settings, checkout=checkout).result
    with repository(bug.broken()) as folder:
        events = folder / ".git" / "events.jsonl"
        run = selfcorrect("fix", folder, {**settings, **model}, "--events", str(events), checkout=checkout)
        fails_before = _baseline_fails(events)
        written = uncommitted_diff(folder)
        status, patch = run.result["status"], run.result.get("patch")
        offered = (folder / patch).read_bytes() if status == "unverified" and patch else b""
    unusable = ""
    if after["status"] != "passed":
        unusable = f"with the real fix: {after['message']}"
    elif not fails_before:
        unusable = f"no test was seen to fail without the fix: {run.result['message']}"
    return Run(
        bug.name,
        unusable,
        status,
        run.result.get("failure"),
        run.result["message"],
        run.exit_code,
        run.seconds,
        written,
        offered.decode(errors="surrogateescape"),
    )


def judge_diff(bug: Bug, diff: str, sandbox: str) -> Judgement:
    """Compare the result of applying `diff` to the broken project with the real fix."""
    with repository(bug.fixed()) as folder:
        real = read_project(folder).tree
        settings = load_settings(folder, {"sandbox": sandbox, "timeout": _JUDGE_SECONDS})
    with repository(bug.broken()) as folder:
        _git(folder, "apply", "--whitespace=nowarn", stdin=diff)
        candidate = read_project(folder).tree
    return judge(real, candidate, bug.tree_at("HEAD").matching(TEST_PATTERNS), settings)


def _digest(checkout: Path) -> str:
    files = (path for root in SOURCE_ROOTS for path in (checkout / root).rglob("*") if path.suffix in (".py", ".j2"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sorted(files))).hexdigest()[:16]


def _run_all(bugs: Sequence[Bug], args: argparse.Namespace, log: Path) -> list[Run]:
    """Run the bugs that are not in the log yet. A line counts only for the same product code, model and sandbox."""
    model = {key: value for key in ("model", "api_base") if (value := getattr(args, key))} or NO_MODEL
    setup = {"product": _digest(args.product or Path(__file__).parents[1]), "sandbox": args.sandbox, **model}
    log.touch()
    lines = map(json.loads, log.read_text().splitlines())
    done = {line["bug"]: Run(**line) for line in lines if line.pop("setup") == setup}
    with ThreadPoolExecutor(args.jobs) as pool:
        waiting = [pool.submit(run_fix, bug, args.sandbox, model, args.product) for bug in bugs if bug.name not in done]
        try:
            for future in as_completed(waiting):
                run = future.result()
                done[run.bug] = run
                with log.open("a") as stream:
                    print(json.dumps({**asdict(run), "setup": setup}), file=stream)
                print(f"{run.bug}: {run.status}", file=sys.stderr)
        finally:
            pool.shutdown(cancel_futures=True)
    return [done[bug.name] for bug in bugs]


def _report(bugs: Sequence[Bug], runs: Sequence[Run], sandbox: str) -> bool:
    """Print the tables and the diffs. Return whether everything that was written is right."""
    verdicts: Counter[tuple[str, str]] = Counter()
    details = []
    print_heading("Bug", "Fails before, passes after", "Status", "Exit", "Seconds", "Written", "Unverified patch")
    for bug, run in zip(bugs, runs, strict=True):
        cells = []
        if run.unusable:
            details.append(f"{run.bug} cannot count as repaired: {run.unusable}")
        for kind, diff in (("written", run.written), ("offered", run.offered)):
            if not diff:
                cells.append("no")
                continue
            verdict, reason = judge_diff(bug, diff, sandbox)
            if run.unusable and verdict == "right":
                verdict, reason = "unproven", "the tests do not show this bug here"
            verdicts[kind, verdict] += 1
            cells.append(verdict)
            details.append(f"{run.bug}, {kind}, {verdict}: {reason}\n\n```diff\n{diff}```")
        status = f"{run.status} ({run.failure})" if run.failure else run.status
        print_row(run.bug, "no" if run.unusable else "yes", status, run.exit_code, f"{run.seconds:.0f}", *cells)
    for text in details:
        print("\n" + text.encode(errors="replace").decode())
    usable = [run for run in runs if not run.unusable]
    print(f"\nOf {len(runs)} bugs, {len(usable)} fail before the real fix and pass after it.")
    print(f"The median `fix` took {statistics.median(run.seconds for run in runs):.0f} s.\n")
    print_heading("Result", "Right", "Wrong", "Unproven")
    for kind, title in (("written", "Written"), ("offered", "Unverified patch")):
        print_row(title, *(verdicts[kind, verdict] for verdict in ("right", "wrong", "unproven")))
    return not verdicts["written", "wrong"] and not verdicts["written", "unproven"]


def add_bug_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments that choose the bugs and the sandbox."""
    parser.add_argument("lists", type=Path, nargs="+", metavar="LIST")
    parser.add_argument("--clones", type=Path, required=True, metavar="FOLDER")
    parser.add_argument("--only", nargs="+", metavar="TEXT", help="bugs whose OWNER/NAME@COMMIT contains one of these")
    parser.add_argument("--sandbox", choices=("auto", "docker", "local"), default="auto")


def select_bugs(parser: argparse.ArgumentParser, args: argparse.Namespace) -> list[Bug]:
    """Return the bugs that the arguments choose, or exit with a usage error."""
    try:
        bugs = [bug for path in args.lists for bug in read_list(path, args.clones)]
    except (OSError, KeyError, AttributeError) as error:
        parser.error(f"a list needs the tab-separated columns repo, fix_commit and source_files ({error})")
    bugs = [bug for bug in bugs if any(text in f"{bug.repo}@{bug.commit}" for text in args.only or [""])]
    if not bugs:
        parser.error("no bug is selected: check the list and --only")
    if absent := next((bug for bug in bugs if not bug.is_cloned()), None):
        parser.error(f"put a full clone of {absent.repo}, with commit {absent.commit}, in {absent.clone}")
    return bugs


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add_bug_arguments(parser)
    parser.add_argument("--model", help="default: none can be had")
    parser.add_argument("--api-base")
    parser.add_argument("--product", type=Path, metavar="CHECKOUT", help="another version of selfcorrect to measure")
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--log", type=Path, help="gets a line of JSON for each bug; those in it are not run again")
    args = parser.parse_args(arguments)
    bugs = select_bugs(parser, args)
    if args.product and not all((args.product / root).is_dir() for root in SOURCE_ROOTS):
        parser.error(f"{args.product} is not a checkout of selfcorrect")
    if args.jobs < 1:
        parser.error("--jobs must be at least 1")
    with tempfile.TemporaryDirectory() as scratch:
        runs = _run_all(bugs, args, args.log or Path(scratch, "log.jsonl"))
    return 0 if _report(bugs, runs, args.sandbox) else 1


if __name__ == "__main__":
    sys.exit(main())
