"""Which files a goal needs. The model is asked only when the goal and the tests leave that open."""

import re
from contextlib import suppress
from pathlib import PurePosixPath

from selfcorrect.authors.base import Task
from selfcorrect.authors.model.excerpts import Excerpt
from selfcorrect.authors.model.paths import resolve_path
from selfcorrect.authors.model.question import Question
from selfcorrect.authors.model.refusal import Refusal
from selfcorrect.authors.model.replies import without_reasoning
from selfcorrect.authors.model.session import Session
from selfcorrect.core.tree import Tree
from selfcorrect.validator.completion import files_called
from selfcorrect.validator.parsers.prompt import named_files
from selfcorrect.validator.parsers.request import parse_request
from selfcorrect.validator.relevance import mentions

_MOST_FILES = 12
_MOST_LISTED = 200
_ENTRY_POINTS = ("main", "__main__", "cli", "app", "index")
_ASSETS = (".md", ".html", ".css", ".sql")
"""Worth writing when the goal names them. A named `.json` or `.csv` is usually the program's input or output."""


def plan(task: Task, session: Session) -> dict[str, str]:
    """The files in the order to write them, each with its purpose if the model gave one."""
    base, toolchain = task.contract.base, task.toolchain
    wanted = _usable(_unwritten_imports(task), task)
    named = _usable(named_files(task.goal), task, wanted)
    # Tests say `import calc` where the goal says `src/calc.py`.
    wanted = [path for path in wanted if toolchain.import_name(path) not in map(toolchain.import_name, named)]
    sources = list(dict.fromkeys([*filter(toolchain.is_source, named), *wanted]))
    sources = sources or _homes_of_names(task) or _homes_of_quotes(task)
    existing = [path for path in base if toolchain.is_source(path) and path not in task.contract.frozen]
    if not sources and not task.from_scratch and len(existing) == 1:
        sources = existing
    is_settled = len(sources) == 1 or (sources and not any(path in base for path in sources))
    files = dict.fromkeys(sources, "") if is_settled else _asked(task, session, existing, [*named, *sources])
    files |= {path: "" for path in sources if path not in base and path not in files}
    files = files or dict.fromkeys(sources or [toolchain.default_file], "")
    files |= {path: "" for path in _requested(task, [*files]) if path not in files}
    # What starts the program needs to see the rest.
    return dict(sorted(files.items(), key=lambda item: PurePosixPath(item[0]).stem in _ENTRY_POINTS))


def _requested(task: Task, planned: list[str]) -> list[str]:
    """Return the files, in any language, that the request asks to write or to change."""
    base, request = task.contract.base, parse_request(task.goal)
    earlier = parse_request(task.contract.policy.earlier_goal)
    paths = []
    for name in request.files:
        if not (existing := files_called(name, base)):
            paths.append(f"{name}.md" if name.lower() in ("readme", "changelog") else name)
        elif name in request.edited_files and name not in earlier.edited_files:
            paths.append(existing[0])
    return _usable(paths, task, planned)


def _unwritten_imports(task: Task) -> list[str]:
    """What a passing test file imports is installed, although no manifest may name it."""
    base, toolchain, baseline = task.contract.base, task.toolchain, task.contract.baseline
    tests = set(toolchain.test_files(base))
    failing = {(found.test or "").partition("::")[0] for found in baseline.faults}
    # A command of the user's may never load a test file, and then nothing shows that the file lacks anything.
    is_partial = bool(task.contract.policy.settings.test_command)
    content = (tests if is_partial else {test.partition("::")[0] for test in baseline.green}) - failing
    installed = toolchain.wanted_files(base.without(tests - content), "")
    missed = set(re.findall(r"[\w.]+", " ".join(found.message for found in baseline.faults))) if is_partial else ()
    wanted = toolchain.wanted_files(base, task.goal)
    return [path for path in wanted if path not in installed or toolchain.import_name(path) in missed]


def _asked(task: Task, session: Session, existing: list[str], known: list[str]) -> dict[str, str]:
    toolchain = task.toolchain
    existing = sorted(existing, key=lambda path: path not in known)  # a long list is cut
    listing = tuple(Excerpt("", "\n".join(existing[:most]), "") for most in (_MOST_LISTED, 20) if existing)
    facts = {"goal": task.goal, "language": toolchain.name, "suffix": PurePosixPath(toolchain.default_file).suffix}
    reply = session.ask(Question("plan", "Planning the files", facts, background=[listing], enough=_is_listed))
    listed = ((path, purpose) for name, purpose in _listed(reply.text).items() for path in _usable([name], task, known))
    kept = [
        (path, why) for path, why in listed if toolchain.is_source(path) or (path in known and path.endswith(_ASSETS))
    ]
    return dict(kept[:_MOST_FILES])


def _usable(paths: list[str], task: Task, known: list[str] | None = None) -> list[str]:
    resolved = []
    for path in paths:
        with suppress(Refusal):
            resolved.append(resolve_path(path, task, task.contract.base, known or ()))
    base = task.contract.base
    frozen = task.contract.policy.frozen(Tree.of_empty(resolved).with_files(base))
    return [path for path in dict.fromkeys(resolved) if path not in frozen]


def _homes_of_names(task: Task) -> list[str]:
    """The existing files that define what the goal calls `name` or name()."""
    base, toolchain = task.contract.base, task.toolchain
    names = {quoted or called for quoted, called in re.findall(r"`(\w+)`|\b(\w+)\(", task.goal)}
    sources = (path for path in base if toolchain.is_source(path) and path not in task.contract.frozen)
    likely = (path for path in sources if any(name.encode() in base[path].data for name in names))
    return [
        path
        for path in likely
        if names & {name.rpartition(".")[2] for name in toolchain.outline(base.text(path)).definitions()}
    ]


def _homes_of_quotes(task: Task) -> list[str]:
    """Return the source files with the text that a correction quotes. The rarest quotation is the one at fault."""
    base, request = task.contract.base, parse_request(task.goal)
    sources = [path for path in base if task.toolchain.is_source(path) and path not in task.contract.frozen]
    quotes = () if request.is_new_work else request.quotes
    homes = ([path for path in sources if mentions(base.text(path), quote)] for quote in quotes[:_MOST_FILES])
    return min(filter(None, homes), key=len, default=[])[:_MOST_FILES]


def _listed(reply: str) -> dict[str, str]:
    """The first file name of each line, and the words after it."""
    files: dict[str, str] = {}
    for line in without_reasoning(reply).split("\n"):
        for name in named_files(line)[:1]:
            files.setdefault(name, line.partition(name)[2].strip("`*:-, ")[:200])
    return files


def _is_listed(reply: str) -> bool:
    """Small models go on to write the files."""
    return bool(_listed(reply)) and bool(re.search(r"^(?:def|class|import|function) ", without_reasoning(reply), re.M))
