"""Values and pure functions that every other package uses: trees, verdicts, events, results and redaction."""
