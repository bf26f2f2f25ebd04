"""`$ command` lines in a prompt, with the output under them."""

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
    """One command, as the prompt shows it."""

    command: str
    output: str
    line: int
    exit_code: int | None = None


def parse_shell_examples(prompt: str) -> list[list[ShellExample]]:
    """The commands of each block that has any."""
    return [shown for block in parse_code_blocks(prompt, _COMMAND) if (shown := _commands(block))]


def _commands(block: PromptBlock) -> list[ShellExample]:
    lines = deque(textwrap.dedent("\n".join(block.lines)).split("\n"))
    end, commands = block.line + len(lines), list[ShellExample]()
    while lines:
        number = end - len(lines)
        if not (start := _COMMAND.match(line := lines.popleft())):
            continue
        shown = _with_exit(_join_continuations(line[start.end() :].rstrip(), lines), _output(lines), number)
        if commands and _ECHOES_EXIT.fullmatch(shown.command) and re.fullmatch(r"\d{1,3}", shown.output):
            commands[-1] = replace(commands[-1], exit_code=int(shown.output))
        else:
            commands.append(shown)
    return commands


def _join_continuations(command: str, lines: deque[str]) -> str:
    """With the lines that continue it, which a terminal shows behind `> `."""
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


def _output(lines: deque[str]) -> list[str]:
    output = []
    while lines and not _COMMAND.match(lines[0]) and lines[0].rstrip() != "$":
        output.append(lines.popleft().rstrip())
    # A comment after a blank line introduces the next command.
    if lines and output[-2:-1] == [""] and output[-1].startswith("# ") and not _EXIT_LINE.fullmatch(output[-1]):
        output.pop()
    while output and not output[-1]:
        output.pop()
    return output


def _with_exit(command: str, output: list[str], line: int) -> ShellExample:
    if output and (stated := _EXIT_LINE.fullmatch(output[-1].strip())):
        return ShellExample(command, "\n".join(output[:-1]).rstrip(), line, int(stated[1]))
    if stated := _EXIT_COMMENT.search(command):
        return ShellExample(command[: stated.start()].rstrip(), "\n".join(output), line, int(stated[1]))
    return ShellExample(command, "\n".join(output), line)
