"""The command line: commands, flags and output. No other package prints."""

from selfcorrect.cli.app import main

__all__ = ["main"]
