"""The policy on packages that a change adds, with the lists of well-known packages."""
