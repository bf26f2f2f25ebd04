"""What is never read from a project, and how large a project may be."""

MAX_FILES = 20_000
MAX_BYTES = 200 * 1024 * 1024
STATE_FOLDER = ".selfcorrect"
IGNORED_NAMES = frozenset({
    STATE_FOLDER, ".git", ".hg", ".svn", "__pycache__", "node_modules", ".venv", ".tox", ".nox",
    ".pytest_cache", ".mypy_cache", ".ruff_cache", ".hypothesis", ".DS_Store",
})  # fmt: skip
