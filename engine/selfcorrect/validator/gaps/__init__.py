"""Detection of gaps: tests that did not run, and changed code that no check builds or runs."""
