"""The `jules run` command: loads the settings, builds the loop, and runs it through any pauses until it ends."""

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
from selfcorrect.core.clock import Clock
from selfcorrect.core.errors import SelfcorrectError
from selfcorrect.core.events import Event, Notice
from selfcorrect.core.result import Result
from selfcorrect.core.shutdown import ShutdownHandler
from selfcorrect.core.text import plural
from selfcorrect.core.tree import Tree
from selfcorrect.gate.pull_merger import MergeOptions, choose_merge_method
from selfcorrect.gate.pull_request import PullRequestGate
from selfcorrect.github.auth import GitHubAccess, read_credential, validate_url
from selfcorrect.github.client import GitHubClient
from selfcorrect.github.mirror import RepositoryMirror
from selfcorrect.github.retry import RetryPolicy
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

_DEFAULT_MERGE_WAIT = 600
_RESUME_POLL_SECONDS = 1


@dataclass(frozen=True, kw_only=True)
class JulesConfig:
    """The settings and credentials for a run of the loop."""

    settings: Settings
    flags: Mapping[str, object]
    """The flags for the checks, the sandbox and the model. They override the settings on the base branch."""
    access: GitHubAccess
    jules_url: str
    jules_key: str = field(repr=False)
    alerts: AlertSender
    redact: Callable[[str], str]

    @classmethod
    def load(cls, jules_flags: Mapping[str, object], flags: Mapping[str, object]) -> "JulesConfig":
        """Load the user's settings, apply the flags, and check the URLs and credentials without using the network."""
        settings = load_user_settings(flags, jules_flags)
        jules_url = validate_url(settings.jules.jules_url, "--jules-url")
        access = GitHubAccess.from_settings(settings.jules, to_write=True)
        jules_key = read_credential("JULES_API_KEY", "api_key", settings.jules.api_key)
        alert_urls = [url.get_secret_value() for url in settings.jules.alerts]
        if has_analyzer_model(settings):
            validate_model_settings(settings)
        return cls(
            settings=settings,
            flags=flags,
            access=access,
            jules_url=jules_url,
            jules_key=jules_key,
            alerts=AlertSender(alert_urls),
            redact=access.make_redactor(jules_key, *alert_urls),
        )


def run_loop(
    jules_flags: Mapping[str, object],
    flags: Mapping[str, object],
    listener: Callable[[IterateLogEntry], None],
    clock: Clock,
    shutdown: ShutdownHandler,
) -> dict[str, Any]:
    """Run the loop until it has finished its sessions, is paused, or is stopped by a signal.

    Args:
        jules_flags: Overrides for the `[jules]` settings.
        flags: Overrides for the other settings.
        listener: Receives each log entry.
        clock: The source of time for all waits.
        shutdown: Tells the loop about signals.

    Returns:
        The final status from `build_status`, with "status" set to "paused" or, in all other cases, "done".
    """
    config = JulesConfig.load(jules_flags, flags)
    settings, repo = config.settings.jules, config.access.repo
    # A reload must keep the repository, because the lock and the state belong to it.
    load_config = partial(JulesConfig.load, {**jules_flags, "repo": repo}, flags)
    folder = StateFolder.locate(settings.state_dir, repo)
    with (
        folder.lock(repo),
        closing(IterateLog(folder.log_path, repo, clock, config.redact, config.alerts, listener)) as log,
    ):
        store = StateStore(folder, folder.load(repo) or IterateState(repo=repo), log, clock)
        _apply_settings(store.state, settings)
        retry = RetryPolicy(
            clock=clock, retries=settings.retries, backoff=settings.backoff, log=store.log_event, shutdown=shutdown
        )
        try:
            status = _LoopRunner(load_config=load_config, config=config, store=store, retry=retry).run()
        except KeyboardInterrupt:
            # The state in memory may be halfway through a step. What a restart needs was saved before each effect.
            store.state = folder.load(repo) or store.state
            status = "done"
            store.log_event("stopped", "Stopped by a signal. `jules run` continues from here.")
        except Exception as error:
            store.log_event("error", "The loop cannot run.", error, alert=True)
            if isinstance(error, SelfcorrectError):
                error.args = (log.sanitize(str(error)),)
            raise
        return {**build_status(folder, store.state, clock.now(), is_running=False), "status": status}


@dataclass(kw_only=True)
class _LoopRunner:
    """Runs the loop, and after each pause either waits for `jules resume` or stops."""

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
                state.pause = None
                state.rejections = state.failures = 0
                self.store.save_and_log("resumed", "Resumed by `jules resume`.")
            self._run_until_pause(has_waited=has_waited)
            if not state.pause:
                state.max_sessions = None
                self.store.save_and_log("stopped", f"Stopped after {plural(state.sessions, 'session')}, as asked.")
                return "done"

    def _wait_for_resume(self, pause: LoopPause) -> bool:
        """Report the pause and, if `wait` is set, wait until it is lifted. Return whether to continue."""
        wait = self.config.settings.jules.wait
        advice = f"Then run `selfcorrect jules resume`{'' if wait else ', and start the loop again'}."
        self.store.log_event("paused", f"({pause.cause}) {pause.message} {advice}", alert=True)
        while wait and not self.store.folder.is_resume_requested(pause):
            self.retry.sleep(_RESUME_POLL_SECONDS)
        return wait

    def _run_until_pause(self, *, has_waited: bool) -> None:
        try:
            if has_waited:  # the user may have put a new token in the settings
                self.config = self.load_config()
                self.store.log.redact, self.store.log.alerts = self.config.redact, self.config.alerts
                _apply_settings(self.store.state, self.config.settings.jules)
            with open_loop(self.config, self.store, self.retry) as loop:
                loop.run()
        except SelfcorrectError as error:
            if not has_waited:
                raise
            self.store.pause("start", str(error))


@contextmanager
def open_loop(config: JulesConfig, store: StateStore, retry: RetryPolicy) -> Iterator[IterateLoop]:
    """Connect to GitHub and Jules, run the preflight checks, and yield the loop, ready to run."""
    settings, access = config.settings.jules, config.access
    root = store.folder.mirror_path
    emit = _make_notice_logger(store)

    def load_project(tree: Tree) -> LoadedProject:
        return load_base_project(root, tree, base, {**config.flags, "sandbox": config.settings.sandbox}, emit)

    with (
        use_custom_templates(config.settings),
        closing(GitHubClient(access, retry)) as github,
        closing(JulesClient(config.jules_url, config.jules_key, retry)) as jules,
    ):
        base = preflight.resolve_base_branch(github, settings.base)
        method = choose_merge_method(github, base, settings.merge_method) if settings.merge else None
        source = jules.find_source(access.repo)
        preflight.warn_about_merge_blockers(github, base, store)
        mirror = RepositoryMirror(root, access, retry)
        result = _validate_base(mirror, base, load_project)
        preflight.require_checks(result, base, store, allow_untested=settings.allow_untested)
        store.state.base = base
        merging = f"merging by {method}" if method else "merging nothing"
        store.save_and_log(
            "started", f"On {base} of {access.repo}, {merging}. {result.sandbox} sandbox: {result.message}"
        )

        merge_wait = settings.merge_wait or min(_DEFAULT_MERGE_WAIT, settings.agent_timeout * 60)
        pull_gate = PullRequestGate(
            github=github,
            mirror=mirror,
            validator=partial(_validate_or_error, make_merge_validator(root, config.settings, config.flags, emit)),
            options=MergeOptions(method=method, comment=True, wait_seconds=merge_wait, settings=settings),
            retry=retry,
            redact=config.redact,
        )
        messenger = SessionMessenger(jules=jules, store=store, settings=settings, retry=retry)
        starter = SessionStarter(jules=jules, github=github, source=source, store=store, settings=settings, retry=retry)
        poller = SessionPoller(
            jules=jules, github=github, messenger=messenger, store=store, settings=settings, retry=retry
        )
        feedback = FeedbackBuilder(config.settings, load_project, store, config.redact)
        handler = OutcomeHandler(jules=jules, gate=pull_gate, feedback=feedback, store=store, settings=settings)
        yield IterateLoop(
            starter=starter,
            poller=poller,
            outcome_handler=handler,
            base=base,
            store=store,
            settings=settings,
            retry=retry,
        )


def _validate_base(mirror: RepositoryMirror, base: str, load_project: Callable[[Tree], LoadedProject]) -> Result:
    [tip] = mirror.fetch(base)
    contents = gate.read_commit(mirror.folder, tip, f"The base {base}")
    project = load_project(contents.tree)
    snapshot = replace(project.snapshot, private_files=contents.secrets)
    return validate_folder(replace(project, snapshot=snapshot))


def _validate_or_error(validate: gate.MergeValidator, merge: gate.Merge) -> Result:
    """Turn a crash of the validator into an error result, so that the pull request is held.

    Otherwise every restart would crash on the same pull request.
    """
    try:
        return validate(merge)
    except SelfcorrectError:
        raise
    except Exception as error:
        message = f"Unexpected {type(error).__name__}: {error}. Please report it."
        return Result(status="error", message=message, base=merge.base, head=merge.head)


def _make_notice_logger(store: StateStore) -> Callable[[Event], None]:
    """Return an event handler that logs each notice once, since every validation repeats the sandbox's notices."""
    logged: deque[str] = deque(maxlen=100)

    def emit(event: Event) -> None:
        if isinstance(event, Notice) and event.text not in logged:
            logged.append(event.text)
            store.log_event("warning" if event.warning else "notice", event.text)

    return emit


def _apply_settings(state: IterateState, settings: JulesSettings) -> None:
    if (state.quota.limit, state.quota.period) != (settings.quota, settings.quota_period):
        state.quota.limit, state.quota.period = settings.quota, settings.quota_period
        if not (state.agent and state.agent.session):
            state.wait = None  # the wait may have been for the old quota
    if not settings.max_sessions or state.max_sessions != settings.max_sessions:
        state.max_sessions, state.sessions = settings.max_sessions, 0
