"""The entry point of `python -m selfcorrect`."""

from selfcorrect.cli import main

main()
