"""All that it takes to reach one model."""

from dataclasses import dataclass, field

from selfcorrect.core.budget import Price

NO_KEY = "none"  # given no key, litellm refuses, or sends one that it finds in the environment


@dataclass(frozen=True)
class Endpoint:
    name: str
    """For people."""
    route: str
    """For litellm: `provider/model`."""
    base: str | None = None
    key: str | None = field(default=None, repr=False)
    window: int | None = None
    """The most that the server or the model can take, where that is known."""
    longest_reply: int | None = None
    price: Price | None = None

    @property
    def provider(self) -> str:
        return self.route.partition("/")[0]

    @property
    def model(self) -> str:
        return self.route.partition("/")[2]

    @property
    def is_ollama(self) -> bool:
        return self.provider == "ollama_chat"
