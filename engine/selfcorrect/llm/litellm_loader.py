"""litellm, imported late and kept quiet."""

import atexit
import functools
import gc
import logging
import os
import sys
import threading
import warnings
from contextlib import suppress
from importlib import import_module
from typing import Any

_LITELLM_ENV = {
    "LITELLM_MODE": "PRODUCTION",  # or it loads the nearest .env file
    "LITELLM_LOCAL_MODEL_COST_MAP": "true",
    "LITELLM_OFFLINE_MODE": "true",  # no catalogues and no tokenizers; requests to models are not affected
}
_IMPORTED_BY_FIRST_REQUEST = ("litellm.proxy.openai_files_endpoints.common_utils", "openai.resources.chat")
_loading = threading.Lock()


def load_litellm() -> Any:
    """Takes seconds the first time, unless `preload_litellm` has had them."""
    with _loading:
        return _load()


def register_model(route: str) -> None:
    """litellm asks Ollama about any model outside its catalogue, even from a thread that outlives the reply."""
    load_litellm().model_cost.setdefault(route, {"litellm_provider": route.partition("/")[0], "mode": "chat"})


@functools.cache
def preload_litellm() -> None:
    """Start the import beside whatever comes next. A run that needs no model never waits for it."""
    # Two threads that enter one package by different modules can deadlock, and this is the one that both would.
    import httpx  # noqa: F401

    os.environ.update(_LITELLM_ENV)  # now, while no other thread reads the environment
    thread = threading.Thread(target=_preload, daemon=True)
    thread.start()
    atexit.register(_ImportCanceller(thread).wait)


def _preload() -> None:
    with suppress(Exception):  # whoever needs it will meet the same error
        load_litellm()


class _ImportCanceller:
    """Ends a thread at its next import. Left to Python's shutdown, it could abort the process from compiled code."""

    def __init__(self, thread: threading.Thread) -> None:
        self._thread = thread

    def wait(self) -> None:
        sys.meta_path.insert(0, self)
        self._thread.join(1)

    def find_spec(self, *_: object) -> None:
        if threading.current_thread() is self._thread:
            raise SystemExit


@functools.cache
def _load() -> Any:
    os.environ.update(_LITELLM_ENV)
    for name in ("LiteLLM", "LiteLLM Router", "LiteLLM Proxy"):
        logging.getLogger(name).disabled = True
    warnings.filterwarnings("ignore", module="litellm")
    warnings.filterwarnings("ignore", message="Pydantic serializer warnings")
    was_collecting = gc.isenabled()
    gc.disable()  # a quarter of the import's time would go to looking for garbage
    try:
        import litellm

        for name in _IMPORTED_BY_FIRST_REQUEST:
            with suppress(ImportError):
                import_module(name)
    finally:
        if not gc.get_freeze_count():
            gc.freeze()
            gc.unfreeze()  # now they are the oldest generation, and the next collection passes them by
        if was_collecting:
            gc.enable()
    litellm.suppress_debug_info = True  # a banner on stdout at each error
    litellm.disable_hf_tokenizer_download = True
    # Or it blames the server for a reply that repeats itself.
    litellm.REPEATED_STREAMING_CHUNK_LIMIT = sys.maxsize  # type: ignore[attr-defined]
    _skip_pricing()
    _keep_ollama_text()
    return litellm


def _skip_pricing() -> None:
    """litellm prices each reply three times, which is a third of its work. The budget keeps its own accounts."""
    from litellm.litellm_core_utils.litellm_logging import Logging

    Logging.response_cost_calculator = lambda *_, **__: None  # type: ignore[method-assign]


def _keep_ollama_text() -> None:
    """litellm strips `<think>` tags from Ollama's stream, then passes what they held as the answer."""
    from litellm.llms.ollama.chat.transformation import OllamaChatCompletionResponseIterator as Chunks
    from litellm.llms.ollama.common_utils import OllamaError

    parse = Chunks.chunk_parser

    def verbatim(self: Chunks, chunk: dict[str, Any]) -> Any:
        if "error" in chunk:  # a crash in mid-reply, which litellm would take for a bad request
            raise OllamaError(500, str(chunk["error"]), {})
        parsed = parse(self, chunk)
        delta, message = parsed.choices[0].delta, chunk["message"]
        delta.content, delta.reasoning_content = message.get("content") or None, message.get("thinking") or None
        return parsed

    Chunks.chunk_parser = verbatim  # type: ignore[method-assign]
