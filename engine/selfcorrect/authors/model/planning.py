"""Which files a goal needs. The model is asked only when the goal and the tests leave that open."""

import re
from contextlib import suppress

from selfcorrect.authors.base import Task
from selfcorrect.authors.model.excerpts import Excerpt
from selfcorrect.authors.model.paths import resolve_path
from selfcorrect.authors.model.refusal import Refusal
from selfcorrect.authors.model.replies import without_reasoning
from selfcorrect.authors.model.session import Question, Session
from selfcorrect.core.tree import Tree
from selfcorrect.validator.parsers.prompt import named_files

_MOST_FILES = 12
_MOST_LISTED = 200
_ASSETS = (".md", ".html", ".css", ".sql")
"""Worth writing when the goal names them. A named `.json` or `.csv` is usually the program's input or output."""


def plan(task: Task, session: Session) -> tuple[str, ...]:
    base, toolchain = task.contract.base, task.toolchain
    wanted = _usable(toolchain.wanted_files(base, task.goal), task)
    named = _usable(named_files(task.goal), task, wanted)
    # Tests say `import calc` where the goal says `src/calc.py`.
    wanted = [path for path in wanted if toolchain.import_name(path) not in map(toolchain.import_name, named)]
    sources = list(dict.fromkeys([*filter(toolchain.is_source, named), *wanted])) or _homes_of_names(task)
    if len(sources) == 1 or (sources and not any(path in base for path in sources)):
        return (*sources, *(path for path in named if path not in base and path.lower() == "readme.md"))
    existing = [path for path in base if toolchain.is_source(path) and path not in task.contract.frozen]
    if not task.from_scratch and len(existing) == 1:
        return (existing[0],)
    listing = [Excerpt("", "\n".join(existing[:most]), "") for most in (_MOST_LISTED, 20) if existing]
    facts = {"goal": task.goal, "language": toolchain.name, "default_file": toolchain.default_file}
    reply = session.ask(Question("plan", "Planning the files", facts, background=[tuple(listing)], enough=_is_listed))
    proposed = _usable(_listed(reply.text), task, [*named, *wanted])
    kept = [path for path in proposed if toolchain.is_source(path) or (path in named and path.endswith(_ASSETS))]
    files = list(dict.fromkeys([*kept[:_MOST_FILES], *(path for path in sources if path not in base)]))
    return tuple(files if any(map(toolchain.is_source, files)) else [*(sources or [toolchain.default_file]), *files])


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


def _listed(reply: str) -> list[str]:
    """The first file name of each line; descriptions mention others."""
    lines = (named_files(line) for line in without_reasoning(reply).split("\n"))
    return [names[0] for names in lines if names]


def _is_listed(reply: str) -> bool:
    """Small models go on to write the files."""
    return bool(_listed(reply)) and bool(re.search(r"^(?:def|class|import|function) ", without_reasoning(reply), re.M))
