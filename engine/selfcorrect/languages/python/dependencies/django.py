"""Supports Django projects that test with `manage.py test`, by running their tests with pytest-django."""

import re

from selfcorrect.core.tree import Tree

DJANGO_SETTINGS_VARIABLE = "DJANGO_SETTINGS_MODULE"
DJANGO_PYTEST_PLUGIN = "pytest-django"

_SETTINGS_DEFAULT = re.compile(rf"""setdefault\(\s*["']{DJANGO_SETTINGS_VARIABLE}["'],\s*["']([\w.]+)["']""")


def find_django_settings(tree: Tree) -> str | None:
    """Return the settings module that `manage.py` names, or None if the project does not use Django."""
    match = _SETTINGS_DEFAULT.search(tree.text("manage.py"))
    return match[1] if match else None
