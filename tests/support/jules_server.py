"""A stand-in for Jules on loopback.

An agent's script is a generator function that takes its `Work`, and yields the seconds or the condition to wait for.
"""

from datetime import UTC, datetime

from tests.support.github_server import REPO
from tests.support.stand_in import Fault, StandIn, route

KEY = "stand-in-jules-credential"
V = "/v1alpha"
_FIELDS = {"prompt", "title", "sourceContext", "automationMode", "requirePlanApproval"}


def error(code, status, message, **more):
    return code, {"error": {"code": code, "message": message, "status": status, **more}}


EXHAUSTED = Fault(*error(429, "RESOURCE_EXHAUSTED", "Resource has been exhausted (e.g. check quota)."))
TOO_MANY = Fault(*error(400, "FAILED_PRECONDITION", "Precondition check failed."))


def _time(seconds):
    return datetime.fromtimestamp(seconds, UTC).isoformat().replace("+00:00", "Z")


class Work:
    """One Jules session, driven by a script."""

    def __init__(self, server, request, script):
        self.github, self.clock = server.world.github, server.world.clock
        self.id, self.created = str(17_000_000_000_000_000_000 + len(server.sessions)), self.clock.now()
        self.request, self.title = request, request.get("title", "An invented title")
        self.branch = request["sourceContext"]["githubRepoContext"]["startingBranch"]
        self.start = self.github.origin.tip(self.branch)
        self.state, self.pull, self.outputs, self.activities, self.messages = "QUEUED", None, [], [], []
        self.approved = self.archived = self.deleted = False
        self.hidden_until = self.unlisted_until = 0
        self._script, self._until = script(self), 0

    def advance(self):
        while self._script and (self._until() if callable(self._until) else self._until <= self.clock.now()):
            if (wait := next(self._script, None)) is None:
                self._script = None
            else:
                self._until = wait if callable(wait) else self.clock.now() + wait

    def act(self, kind, content, originator="agent"):
        id = f"a{len(self.activities)}"
        about = {"name": f"sessions/{self.id}/activities/{id}", "id": id, "createTime": _time(self.clock.now())}
        self.activities.append({**about, "originator": originator, kind: content})

    def open_pull(self, files, *, announce=True, **facts):
        self.pull = self.github.open_pull(
            files, f"jules/work-{len(self.outputs)}-{self.id}", self.start, base=self.branch, **facts
        )
        patch = {"baseCommitId": self.start, "unidiffPatch": "diff --git a/a b/a\n"}
        self.outputs.append({"changeSet": {"source": self.request["sourceContext"]["source"], "gitPatch": patch}})
        if announce:
            url = f"https://github.com/{REPO}/pull/{self.pull.number}"
            self.outputs.append({"pullRequest": {"url": url, "title": "Work", "description": "Done."}})

    def complete(self):
        self.state = "COMPLETED"
        self.act("sessionCompleted", {})

    def message(self):
        """Return a condition that becomes true when another message arrives."""
        count = len(self.messages)
        return lambda: len(self.messages) > count

    def as_json(self):
        echoed = {"prompt": self.request["prompt"], "sourceContext": self.request["sourceContext"]}
        values = {"state": self.state, "outputs": self.outputs, "archived": self.archived, "title": self.title}
        times = {"createTime": _time(self.created), "updateTime": _time(self.clock.now())}
        identity = {"name": f"sessions/{self.id}", "id": self.id, "url": f"https://jules.example.invalid/{self.id}"}
        return {**identity, **echoed, **times, **{key: value for key, value in values.items() if value}}


class JulesServer(StandIn):
    def __init__(self, world):
        super().__init__(world)
        self.key, self.source, self.page_size = KEY, f"sources/github/{REPO}", 100
        self.sessions, self.scripts = [], []
        """The last script is reused for all further sessions."""

    @property
    def url(self):
        return self.root + V

    def start(self, request, script=None):
        script = script or (self.scripts.pop(0) if len(self.scripts) > 1 else self.scripts[0])
        self.sessions.append(work := Work(self, request, script))
        work.advance()
        return work

    def headers(self):
        return {"Content-Type": "application/json"}

    def not_found(self):
        return error(404, "NOT_FOUND", "Requested entity was not found.")

    def refusal(self, request):
        is_known = request.headers["X-Goog-Api-Key"] == self.key
        return None if is_known else error(401, "UNAUTHENTICATED", "API keys are not supported by this API.")

    @route(f"GET {V}/sources")
    def _sources(self, request):
        other = {"name": "sources/github-acme-other", "githubRepo": {"owner": "acme", "repo": "other"}}
        return self._page(request, "sources", [other, *filter(None, [self._source(request, self.source)])])

    @route(f"GET {V}/(sources/.+)")
    def _source(self, request, name):
        repo = {"owner": "Acme", "repo": "Widget", "defaultBranch": {"displayName": "main"}}
        return {"name": name, "id": name[8:], "githubRepo": repo} if name and name == self.source else None

    @route(f"POST {V}/sessions")
    def _create(self, request):
        body = request.body
        context = body.get("sourceContext", {})
        is_whole = body.get("prompt") and context.get("githubRepoContext", {}).get("startingBranch")
        if not is_whole or body.keys() - _FIELDS or body.get("automationMode") in ("MANUAL", "NONE"):
            return error(400, "INVALID_ARGUMENT", "Request contains an invalid argument.")
        return self.start(body).as_json() if context["source"] == self.source else None

    @route(f"GET {V}/sessions")
    def _list(self, request):
        shown = (work for work in reversed(self.sessions) if not work.archived and work.unlisted_until <= request.time)
        return self._page(request, "sessions", [work.as_json() for work in shown])

    @route(rf"GET {V}/sessions/(\d+)")
    def _session(self, request, id):
        return (work := self._find(request, id)) and work.as_json()

    @route(rf"GET {V}/sessions/(\d+)/activities")
    def _activities(self, request, id):
        return (work := self._find(request, id)) and self._page(request, "activities", work.activities)

    @route(rf"POST {V}/sessions/(\d+):(approvePlan|sendMessage|archive)")
    def _tell(self, request, id, verb):
        if not (work := self._find(request, id)):
            return None
        if verb == "approvePlan":
            work.approved = True
            work.act("planApproved", {"planId": "p"}, "user")
        elif verb == "archive":
            work.archived = True
        elif request.body.keys() != {"prompt"}:
            return error(400, "INVALID_ARGUMENT", "Unknown name.")
        else:
            work.messages.append(request.body["prompt"])
            work.act("userMessaged", {"userMessage": request.body["prompt"]}, "user")
        work.advance()
        return (200, b"") if verb == "approvePlan" else {}

    def _find(self, request, id):
        work = next((work for work in reversed(self.sessions) if work.id == id), None)
        return work if work and not work.deleted and work.hidden_until <= request.time else None

    def _page(self, request, key, items):
        start = int(request.query.get("pageToken", 0))
        end = start + min(int(request.query.get("pageSize", 30)), self.page_size)
        page = {key: items[start:end], "nextPageToken": str(end) if end < len(items) else None}
        return {key: value for key, value in page.items() if value}
