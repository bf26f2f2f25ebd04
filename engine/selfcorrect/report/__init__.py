"""Rendering of results, live progress and stored runs: for the terminal, and as Markdown, HTML, JUnit XML and JSON."""
