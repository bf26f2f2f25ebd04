"""Parsers for prompts and their examples, JUnit reports, tracebacks and compiler output."""
