"""Reads a Python project's manifests and lock files, and plans the pip install that its checks need.

`environment` is the entry point. `inventory` lists every declared package, for the policy on new packages.
"""
