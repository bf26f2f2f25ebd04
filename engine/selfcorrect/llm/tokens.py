"""How much fits, without the model's tokenizer."""

import math
import re

from selfcorrect.config.schema import Settings
from selfcorrect.core.events import Emit, Notice
from selfcorrect.core.urls import is_loopback
from selfcorrect.llm.endpoint import ModelEndpoint

DEFAULT_WINDOW = 4096
OLLAMA_WINDOW = 16_384  # Ollama allocates all that it is asked for
LOCAL_WINDOW = 32_768
HOSTED_WINDOW = 131_072
MAX_REPLY_TOKENS = 16_384

# About one token each, for the least dense tokenizers in use.
_PIECES = re.compile(
    r" ?[A-Z]?[a-z]{1,5}"
    r"| ?[A-Z]{1,2}"
    r"| ?([!-/:-@\[-`{-~])\1{0,2}"
    r"|\n? {1,8}(?= )"
    r"|[\x00-\x7f]"
)
_NOISE = re.compile(r"[A-Za-z0-9+/]{24,}")  # hashes and base64 have no words for a tokenizer to find


def estimate_tokens(text: str) -> int:
    words = _NOISE.sub("", text)
    pieces = sum(1 for _ in _PIECES.finditer(words))
    # A tokenizer that never saw a script spends a token on each of its bytes.
    foreign = len(text.encode(errors="surrogatepass")) - len(text.encode("ascii", "ignore"))
    return math.ceil(1.05 * pieces) + foreign + len(text) - len(words)


def choose_context_window(endpoint: ModelEndpoint, settings: Settings, emit: Emit) -> int:
    asked, most = settings.context_window, endpoint.window
    if asked and most and asked > most:
        emit(Notice(f"{endpoint.name} takes {most:,} tokens at most, so context_window is lowered to that.", True))
        return most
    if asked:
        return asked
    if not most:
        emit(Notice(f"Assuming that {endpoint.name} takes {DEFAULT_WINDOW:,} tokens. If more, set context_window."))
        return DEFAULT_WINDOW
    if endpoint.is_ollama:
        return min(most, OLLAMA_WINDOW)
    return min(most, LOCAL_WINDOW if endpoint.base_url and is_loopback(endpoint.base_url) else HOSTED_WINDOW)


def choose_reply_tokens(endpoint: ModelEndpoint, settings: Settings, window: int) -> int:
    wanted = settings.reply_tokens or min(max(window // 4, 1024), MAX_REPLY_TOKENS)
    return min(wanted, window // 2, endpoint.max_reply_tokens or wanted)


def was_truncated(sent: int, read: int, window: int) -> bool:
    """Ollama cuts a prompt to its window, or to half of it, and says nothing.

    Reading few tokens is no proof, because `sent` errs high and some versions leave cached tokens out of `read`.
    Stopping at a round number is.
    """

    def near(limit: int) -> bool:
        return abs(read - limit) <= 8

    if sent > window and (read >= window - 8 or near(window // 2)):
        return True
    return sent > 2 * read and any(near(2**power) for power in range(10, 21))
