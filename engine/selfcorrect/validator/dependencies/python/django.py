"""A Django project that tests with `manage.py test`. pytest-django gives its tests the same settings and database."""

import re

from selfcorrect.core.tree import Tree

VARIABLE = "DJANGO_SETTINGS_MODULE"
PLUGIN = "pytest-django"

_DEFAULT = re.compile(rf"""setdefault\(\s*["']{VARIABLE}["'],\s*["']([\w.]+)["']""")


def settings_module(tree: Tree) -> str | None:
    found = _DEFAULT.search(tree.text("manage.py"))
    return found[1] if found else None
