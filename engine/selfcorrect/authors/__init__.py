"""Authors propose trees. They never judge them, and never touch the user's folder."""

from selfcorrect.authors.base import Author, Task

__all__ = ["Author", "Task"]
