"""Everything that is said to a model, as Jinja templates."""

import re
from functools import cache

from jinja2 import Environment, PackageLoader, StrictUndefined


def render(template: str, /, **facts: object) -> str:
    return _environment().get_template(f"{template}.j2").render(facts).strip()


def _fenced(code: str, language: str = "") -> str:
    """The fence is longer than any inside it."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall(r"`{3,}", code))])
    return f"{fence}{language}\n{code.rstrip()}\n{fence}"


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader(__name__), undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters["fenced"] = _fenced
    return environment
