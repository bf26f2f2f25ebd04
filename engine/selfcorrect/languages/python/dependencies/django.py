"""A Django project that tests with `manage.py test`. pytest-django gives its tests the same settings and database."""

import re

from selfcorrect.core.tree import Tree

DJANGO_SETTINGS_VARIABLE = "DJANGO_SETTINGS_MODULE"
DJANGO_PYTEST_PLUGIN = "pytest-django"

_DEFAULT = re.compile(rf"""setdefault\(\s*["']{DJANGO_SETTINGS_VARIABLE}["'],\s*["']([\w.]+)["']""")


def find_django_settings(tree: Tree) -> str | None:
    found = _DEFAULT.search(tree.text("manage.py"))
    return found[1] if found else None
