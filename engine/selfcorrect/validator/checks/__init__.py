"""Checks for any language: the test command, configured commands, linters, servers and shell examples."""
