"""Flags for the `[jules]` table that `validate --repo` and `jules run` share.

Flags that stand for settings. They are passed on as typed, and checked where every other source of settings is.
"""

import functools
import inspect
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any

import typer


def flag(metavar: str, help: str, *choices: str) -> Any:
    """`choices` are for the shell's completion alone."""
    offer = (lambda: choices) if choices else None
    return Annotated[str | None, typer.Option(metavar=metavar, help=help, show_default=False, autocompletion=offer)]


def repeatable(metavar: str, help: str) -> Any:
    return Annotated[list[str] | None, typer.Option(metavar=metavar, help=help, show_default=False)]


def switch(help: str) -> Any:
    return Annotated[bool | None, typer.Option(help=help, show_default=False)]


MODEL_FLAGS = {
    "model": flag("NAME", "A litellm name, a .gguf file or hf:ORG/NAME. Default: a local server's, else built in."),
    "api_base": flag("URL", "The address of the model's server."),
    "analyzer_model": flag("NAME", "Another model for analysing failures."),
    "escalate_model": flag("NAME", "A stronger model that takes over when the first is stuck."),
    "context_window": flag("TOKENS", "The size of the model's window."),
    "reply_tokens": flag("TOKENS", "The longest reply."),
    "model_timeout": flag("TIME", "How long the model may stay silent. Default: 10m."),
    "seed": flag("N", "Makes sampling repeatable."),
}
LOOP_FLAGS = {
    "autonomy": flag(
        "LEVEL",
        "auto; confirm: ask before each change runs; report: change nothing, suggest a patch.",
        "auto",
        "confirm",
        "report",
    ),
    "branch": flag("NAME", "Deliver the result as commits on a new git branch, not in the working tree."),
    "analyze": flag(
        "auto|always|never", "auto: on each new failure, except syntax and import errors.", "auto", "always", "never"
    ),
    "search": switch("Try small edits before asking the model. Default: when the checks are your own."),
    "holdout": flag("GLOBS", "Tests that the model never sees, and that run at the end."),
    "keep_best": switch("Write the best attempt over existing files even if it does not pass."),
}
BUDGET_FLAGS = {
    "max_attempts": flag("N", "Drafts and repairs, the first included. Default: 5."),
    "max_time": flag("TIME", "Such as 90 (seconds), 10m or 1h."),
    "search_time": flag("TIME", "The time for each search of small edits. Default: 20 seconds."),
    "token_budget": flag("N", "Tokens of all prompts and replies together."),
    "max_cost": flag("DOLLARS", "For a model whose price litellm knows."),
}
CHECK_FLAGS = {
    "require_evidence": flag(
        "LEVEL",
        "The least that counts: user-tests, prompt-examples, model-tests or ran-only.",
        "user-tests",
        "prompt-examples",
        "model-tests",
        "ran-only",
    ),
    "test_command": flag("COMMAND", "How to run the tests. {junit} stands for the path of their report."),
    "junit_path": flag("GLOB", "Where the test command leaves its JUnit report."),
    "lint": flag("COMMAND", "A linter that must pass."),
    "typecheck": flag("COMMAND", "A type checker that must pass."),
    "exclude": flag("GLOBS", "Parts of the project whose tests need not run."),
    "stdin": flag("TEXT", "What a script reads in a clean run."),
    "timeout": flag("TIME", "The time for each check. Default: 60 seconds."),
}
PROMPT_FLAGS = {"prompt": flag("FILE", "A prompt in the project whose examples are checked too.")}
SANDBOX_FLAGS = {
    "sandbox": flag(
        "KIND",
        "auto, docker, local or unconfined. auto: Docker if it answers, else local.",
        "auto",
        "docker",
        "local",
        "unconfined",
    ),
    "image": flag("NAME", "A Docker image with what the project needs."),
    "packages": flag("NAMES", "More packages to install, such as a linter."),
    "new_packages": flag(
        "known|allow|deny|NAMES",
        "Packages that a model or a branch may add. Default: known, which means well known or named in the request.",
        "known",
        "allow",
        "deny",
    ),
    "include": repeatable("GLOBS", "Ignored or private files that the checks need. Only the sandbox gets them."),
    "env": repeatable("NAME[=VALUE]", "A variable for the checks. With no value, yours is passed on. Repeatable."),
    "memory": flag("SIZE", "Default: 512m."),
    "cpus": flag("N", "Default: 2."),
    "disk": flag("SIZE", "Default: 512m."),
    "processes": flag("N", "Default: 256."),
    "network": switch("Let the code under test reach the network."),
    "offline": switch("Download nothing, and use no model off this machine."),
}

EventsOption = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Write each event as a line of JSON.", readable=False)
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print the result as one JSON object on stdout.")]


def with_settings(**panels: Mapping[str, Any]) -> Callable[[Callable[..., int]], Callable[..., int]]:
    """Spell out a command's `**settings` as flags, each group under its own heading."""

    def decorate(command: Callable[..., int]) -> Callable[..., int]:
        own = [each for each in inspect.signature(command).parameters.values() if each.kind != each.VAR_KEYWORD]
        added = []
        for panel, flags in panels.items():
            for name, annotation in flags.items():
                annotation.__metadata__[0].rich_help_panel = panel
                added.append(
                    inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)
                )
        wrapper = functools.wraps(command)(lambda **arguments: command(**arguments))
        vars(wrapper)["__signature__"] = inspect.Signature([*own, *added])
        wrapper.__annotations__ = {each.name: each.annotation for each in (*own, *added)}
        return wrapper

    return decorate


GITHUB_FLAGS = {
    "merge_method": flag("METHOD", "squash, merge or rebase. Default: the first allowed.", "squash", "merge", "rebase"),
    "merge_wait": flag("TIME", "How long to wait for GitHub's own checks and reviews."),
    "github_url": flag("URL", "The address of GitHub's API."),
    "git_url": flag("URL", "The repository's clone URL."),
}
