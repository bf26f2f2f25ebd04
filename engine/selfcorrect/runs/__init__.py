"""A run from start to finish, and the commands that work on stored runs.

To follow one `fix`, read `launcher` (builds and starts a run), `run` (its stages), `contract` (what must pass), `loop`
(the attempts), then `recheck` and `deliver` (writing the result). `history`, `undo`, `apply` and `validation`
implement the other commands.
"""
