"""The command line. Nothing else prints."""

from selfcorrect.cli.app import main

__all__ = ["main"]
