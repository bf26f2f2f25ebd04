"""Another coding CLI as an author, and the headless client that drives it."""

from selfcorrect.authors.agent.client import HeadlessClient
from selfcorrect.authors.agent.conversation import AgentTimeout, UnansweredQuestion
from selfcorrect.authors.agent.profile import Profile

__all__ = ["AgentTimeout", "HeadlessClient", "Profile", "UnansweredQuestion"]
