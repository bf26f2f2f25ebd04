"""All that it takes to reach one model."""

import math
import re
from dataclasses import dataclass, field

from selfcorrect.core.budget import Price

NO_KEY = "none"  # given no key, litellm refuses, or sends one that it finds in the environment
_SMALL = 6 * 10**9
_BILLIONS = re.compile(r"(?<![\w.])(\d+(?:\.\d+)?)b\b", re.I)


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
    parameters: int | None = None
    """How many the server says that the model has."""
    is_llama_cpp: bool = False

    @property
    def is_small(self) -> bool:
        """By its server's word, or else by its name. Of a mixture of experts, the largest figure is the whole."""
        billions = [float(found) for found in _BILLIONS.findall(self.model)]
        size = self.parameters or max(billions, default=math.inf) * 10**9
        return size < _SMALL

    @property
    def provider(self) -> str:
        return self.route.partition("/")[0]

    @property
    def model(self) -> str:
        return self.route.partition("/")[2]

    @property
    def is_ollama(self) -> bool:
        return self.provider == "ollama_chat"
