"""Imports litellm on first use, configured to print nothing and to download nothing."""

import functools
import gc
import logging
import os
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

_LITELLM_ENV = {
    "LITELLM_MODE": "PRODUCTION",  # in any other mode, litellm loads the nearest .env file
    "LITELLM_LOCAL_MODEL_COST_MAP": "true",
    "LITELLM_OFFLINE_MODE": "true",  # no catalogues and no tokenizers; requests to models are not affected
}
_import_lock = threading.Lock()


def load_litellm() -> Any:
    """Return the configured `litellm` module. The first call imports it, which takes seconds."""
    with _import_lock:
        return _import_litellm()


@functools.cache
def set_litellm_environment() -> None:
    """Set the environment variables that litellm reads when it is imported.

    Call this early: changing the environment is not safe while another thread iterates over it.
    """
    os.environ.update(_LITELLM_ENV)


@functools.cache
def _import_litellm() -> Any:
    os.environ.update(_LITELLM_ENV)
    for name in ("LiteLLM", "LiteLLM Router", "LiteLLM Proxy"):
        logging.getLogger(name).disabled = True
    warnings.filterwarnings("ignore", module="litellm")
    warnings.filterwarnings("ignore", message="Pydantic serializer warnings")
    with _garbage_collection_paused():  # collecting would take a quarter of the import's time
        import litellm
    litellm.suppress_debug_info = True  # otherwise each error prints a banner on stdout
    litellm.disable_hf_tokenizer_download = True
    # Code may repeat a line many times, which litellm would report as a server error.
    litellm.REPEATED_STREAMING_CHUNK_LIMIT = sys.maxsize  # type: ignore[attr-defined]
    return litellm


@contextmanager
def _garbage_collection_paused() -> Iterator[None]:
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if not gc.get_freeze_count():
            # Move the new objects to the oldest generation, so that the next collection skips them.
            gc.freeze()
            gc.unfreeze()
        if was_enabled:
            gc.enable()
