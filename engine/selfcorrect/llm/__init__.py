"""Access to language models: choosing a model, finding or starting its server, and sending it requests.

Importing this package loads no heavy library.
"""

from selfcorrect.llm.factory import open_models, preload_litellm, preload_model
from selfcorrect.llm.litellm_process import litellm_scope
from selfcorrect.llm.model import Message, Model, ModelReply, ModelRequest, ModelSet, ToolCall, ToolSpec
from selfcorrect.llm.model_spec import validate_model_settings
from selfcorrect.llm.shared_servers import shared_server_scope

__all__ = [
    "Message",
    "Model",
    "ModelReply",
    "ModelRequest",
    "ModelSet",
    "ToolCall",
    "ToolSpec",
    "litellm_scope",
    "open_models",
    "preload_litellm",
    "preload_model",
    "shared_server_scope",
    "validate_model_settings",
]
