"""Runs another coding agent's CLI as an author. `HeadlessClient` drives the CLI that a `Profile` describes."""

from selfcorrect.authors.external.client import HeadlessClient
from selfcorrect.authors.external.process import AgentTimeout, UnansweredQuestion
from selfcorrect.authors.external.profile import Profile

__all__ = ["AgentTimeout", "HeadlessClient", "Profile", "UnansweredQuestion"]
