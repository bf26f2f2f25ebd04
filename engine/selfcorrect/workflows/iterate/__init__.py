"""The Jules loop: start an agent, validate its pull request, merge it, and start the next."""
