"""The dependencies of a Node project: reading manifests and locks, finding new packages, and planning the install."""
