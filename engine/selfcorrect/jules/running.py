"""`jules run`: the loop from its start to its end, through any pauses."""

from collections.abc import Callable, Mapping
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from typing import Any

from selfcorrect.core.errors import SelfcorrectError
from selfcorrect.core.jules_settings import JulesSettings
from selfcorrect.core.text import plural
from selfcorrect.gate.remote.patience import Clock, Patience, Shutdown
from selfcorrect.jules.books import Books
from selfcorrect.jules.folder import Folder
from selfcorrect.jules.log import Entry, Log
from selfcorrect.jules.orders import Orders
from selfcorrect.jules.startup import checked_loop
from selfcorrect.jules.state import Pause, State
from selfcorrect.jules.status import overview

_LOOK_FOR_RESUME = 1


def run(
    table_flags: Mapping[str, object],
    flags: Mapping[str, object],
    listener: Callable[[Entry], None],
    clock: Clock,
    shutdown: Shutdown,
) -> dict[str, Any]:
    """Gives the last overview, with the `status` `done` or `paused`. A signal ends it as `done`."""
    orders = Orders.read(table_flags, flags)
    table, repo = orders.settings.jules, orders.access.repo
    read = partial(Orders.read, {**table_flags, "repo": repo}, flags)  # the lock and the state are this one's
    folder = Folder.of(table.state_dir, repo)
    with folder.owned(repo), closing(Log(folder.log, repo, clock, orders.redact, orders.alerts, listener)) as log:
        books = Books(folder, folder.load(repo) or State(repo=repo), log, clock)
        _take_up(books.state, table)
        try:
            status = _Run(read, orders, books, Patience(clock, table.retries, table.backoff, books.note, shutdown)).go()
        except KeyboardInterrupt:
            # What is in memory may be half of a step. All that a restart needs was stored before each effect.
            books.state, status = folder.load(repo) or books.state, "done"
            books.note("stopped", "Stopped by a signal. `jules run` goes on from here.")
        except Exception as error:
            books.note("error", "The loop cannot run.", error, alert=True)
            error.args = (log.line(str(error)),) if isinstance(error, SelfcorrectError) else error.args
            raise
        return {**overview(folder, books.state, clock.now(), is_running=False), "status": status}


@dataclass
class _Run:
    read: Callable[[], Orders]
    orders: Orders
    books: Books
    patience: Patience

    def go(self) -> str:
        state, has_waited = self.books.state, False
        while True:
            if state.pause:
                has_waited = not self.books.folder.is_lifted(state.pause)
                if has_waited and not self._outwait(state.pause):
                    return "paused"
                state.pause, state.rejections, state.failures = None, 0, 0
                self.books.record("resumed", "Going on, as a person has asked.")
            self._work(has_waited=has_waited)
            if not state.pause:
                state.max_sessions = None
                self.books.record("stopped", f"Stopped after {plural(state.sessions, 'session')}, as asked.")
                return "done"

    def _outwait(self, pause: Pause) -> bool:
        wait = self.orders.settings.jules.wait
        advice = f"Then run `selfcorrect jules resume`{'' if wait else ', and start the loop again'}."
        self.books.note("paused", f"({pause.cause}) {pause.message} {advice}", alert=True)
        while wait and not self.books.folder.is_lifted(pause):
            self.patience.sleep(_LOOK_FOR_RESUME)
        return wait

    def _work(self, *, has_waited: bool) -> None:
        try:
            if has_waited:  # the person may have put a new token in the settings
                self.orders = self.read()
                self.books.log.redact, self.books.log.alerts = self.orders.redact, self.orders.alerts
                _take_up(self.books.state, self.orders.settings.jules)
            with checked_loop(self.orders, self.books, self.patience) as loop:
                loop.run()
        except SelfcorrectError as error:
            if not has_waited:
                raise
            self.books.pause("start", str(error))


def _take_up(state: State, table: JulesSettings) -> None:
    if (state.quota.limit, state.quota.period) != (table.quota, table.quota_period):
        state.quota.limit, state.quota.period = table.quota, table.quota_period
        state.wait = state.wait if state.agent and state.agent.session else None  # it may have been for the old quota
    if not table.max_sessions or state.max_sessions != table.max_sessions:
        state.max_sessions, state.sessions = table.max_sessions, 0
