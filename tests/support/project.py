"""A folder to run the product on, from outside."""

import json
import os
import subprocess
import sys
import textwrap
from dataclasses import dataclass

import selfcorrect
from tests.support.model_server import REVIEW_PHRASE, ModelServer


def dedent(text):
    return textwrap.dedent(text).lstrip("\n")


def block(code, path=None, language="python"):
    """A model's reply with one file in it."""
    return f"{path + chr(10) if path else ''}```{language}\n{dedent(code).rstrip()}\n```\n"


def prompt_of(request):
    return next(each["content"] for each in reversed(request["messages"]) if each["role"] != "assistant")


def purpose_of(request):
    phrases = {
        "review": REVIEW_PHRASE,
        "update_tests": "whether these tests are out of date",
        "plan": "How would you name",
        "tests": "Do not write that code yet",
        "analyze": "say what the root cause is",
        "referee": "what is the value of this expression",
        "repair": "The tests cannot be changed",
        "redraft": "An earlier version",
    }
    return next((purpose for purpose, phrase in phrases.items() if phrase in prompt_of(request)), "draft")


class Script:
    """Replies by purpose. `code` serves drafts, repairs and redrafts in turn. The last of each list repeats."""

    def __init__(self, code=(), **others):
        given = {"code": code, "analyze": "The code is wrong.", "referee": "Answer: unknown", **others}
        self.reviews = "review" in others
        self._replies = {
            key: list(value) if isinstance(value, list | tuple) else [value] for key, value in given.items()
        }

    def __call__(self, request):
        replies = self._replies.get(purpose_of(request)) or (
            self._replies["code"] if purpose_of(request) in ("draft", "repair", "redraft") else ["I cannot."]
        )
        return replies.pop(0) if len(replies) > 1 else replies[0]


@dataclass
class Finished:
    code: int
    stdout: str
    stderr: str

    @property
    def json(self):
        return json.loads(self.stdout)


class Project:
    def __init__(self, root, sandbox):
        self.root, self.sandbox = root, sandbox
        self.requests, self.events = [], []
        root.mkdir()

    def write(self, files):
        for name, content in files.items():
            path = self.root / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content if isinstance(content, bytes) else dedent(content).encode())
        return self

    def read(self, name):
        return (self.root / name).read_bytes().decode()

    def files(self):
        paths = (path for path in self.root.rglob("*") if path.is_file())
        found = {path.relative_to(self.root).as_posix(): path for path in paths}
        return {
            name: path.read_bytes() for name, path in found.items() if not name.startswith((".selfcorrect/", ".git/"))
        }

    def git(self, *arguments):
        identity = ["-c", "user.name=Test", "-c", "user.email=test@example.invalid", "-c", "init.defaultBranch=main"]
        done = subprocess.run(["git", *identity, *arguments], cwd=self.root, check=True, capture_output=True, text=True)
        return done.stdout.strip()

    @property
    def purposes(self):
        return [purpose_of(request) for request in self.requests]

    def prompts(self, purpose=None):
        return [prompt_of(request) for request in self.requests if purpose in (None, purpose_of(request))]

    def validate(self, **settings):
        return selfcorrect.validate(self.root, **self._settings(settings))

    def fix(self, script, goal=None, **settings):
        return self._with_model(script, settings, lambda **given: selfcorrect.fix(self.root, goal, **given))

    def develop(self, prompt, script, **settings):
        self.write({"prompt.md": prompt})
        return self._with_model(script, settings, lambda **given: selfcorrect.develop(self.root / "prompt.md", **given))

    def resume(self, script, **settings):
        return self._with_model(script, settings, lambda **given: selfcorrect.resume(dir=self.root, **given))

    def cli(self, *arguments, env=None, prefix=()):
        environment = {**os.environ, "SELFCORRECT_SANDBOX": self.sandbox, **(env or {})}
        command = [*prefix, sys.executable, "-m", "selfcorrect", *map(str, arguments)]
        done = subprocess.run(command, cwd=self.root, env=environment, capture_output=True, stdin=subprocess.DEVNULL)
        return Finished(done.returncode, done.stdout.decode(errors="replace"), done.stderr.decode(errors="replace"))

    def _settings(self, given):
        return {"sandbox": self.sandbox, "on_event": self.events.append, **given}

    def _with_model(self, script, settings, command):
        with ModelServer(script, **settings.pop("serving", {})) as server:
            self.requests = server.requests
            return command(**self._settings({"model": "openai/scripted", "api_base": server.url, **settings}))
