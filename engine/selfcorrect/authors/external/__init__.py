"""Another coding CLI as an author, and the headless client that drives it."""

from selfcorrect.authors.external.client import AgentTimeout, HeadlessClient, UnansweredQuestion
from selfcorrect.authors.external.profile import Profile

__all__ = ["AgentTimeout", "HeadlessClient", "Profile", "UnansweredQuestion"]
