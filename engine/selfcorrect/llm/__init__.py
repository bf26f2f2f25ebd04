"""Models: choosing one, running one, and asking it. Importing this package loads no heavy library."""

from selfcorrect.llm.choice import check_models
from selfcorrect.llm.library import preload_litellm
from selfcorrect.llm.model import Model, Models, Reply, Request
from selfcorrect.llm.opening import open_models, preload_model
from selfcorrect.llm.sharing import keeping_servers

__all__ = [
    "Model",
    "Models",
    "Reply",
    "Request",
    "check_models",
    "keeping_servers",
    "open_models",
    "preload_litellm",
    "preload_model",
]
