"""The history of runs in a project's `.selfcorrect` folder.

It holds an SQLite database of requests, events and journals, and a git repository with the files of every attempt.
Start at `runs.open_store`.
"""
