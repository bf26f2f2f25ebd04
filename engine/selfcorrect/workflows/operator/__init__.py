"""The `operate` command: an external coding agent works through a list of goals, with a branch for each."""
