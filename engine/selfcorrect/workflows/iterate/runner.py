"""`jules run`: the loop from its start to its end, through any pauses.

The loop, put together from its parts once the preflight has passed.

What the user has asked for, with the credentials to do it.
"""

from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from selfcorrect import gate
from selfcorrect.config.load import load_user_settings
from selfcorrect.config.schema import JulesSettings, Settings
from selfcorrect.config.templates import use_custom_templates
from selfcorrect.core.errors import SelfcorrectError
from selfcorrect.core.events import Event, Notice
from selfcorrect.core.result import Result
from selfcorrect.core.text import plural
from selfcorrect.core.tree import Tree
from selfcorrect.gate.pull_merger import MergeOptions, choose_merge_method
from selfcorrect.gate.pull_request import PullRequestGate
from selfcorrect.github.auth import GitHubAccess, read_credential, validate_url
from selfcorrect.github.client import GitHubClient
from selfcorrect.github.mirror import RepositoryMirror
from selfcorrect.github.retry import Clock, RetryPolicy, ShutdownHandler
from selfcorrect.llm import validate_model_settings
from selfcorrect.runs.project import LoadedProject
from selfcorrect.runs.validation import load_base_project, make_merge_validator, validate_folder
from selfcorrect.workflows.iterate import preflight
from selfcorrect.workflows.iterate.event_log import AlertSender, IterateLog, IterateLogEntry
from selfcorrect.workflows.iterate.feedback import FeedbackBuilder, has_analyzer_model
from selfcorrect.workflows.iterate.jules_client import JulesClient
from selfcorrect.workflows.iterate.jules_sessions import SessionMessenger, SessionPoller, SessionStarter
from selfcorrect.workflows.iterate.loop import IterateLoop, OutcomeHandler
from selfcorrect.workflows.iterate.state import IterateState, LoopPause, StateFolder, StateStore
from selfcorrect.workflows.iterate.status import build_status


@dataclass(frozen=True)
class JulesConfig:
    settings: Settings
    flags: Mapping[str, object]
    """For checks, the sandbox and the model. They outrank the settings of each base."""
    access: GitHubAccess
    jules_url: str
    jules_key: str = field(repr=False)
    alerts: AlertSender
    redact: Callable[[str], str]

    @classmethod
    def load(cls, jules_flags: Mapping[str, object], flags: Mapping[str, object]) -> "JulesConfig":
        settings = load_user_settings(flags, jules_flags)
        table = settings.jules
        jules_url, access = (
            validate_url(table.jules_url, "--jules-url"),
            GitHubAccess.from_settings(table, to_write=True),
        )
        key = read_credential("JULES_API_KEY", "api_key", table.api_key)
        urls = [url.get_secret_value() for url in table.alerts]
        if has_analyzer_model(settings):
            validate_model_settings(settings)
        return cls(settings, flags, access, jules_url, key, AlertSender(urls), access.make_redactor(key, *urls))


_MERGE_WAIT = 600


@contextmanager
def open_loop(orders: JulesConfig, state_store: StateStore, patience: RetryPolicy) -> Iterator[IterateLoop]:
    settings, table, access = orders.settings, orders.settings.jules, orders.access
    emit, root = _make_notice_logger(state_store), state_store.folder.mirror_path

    def workspace_of(tree: Tree) -> LoadedProject:
        return load_base_project(root, tree, base, {**orders.flags, "sandbox": settings.sandbox}, emit)

    with (
        use_custom_templates(settings),
        closing(GitHubClient(access, patience)) as github,
        closing(JulesClient(orders.jules_url, orders.jules_key, patience)) as jules,
    ):
        base = preflight.resolve_base_branch(github, table.base)
        method = choose_merge_method(github, base, table.merge_method) if table.merge else None
        source = jules.find_source(access.repo)
        preflight.warn_about_merge_blockers(github, base, state_store)
        mirror = RepositoryMirror(root, access, patience)
        [tip] = mirror.fetch(base)
        contents = gate.read_commit(root, tip, f"The base {base}")
        workspace = workspace_of(contents.tree)
        found = validate_folder(
            replace(workspace, snapshot=replace(workspace.snapshot, private_files=contents.secrets))
        )
        preflight.require_checks(found, base, state_store, allow_untested=table.allow_untested)
        state_store.state.base = base
        merging = f"merging by {method}" if method else "merging nothing"
        state_store.save_and_log(
            "started", f"On {base} of {access.repo}, {merging}. {found.sandbox} sandbox: {found.message}"
        )

        terms = MergeOptions(method, True, table.merge_wait or min(_MERGE_WAIT, table.agent_timeout * 60), table)
        judge = partial(_validate_or_error, make_merge_validator(root, settings, orders.flags, emit))
        pulls = PullRequestGate(github, mirror, judge, terms, patience, orders.redact)
        shared = state_store, table, patience
        yield IterateLoop(
            SessionStarter(jules, github, source, *shared),
            SessionPoller(jules, github, SessionMessenger(jules, *shared), *shared),
            OutcomeHandler(
                jules, pulls, FeedbackBuilder(settings, workspace_of, state_store, orders.redact), state_store, table
            ),
            base,
            *shared,
        )


def _validate_or_error(judge: gate.MergeValidator, merge: gate.Merge) -> Result:
    """A pull request that trips the validator is held. Otherwise every restart would end on it again."""
    try:
        return judge(merge)
    except SelfcorrectError:
        raise
    except Exception as error:
        message = f"Unexpected {type(error).__name__}: {error}. Please report it."
        return Result(status="error", message=message, base=merge.base, head=merge.head)


def _make_notice_logger(state_store: StateStore) -> Callable[[Event], None]:
    """Each validation opens a sandbox, and would say the same of it again."""
    said: deque[str] = deque(maxlen=100)

    def emit(event: Event) -> None:
        if isinstance(event, Notice) and event.text not in said:
            said.append(event.text)
            state_store.log_event("warning" if event.warning else "notice", event.text)

    return emit


_RESUME_POLL_SECONDS = 1


def run_loop(
    jules_flags: Mapping[str, object],
    flags: Mapping[str, object],
    listener: Callable[[IterateLogEntry], None],
    clock: Clock,
    shutdown: ShutdownHandler,
) -> dict[str, Any]:
    """Gives the last overview, with the `status` `done` or `paused`. A signal ends it as `done`."""
    orders = JulesConfig.load(jules_flags, flags)
    table, repo = orders.settings.jules, orders.access.repo
    read = partial(JulesConfig.load, {**jules_flags, "repo": repo}, flags)  # the lock and the state are this one's
    folder = StateFolder.locate(table.state_dir, repo)
    with (
        folder.lock(repo),
        closing(IterateLog(folder.log_path, repo, clock, orders.redact, orders.alerts, listener)) as log,
    ):
        state_store = StateStore(folder, folder.load(repo) or IterateState(repo=repo), log, clock)
        _apply_settings(state_store.state, table)
        try:
            status = _LoopRunner(
                read,
                orders,
                state_store,
                RetryPolicy(clock, table.retries, table.backoff, state_store.log_event, shutdown),
            ).run()
        except KeyboardInterrupt:
            # What is in memory may be half of a step. All that a restart needs was stored before each effect.
            state_store.state, status = folder.load(repo) or state_store.state, "done"
            state_store.log_event("stopped", "Stopped by a signal. `jules run` goes on from here.")
        except Exception as error:
            state_store.log_event("error", "The loop cannot run.", error, alert=True)
            error.args = (log.sanitize(str(error)),) if isinstance(error, SelfcorrectError) else error.args
            raise
        return {**build_status(folder, state_store.state, clock.now(), is_running=False), "status": status}


@dataclass
class _LoopRunner:
    load_config: Callable[[], JulesConfig]
    config: JulesConfig
    store: StateStore
    retry: RetryPolicy

    def run(self) -> str:
        state, has_waited = self.store.state, False
        while True:
            if state.pause:
                has_waited = not self.store.folder.is_resume_requested(state.pause)
                if has_waited and not self._wait_for_resume(state.pause):
                    return "paused"
                state.pause, state.rejections, state.failures = None, 0, 0
                self.store.save_and_log("resumed", "Going on, as a person has asked.")
            self._work(has_waited=has_waited)
            if not state.pause:
                state.max_sessions = None
                self.store.save_and_log("stopped", f"Stopped after {plural(state.sessions, 'session')}, as asked.")
                return "done"

    def _wait_for_resume(self, pause: LoopPause) -> bool:
        wait = self.config.settings.jules.wait
        advice = f"Then run `selfcorrect jules resume`{'' if wait else ', and start the loop again'}."
        self.store.log_event("paused", f"({pause.cause}) {pause.message} {advice}", alert=True)
        while wait and not self.store.folder.is_resume_requested(pause):
            self.retry.sleep(_RESUME_POLL_SECONDS)
        return wait

    def _work(self, *, has_waited: bool) -> None:
        try:
            if has_waited:  # the person may have put a new token in the settings
                self.config = self.load_config()
                self.store.log.redact, self.store.log.alerts = self.config.redact, self.config.alerts
                _apply_settings(self.store.state, self.config.settings.jules)
            with open_loop(self.config, self.store, self.retry) as loop:
                loop.run()
        except SelfcorrectError as error:
            if not has_waited:
                raise
            self.store.pause("start", str(error))


def _apply_settings(state: IterateState, table: JulesSettings) -> None:
    if (state.quota.limit, state.quota.period) != (table.quota, table.quota_period):
        state.quota.limit, state.quota.period = table.quota, table.quota_period
        state.wait = state.wait if state.agent and state.agent.session else None  # it may have been for the old quota
    if not table.max_sessions or state.max_sessions != table.max_sessions:
        state.max_sessions, state.sessions = table.max_sessions, 0
