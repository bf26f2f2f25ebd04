"""What `npm test` would run, as a flat list of shell commands."""

import re
from collections.abc import Iterator, Mapping

Words = tuple[str, ...]
"""As they are written, quotes and all, so that a shell still expands them."""

_TOKEN = re.compile(r"""(?:"(?:\\.|[^"\\])*"|'[^']*'|\$\([^)]*\)|\\.|>&|[^\s"'&|;\\])+|&&|\|\||[;|&]""")
_VARIABLE = re.compile(r"\w+=")
_WRAPPERS = (("cross-env",), ("env",), ("npx", "--no-install"), ("npx",), ("pnpm", "exec"), ("yarn", "exec"))
_PLACEHOLDER = "no test specified"


def commands(scripts: Mapping[str, str]) -> list[Words]:
    """Each has its variables first, and then its program."""
    return [] if _PLACEHOLDER in scripts.get("test", _PLACEHOLDER) else list(_script("test", scripts, (), (), ()))


def split_variables(words: Words) -> tuple[Words, Words]:
    count = next((index for index, word in enumerate(words) if not _VARIABLE.match(word)), len(words))
    return words[:count], words[count:]


def unquoted(word: str) -> str:
    return re.sub(r"""["']""", "", word)


def _script(name: str, scripts: Mapping[str, str], variables: Words, extra: Words, callers: Words) -> Iterator[Words]:
    for each in (f"pre{name}", name, f"post{name}"):
        chain = _chain(scripts.get(each, ""))
        for index, words in enumerate(chain):
            is_last = each == name and index == len(chain) - 1
            yield from _command((*variables, *words, *(extra if is_last else ())), scripts, (*callers, name))


def _chain(script: str) -> list[Words]:
    chain: list[Words] = [()]
    for token in _TOKEN.findall(script):
        if token in ("&&", ";"):
            chain.append(())
        else:
            chain[-1] += (token,)
    return [words for words in chain if words]


def _command(words: Words, scripts: Mapping[str, str], callers: Words) -> Iterator[Words]:
    variables, rest = split_variables(words)
    if wrapper := next((each for each in _WRAPPERS if rest[: len(each)] == each), None):
        yield from _command((*variables, *rest[len(wrapper) :]), scripts, callers)
        return
    names, extra = _called_scripts(rest, scripts)
    if not names:
        yield (*variables, *(rest[1:] if rest[:1] in (("yarn",), ("pnpm",)) else rest))
    for name in (name for name in names if name not in callers):
        yield from _script(name, scripts, variables, extra, callers)


def _called_scripts(words: Words, scripts: Mapping[str, str]) -> tuple[list[str], Words]:
    """The scripts that a command runs, and the arguments that it hands them."""
    match [word for word in words if word not in ("--silent", "-s", "--")]:
        case ["npm" | "yarn" | "pnpm", "run" | "run-script", name, *extra] | ["node", "--run", name, *extra]:
            return [unquoted(name)] if unquoted(name) in scripts else [], tuple(extra)
        case ["yarn" | "pnpm", name, *extra] | ["npm", "test" as name, *extra] if name in scripts:
            return [name], tuple(extra)
        case ["run-s" | "run-p" | "npm-run-all", *patterns]:
            shapes = [re.escape(unquoted(each)).replace(r"\*\*", ".*").replace(r"\*", "[^:]*") for each in patterns]
            return [name for shape in shapes for name in scripts if re.fullmatch(shape, name)], ()
    return [], ()
