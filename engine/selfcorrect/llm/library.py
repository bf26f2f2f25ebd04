"""litellm, imported late and kept quiet."""

import functools
import logging
import os
import warnings
from typing import Any

_SWITCHES = {
    "LITELLM_MODE": "PRODUCTION",  # or it loads the nearest .env file
    "LITELLM_LOCAL_MODEL_COST_MAP": "true",
    "LITELLM_OFFLINE_MODE": "true",  # no catalogues and no tokenizers; requests to models are not affected
}


@functools.cache
def load_litellm() -> Any:
    """Takes seconds the first time."""
    os.environ.update(_SWITCHES)
    for name in ("LiteLLM", "LiteLLM Router", "LiteLLM Proxy"):
        logging.getLogger(name).disabled = True
    warnings.filterwarnings("ignore", module="litellm")
    warnings.filterwarnings("ignore", message="Pydantic serializer warnings")
    import litellm

    litellm.suppress_debug_info = True  # a banner on stdout at each error
    litellm.disable_hf_tokenizer_download = True
    _keep_ollama_text()
    return litellm


def _keep_ollama_text() -> None:
    """litellm strips `<think>` tags from Ollama's stream, then passes what they held as the answer."""
    from litellm.llms.ollama.chat.transformation import OllamaChatCompletionResponseIterator as Chunks

    parse = Chunks.chunk_parser

    def verbatim(self: Chunks, chunk: dict[str, Any]) -> Any:
        parsed = parse(self, chunk)
        delta, message = parsed.choices[0].delta, chunk["message"]
        delta.content, delta.reasoning_content = message.get("content") or None, message.get("thinking") or None
        return parsed

    Chunks.chunk_parser = verbatim  # type: ignore[method-assign]
