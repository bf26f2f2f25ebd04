"""The loop, put together from its parts once the preflight has passed."""

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial

from selfcorrect import gate
from selfcorrect.core.errors import SelfcorrectError
from selfcorrect.core.events import Event, Notice
from selfcorrect.core.result import Result
from selfcorrect.core.templates import own_templates
from selfcorrect.core.tree import Tree
from selfcorrect.gate.remote.github import GitHub
from selfcorrect.gate.remote.mirror import Mirror
from selfcorrect.gate.remote.patience import Patience
from selfcorrect.gate.remote.pulls import PullGate
from selfcorrect.gate.remote.terms import Terms, merge_method
from selfcorrect.jules import preflight
from selfcorrect.jules.books import Books
from selfcorrect.jules.client import Jules
from selfcorrect.jules.conversation import Conversation
from selfcorrect.jules.feedback import Feedback
from selfcorrect.jules.loop import Loop
from selfcorrect.jules.orders import Orders
from selfcorrect.jules.settling import Settler
from selfcorrect.jules.spawning import Spawner
from selfcorrect.jules.watching import Watcher
from selfcorrect.validation import base_workspace, judge_as_it_is, pull_request_judge
from selfcorrect.workspace import Workspace

_MERGE_WAIT = 600


@contextmanager
def checked_loop(orders: Orders, books: Books, patience: Patience) -> Iterator[Loop]:
    settings, table, access = orders.settings, orders.settings.jules, orders.access
    emit, root = _notices_to(books), books.folder.mirror

    def workspace_of(tree: Tree) -> Workspace:
        return base_workspace(root, tree, base, {**orders.flags, "sandbox": settings.sandbox}, emit)

    with (
        own_templates(settings),
        closing(GitHub(access, patience)) as github,
        closing(Jules(orders.jules_url, orders.jules_key, patience)) as jules,
    ):
        base = preflight.checked_branch(github, table.base)
        method = merge_method(github, base, table.merge_method) if table.merge else None
        source = jules.source(access.repo)
        preflight.warn_of_obstacles(github, base, books)
        mirror = Mirror(root, access, patience)
        [tip] = mirror.fetch(base)
        contents = gate.contents(root, tip, f"The base {base}")
        workspace = workspace_of(contents.tree)
        found = judge_as_it_is(replace(workspace, snapshot=replace(workspace.snapshot, secrets=contents.secrets)))
        preflight.require_checks(found, base, books, allow_untested=table.allow_untested)
        books.state.base = base
        merging = f"merging by {method}" if method else "merging nothing"
        books.record("started", f"On {base} of {access.repo}, {merging}. {found.sandbox} sandbox: {found.message}")

        terms = Terms(method, True, table.merge_wait or min(_MERGE_WAIT, table.agent_timeout * 60), table)
        judge = partial(_guarded, pull_request_judge(root, settings, orders.flags, emit))
        pulls = PullGate(github, mirror, judge, terms, patience, orders.redact)
        shared = books, table, patience
        yield Loop(
            Spawner(jules, github, source, *shared),
            Watcher(jules, github, Conversation(jules, *shared), *shared),
            Settler(jules, pulls, Feedback(settings, workspace_of, books, orders.redact), books, table),
            base,
            *shared,
        )


def _guarded(judge: gate.Judge, merge: gate.Merge) -> Result:
    """A pull request that trips the validator is held. Otherwise every restart would end on it again."""
    try:
        return judge(merge)
    except SelfcorrectError:
        raise
    except Exception as error:
        message = f"Unexpected {type(error).__name__}: {error}. Please report it."
        return Result(status="error", message=message, base=merge.base, head=merge.head)


def _notices_to(books: Books) -> Callable[[Event], None]:
    """Each validation opens a sandbox, and would say the same of it again."""
    said: deque[str] = deque(maxlen=100)

    def emit(event: Event) -> None:
        if isinstance(event, Notice) and event.text not in said:
            said.append(event.text)
            books.note("warning" if event.warning else "notice", event.text)

    return emit
