"""Detects code that is fitted to its checks: it hard-codes their inputs or answers instead of computing a result.

`detection` is the entry point. `special_cases` reads the changed code, `test_cases` reads the checks, and `heuristics`
compares the two. `test_access` finds code that inspects its checks while it runs.
"""
