"""Parsing of a prompt's shell examples: `$ command` lines with the output under them."""

import re
import textwrap
from collections import deque
from dataclasses import dataclass, replace

from selfcorrect.parsers.code_blocks import PromptBlock, parse_code_blocks

_COMMAND = re.compile(r"\$ +(?=[A-Za-z_./(\"'])")
_HEREDOC = re.compile(r"""(?<!<)<<(?!<)-? ?['"]?([A-Za-z_]\w*)['"]?""")
_QUOTED = re.compile(r"""\\.|'[^']*'|"(?:[^"\\]|\\.)*"|(?:^| )#.*|(['"])""")
_EXIT = r"(?:exit(?:s|ed)?(?: with)?(?: code| status)?|status):? (\d{1,3})"
_EXIT_COMMENT = re.compile(rf" # ?{_EXIT}$", re.I)
_EXIT_LINE = re.compile(rf"(?:[(\[]|# ?){_EXIT}[)\]]?", re.I)
_ECHOES_EXIT = re.compile(r'echo "?\$\?"?')
_MAX_CONTINUATIONS = 50


@dataclass(frozen=True)
class ShellExample:
    """One command from a prompt, with the output and exit code that the prompt shows."""

    command: str
    output: str
    line: int
    exit_code: int | None = None


def parse_shell_examples(prompt: str) -> list[list[ShellExample]]:
    """Return the shell examples of a prompt, as one list for each code block that has any."""
    return [examples for block in parse_code_blocks(prompt, _COMMAND) if (examples := _commands(block))]


def _commands(block: PromptBlock) -> list[ShellExample]:
    lines = deque(textwrap.dedent("\n".join(block.lines)).split("\n"))
    end, commands = block.line + len(lines), list[ShellExample]()
    while lines:
        number = end - len(lines)
        line = lines.popleft()
        if not (start := _COMMAND.match(line)):
            continue
        command = _join_continuations(line[start.end() :].rstrip(), lines)
        example = _build_example(command, _take_output(lines), number)
        if commands and _ECHOES_EXIT.fullmatch(example.command) and re.fullmatch(r"\d{1,3}", example.output):
            commands[-1] = replace(commands[-1], exit_code=int(example.output))
        else:
            commands.append(example)
    return commands


def _join_continuations(command: str, lines: deque[str]) -> str:
    """Remove a command's continuation lines and here-document from `lines`, and return the whole command."""
    for _ in range(_MAX_CONTINUATIONS):
        is_open = command.endswith(("\\", "|", "&&")) or any(_QUOTED.findall(command))
        if not is_open or not lines or _COMMAND.match(lines[0]):
            break
        command += "\n" + lines.popleft().removeprefix("> ").rstrip()
    parts = [command]
    if heredoc := _HEREDOC.search(_QUOTED.sub(lambda quoted: re.sub(r"[^\w]", "", quoted[0]), command)):
        is_marked = bool(lines) and lines[0].startswith(">")
        while lines and parts[-1] != heredoc[1]:
            parts.append(re.sub(r"^> ?", "", lines.popleft()) if is_marked else lines.popleft())
    return "\n".join(parts)


def _take_output(lines: deque[str]) -> list[str]:
    output = []
    while lines and not _COMMAND.match(lines[0]) and lines[0].rstrip() != "$":
        output.append(lines.popleft().rstrip())
    # A comment after a blank line introduces the next command.
    if lines and output[-2:-1] == [""] and output[-1].startswith("# ") and not _EXIT_LINE.fullmatch(output[-1]):
        output.pop()
    while output and not output[-1]:
        output.pop()
    return output


def _build_example(command: str, output: list[str], line: int) -> ShellExample:
    """Build an example, taking its exit code from the last line of output or from a comment on the command."""
    if output and (stated := _EXIT_LINE.fullmatch(output[-1].strip())):
        return ShellExample(command, "\n".join(output[:-1]).rstrip(), line, int(stated[1]))
    if stated := _EXIT_COMMENT.search(command):
        return ShellExample(command[: stated.start()].rstrip(), "\n".join(output), line, int(stated[1]))
    return ShellExample(command, "\n".join(output), line)
