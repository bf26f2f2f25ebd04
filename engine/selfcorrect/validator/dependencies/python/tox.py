"""The test dependencies in `tox.ini`, for projects that list them nowhere else."""

import configparser
import re
from contextlib import suppress

from selfcorrect.core.tree import Tree

from ..request import DependencyError
from .declared import Declared, parse_need

FILE = "tox.ini"


def read(tree: Tree, declared: Declared) -> None:
    """Only plain requirements count: a line with a factor, a substitution or an address is tox's own business."""
    if any(need.name == "pytest" for need in declared.everything()):
        return
    parser = configparser.ConfigParser(interpolation=None, strict=False)
    with suppress(configparser.Error):
        parser.read_string(tree.text(FILE))
    for line in parser.get("testenv", "deps", fallback="").splitlines():
        with suppress(DependencyError):
            need = parse_need(re.sub(r"\s#.*", "", line), FILE)
            declared.needs += [] if need.url else [need]
