"""Asking the user for decisions at the terminal."""

import ast
import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from string import ascii_lowercase

from rich.console import Console
from rich.text import Text

from selfcorrect.core.interaction import Decision
from selfcorrect.core.redaction import sanitize
from selfcorrect.report.progress import ProgressView


def is_interactive_terminal() -> bool:
    """Return whether the user can be asked questions. A background job would be stopped for reading input."""
    if not (sys.stdin and sys.stdin.isatty() and sys.stderr.isatty()):
        return False
    try:
        return not hasattr(os, "tcgetpgrp") or os.tcgetpgrp(sys.stdin.fileno()) == os.getpgrp()
    except OSError:  # it is not this process's controlling terminal, so no job control applies
        return True


class TerminalDecider:
    """A `Decider` that asks the user at the terminal."""

    def __init__(self, console: Console, view: ProgressView) -> None:
        self._console, self._view = console, view

    def confirm(self) -> Decision:
        """Ask whether to run a proposed change."""
        while True:
            answer = self._ask("Run this change in the sandbox? [a]ccept, [r]eject, [h]int, [s]top: ")
            match answer and answer.lower():
                case "a" | "accept" | "y" | "yes":
                    return Decision("accept")
                case "r" | "reject" | "n" | "no":
                    return Decision("reject")
                case "s" | "stop" | "q" | "quit" | None:
                    return Decision("stop")
                case "h" | "hint":
                    if hint := self._ask("What should the model do instead? "):
                        return Decision("reject", hint)

    def allow_package(self, name: str, file: str) -> Decision:
        """Ask whether a change may add the package `name` to `file`."""
        warning = (
            f"The change adds {name} to {file!a}. It is not well known, and your request does not name it. "
            "Models invent package names, and anyone can publish under such a name."
        )
        self._console.print(Text(warning, "yellow"))
        return self._ask_permission(f"Allow {name}?")

    def allow_behavior_change(self, changes: Sequence[str]) -> Decision:
        """Show the old and the new expected values, and ask whether the tests may be updated."""
        self._console.print(Text("The change passes only if your tests expect the new behaviour:", "yellow"))
        for change in changes:
            self._console.print(Text(f"  {sanitize(change)}"))
        return self._ask_permission("Update the tests?")

    def choose_behavior(self, call: str, options: Sequence[str]) -> str | None:
        """Show how the passing drafts differ on `call`, and ask which is right."""
        self._console.print(Text(sanitize(f"These drafts pass the checks, but differ on {call}:"), "yellow"))
        lettered = dict(zip(ascii_lowercase, options, strict=False))
        for letter, option in lettered.items():
            self._console.print(Text(f"  {letter}) {sanitize(option)}"))
        while answer := self._ask("Which is meant? Type its letter or the right value, or press Enter to skip: "):
            if chosen := lettered.get(answer.lower().rstrip(")")):
                return chosen
            with suppress(ValueError, SyntaxError, TypeError):
                return f"returns {ast.literal_eval(answer)!r}"
            self._console.print(Text("Write the value as in Python, with text in quotes.", "yellow"))
        return None

    def hint(self, reason: str) -> str | None:
        """Show why the run is stuck, and ask for a hint for the model."""
        self._console.print(Text(sanitize(reason), "yellow"))
        return self._ask("Give the model a hint, or press Enter to give up: ")

    def _ask_permission(self, question: str) -> Decision:
        while True:
            answer = self._ask(f"{question} [y]es, [N]o, [s]top: ")
            match answer and answer.lower():
                case "y" | "yes":
                    return Decision("accept")
                case "" | "n" | "no":
                    return Decision("reject")
                case "s" | "stop" | "q" | "quit" | None:
                    return Decision("stop")

    def _ask(self, question: str) -> str | None:
        """Print a question and return the answer, or None at the end of input."""
        with self._view.paused():
            self._console.print(Text(question, "bold cyan"), end="", soft_wrap=True)
            line = sys.stdin.buffer.readline().decode(sys.stdin.encoding, "replace")
            if not line:
                self._console.line()
                return None
            return line.strip()
