"""A model on loopback that knows the right code, and gives it only once a prompt has shown it the wrong code."""

from typing import Any

from benchmarks.manifest import Bug
from selfcorrect.core.tree import Tree
from selfcorrect.languages import detect_language
from tests.support.model_server import ModelServer

WINDOW = 8000


class ScriptedModel(ModelServer):
    """A model server that replies with the correct function, but only to a prompt that shows the buggy one."""

    def __init__(self, original: Tree, bug: Bug) -> None:
        super().__init__(self._answer, window=WINDOW)  # type: ignore[no-untyped-call]
        language = detect_language(original)
        right, wrong = (language.outline(tree.text(bug.file)) for tree in (original, bug.planted_in(original)))
        *classes, function = right.enclosing_definitions(bug.line)
        headings = ["".join(right.lines[each.head : each.doc]) for each in classes]
        closings = ["}\n" for heading in headings if heading.rstrip().endswith("{")]
        code = "".join([*headings, right.text(function), *closings])
        self._wrong = "".join(wrong.lines[function.head : function.end]).strip()
        self._reply = f"{bug.file}\n```{language.fence_tags[0]}\n{code}```\n"
        self.prompts: list[str] = []

    @property
    def flags(self) -> list[str]:
        """The command-line flags that make selfcorrect use this model."""
        return ["--no-search", "--model", "openai/scripted", "--api-base", self.url, "--context-window", str(WINDOW)]

    @property
    def showings(self) -> int:
        """The number of prompts that held the whole buggy function."""
        return sum(self._wrong in prompt for prompt in self.prompts)

    def _answer(self, request: dict[str, Any]) -> str:
        self.prompts.append(prompt := "\n".join(message["content"] for message in request["messages"]))
        return self._reply if self._wrong in prompt else "I cannot see what is wrong."
