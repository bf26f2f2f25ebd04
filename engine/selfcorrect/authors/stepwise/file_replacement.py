"""Checks that a block is a file's complete content, for files that a reply replaces whole."""

import re
from difflib import SequenceMatcher, get_close_matches
from pathlib import PurePosixPath

from selfcorrect.authors.stepwise.reply_parser import ReplyBlock, is_document

_SHELLS = frozenset({"sh", "bash", "zsh", "fish", "shell", "powershell", "pwsh", "ps1", "bat", "cmd"})
_OUTPUTS = frozenset({"console", "output", "stdout", "stderr", "terminal", "shell-session", "shellsession", "pycon"})
_DOCUMENTS = frozenset({"", "markdown", "md", "mdx", "gfm", "rst", "restructuredtext", "adoc", "asciidoc", "html"})
_PLAIN = frozenset({"text", "txt", "plain", "plaintext"})
_SCRIPT_SUFFIXES = ("", ".sh", ".bash", ".zsh", ".fish", ".ps1", ".bat", ".cmd", ".mk", ".env", ".example")
_COMMAND = re.compile(
    r"\$ \S|(?:sudo )?(?:(?:pip3?|uv|npm|pnpm|yarn|poetry|cargo|go|apt(?:-get)?) (?:install|add|run|test|get|pip)\b|"
    r"(?:python3?|node|bash|sh) (?:-m |\S+\.\w+)|git (?:add|apply|commit|diff|rm|mv|clone)\b|sed -i|"
    r"(?:cat|echo|printf) .*(?:>|<<)|(?:cat|touch|rm|mv|cp|chmod \S+) \S+\.\w+)"
)
_NOT_CONTENT = re.compile(r"\((?:\w+ )*?(?:output|usage|before|old|original|current)\)", re.I)
_PARTIAL = re.compile(r"\((?:\w+ )*?(?:part|partial|excerpt|snippet|append|add|addition|section)\b[\w ]*\)", re.I)
_PLACEHOLDER = re.compile(
    r"\b(?:rest|remainder) of (?:the |your |this )?(?:\S+ )?(?:file|readme|doc\w*|content|config\w*|code|text|page)\b|"
    r"\b(?:rest|existing|remaining|previous|other|original|everything|all else|sections?|content)\b.{0,50}"
    r"\b(?:unchanged|omitted|the same|as (?:is|before|it was)|(?:goes|go|stays?|remains?) here)\b|"
    r"^(?:keep )?(?:the )?(?:existing|remaining|previous|other|original) (?:\w+ )?"
    r"(?:contents?|text|code|sections|settings|config\w*|entries|lines|keys|dependencies|styles|rules|readme)$|"
    r"^(?:unchanged|no changes?|same as (?:before|above)|omitted|truncated|snip)$|\bfor brevity\b|characters cut",
    re.I,
)
_SET_APART = re.compile(r"[#;%>*_/\s-]*(?:\(.*\)|\[.*\]|<!--.*-->|(?:\.\.\.|…).*)[*_/\s]*|/\*.*\*/")
_DOTS = re.compile(r"\W*(?:\.\.\.|…)\W*")
_DEFINITION = re.compile(
    r"^(?:(?:pub(?:\(\w+\))?|export|async|static|public|private|final|abstract|default) )*"
    r"(?:func(?: \(.*?\))?|fn|fun|def|function|sub|class|struct|enum|trait|interface|type|module) (\w+)|"
    r"^(?: {0,4}|\t)(?:(?:pub |async )*fn|def|(?:public|private|protected)[\w<>\[\], ]*) (\w+) ?\(|"
    r"^(?:\w[\w *:<>]*[ *])?(\w+) ?\([^;\n]*\)\s*\{",
    re.M,
)
_ASKS_TO_REMOVE = re.compile(r"\b(?:rewrite|replace|reword|translate|shorten|remove|delete|drop|condense)", re.I)


def is_example_block(path: str, block: ReplyBlock, *, is_source: bool) -> bool:
    """Whether a block under a file's name holds commands, sample output or a usage example, and not the file."""
    name, first = PurePosixPath(path), block.code.lstrip().partition("\n")[0]
    if block.language in _OUTPUTS or _NOT_CONTENT.search(block.preceding_line):
        return True
    if name.suffix in _SCRIPT_SUFFIXES and not is_document(path):
        runs_itself = re.match(
            rf"(?:\./|(?:ba|z)?sh |source |chmod \S+ |cat .*)(?:\S*/)?{re.escape(name.name)}\b", first
        )
        return first.startswith("$ ") or bool(runs_itself)
    if is_document(path) and name.suffix != ".txt" and block.language not in _DOCUMENTS | _PLAIN:
        return not re.match(r"# .*\n\n", block.code)  # with a title, only the fence's language is off
    if is_source and block.language in _PLAIN and not re.search(r"[(={]|import", block.code):
        return True
    return bool(_COMMAND.match(first)) or (is_source and (block.language in _SHELLS or first.startswith(">>> ")))


def find_placeholder(before: str, block: ReplyBlock) -> str | None:
    """Returns the line that stands in for old content, such as "(rest of the file unchanged)"."""
    old, new = ([line.strip() for line in text.split("\n") if line.strip()] for text in (before, block.code))
    if not old:  # a new template may well say "content goes here"
        new = [line for line in new if re.search("unchanged|omitted|brevity", line)]
    changes = SequenceMatcher(None, old, new).get_opcodes()
    known = set(old)
    for change, _, _, start, end in changes:
        for line in (line for line in new[start:end] if line not in known and len(line) <= 120):
            words = re.sub(r"^[\W_]+|[\W_]+$", "", line)
            if not (_PLACEHOLDER.search(words) or _DOTS.fullmatch(line)):
                continue
            # Where it takes no old line's place, only brackets or dots tell it from an ordinary sentence.
            if (change == "replace" and not get_close_matches(line, old, 1, 0.7)) or (
                words and _SET_APART.fullmatch(line)
            ):
                return line
    return block.preceding_line if known - set(new) and _PARTIAL.search(block.preceding_line) else None


def find_lost_content(path: str, before: str, after: str, goal: str) -> list[str]:
    """Returns what a replacement drops unasked: a document's lines, a program's definitions, or most of other files."""
    stem = PurePosixPath(path).stem.lower()
    if any(stem in each.lower() and _ASKS_TO_REMOVE.search(each) for each in re.split(r"[.!?;]\s|\n", goal)):
        return []
    if not is_document(path) and (defined := ["".join(groups) for groups in _DEFINITION.findall(before)]):
        known = set(re.findall(r"\w+", f"{after} {goal}"))
        return [name for name in dict.fromkeys(defined) if name not in known]
    old, new = ([line.strip() for line in text.split("\n") if re.search(r"\w", line)] for text in (before, after))
    added, words = list(set(new) - set(old)), set(_words(after))

    def survives(line: str) -> bool:
        """It may have been reworded, or wrapped anew."""
        own = _words(line)
        return 3 * sum(word in words for word in own) >= 2 * len(own) or bool(get_close_matches(line, added, 1, 0.7))

    lost = [line for line in old if not survives(line)]
    is_prose = is_document(path) and not path.lower().endswith(".txt")
    is_mostly_gone = len(lost) > 1 and 2 * len(lost) >= len(old) and (len(old) > 3 or len(new) < len(old))
    return lost if is_prose or is_mostly_gone else []


def _words(text: str) -> list[str]:
    return re.findall(r"\w+", text.lower())
