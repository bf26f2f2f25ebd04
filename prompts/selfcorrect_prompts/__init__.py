"""Everything that is said to a model, as Jinja templates."""

import re
import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from importlib.resources import files

from jinja2 import Environment, FunctionLoader, StrictUndefined, TemplateSyntaxError, meta

_FRAGMENTS = ("goal.j2", "guess.j2", "jules_proceed.j2", "jules_revise.j2", "parts.j2", "refusals.j2")
_COMMON_VARIABLES = {"goal", "language"}

_overridden: ContextVar[tuple[Environment, Mapping[str, str]] | None] = ContextVar("templates", default=None)


class InvalidTemplate(Exception):
    """A replacement for a built-in template does not work."""

    def __init__(self, name: str, line: int | None, reason: str) -> None:
        super().__init__(reason.rstrip("."))
        self.name, self.line = name, line


def render(template: str, /, **facts: object) -> str:
    environment, own = _overridden.get() or (_default_environment(), {})
    try:
        return environment.get_template(f"{template}.j2").render(facts).strip()
    except Exception as error:  # a template can raise whatever Python can
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename in own]
        if frames:
            raise InvalidTemplate(frames[-1].filename, frames[-1].lineno, str(error)) from error
        if "parts.j2" in own:  # a built-in template called a macro that it lacks
            raise InvalidTemplate("parts.j2", None, str(error)) from error
        raise


@cache
def builtin_templates() -> Mapping[str, str]:
    """The text of each, by file name."""
    paths = (path for path in (files(__name__) / "templates").iterdir() if path.name.endswith(".j2"))
    return dict(sorted((path.name, path.read_text(encoding="utf-8")) for path in paths))


@contextmanager
def override_templates(sources: Mapping[str, str]) -> Iterator[None]:
    """Replace built-in templates by file name, for this thread or task alone."""
    environment = _environment(sources) if sources else _default_environment()
    for name, source in sources.items():
        _check(environment, name, source)
    token = _overridden.set((environment, sources))
    try:
        yield
    finally:
        _overridden.reset(token)


def _check(environment: Environment, name: str, source: str) -> None:
    """Now, and not when the template is first needed, minutes into a run."""
    try:
        parsed = environment.parse(source)
        used = meta.find_undeclared_variables(parsed)
    except TemplateSyntaxError as error:
        raise InvalidTemplate(name, error.lineno, error.message or "bad syntax") from None
    known = meta.find_undeclared_variables(environment.parse(builtin_templates()[name]))
    known |= set() if name in _FRAGMENTS else _COMMON_VARIABLES
    if unknown := min(used - known, default=None):
        offer = f"it has {', '.join(sorted(known))}" if known else "its macros have only their arguments"
        raise InvalidTemplate(name, None, f"there is no variable `{unknown}`; {offer}")
    if absent := set(filter(None, meta.find_referenced_templates(parsed))) - builtin_templates().keys():
        raise InvalidTemplate(name, None, f"there is no template {min(absent)}")


def _fenced(code: str, language: str = "") -> str:
    """The fence is longer than any inside it."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall(r"`{3,}", code))])
    return f"{fence}{language}\n{code.rstrip()}\n{fence}"


@cache
def _default_environment() -> Environment:
    return _environment({})


def _environment(own: Mapping[str, str]) -> Environment:
    sources = {**builtin_templates(), **own}
    # With its name as its file name, a template shows in tracebacks.
    loader = FunctionLoader(lambda name: (sources[name], name, None) if name in sources else None)
    environment = Environment(loader=loader, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    environment.filters["fenced"] = _fenced
    return environment
