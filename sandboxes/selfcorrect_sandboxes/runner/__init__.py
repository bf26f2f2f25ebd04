"""The fork server inside every sandbox.

It is sent as source when a sandbox starts, so it may use only the standard library of Python 3.11 and
relative imports within this package.
"""
