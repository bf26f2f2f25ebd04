"""The authors that propose changes: a model, the edit search, and external coding agents.

An author only returns trees. It never decides whether they pass, and never writes to the user's folder.
"""

from selfcorrect.authors.base import Author, Task

__all__ = ["Author", "Task"]
