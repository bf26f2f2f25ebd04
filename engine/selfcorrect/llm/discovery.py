"""Finding a model on a server that already runs on this machine."""

import re
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import TypeVar

from selfcorrect.core.errors import UsageError
from selfcorrect.core.events import Emit, Notice, Step
from selfcorrect.llm.address import is_loopback, ollama_address, shown
from selfcorrect.llm.choice import LLAMA_CPP, LM_STUDIO
from selfcorrect.llm.endpoint import Endpoint
from selfcorrect.llm.machine import memory
from selfcorrect.llm.servers import OLLAMA, Offer, Server, StillLoading, probe

_LOCAL_KINDS = (OLLAMA, "llama.cpp", "LM Studio")
_Found = TypeVar("_Found")


def usual_addresses() -> list[str]:
    addresses = [LLAMA_CPP, LM_STUDIO]
    with suppress(UsageError):  # a malformed OLLAMA_HOST should not stop someone who did not ask for Ollama
        addresses.insert(0, ollama_address())
    return addresses


def running_servers(addresses: Sequence[str] | None) -> list[Server]:
    """Only kinds that run models themselves: any other server may be a gateway to hosted ones."""
    local = filter(is_loopback, usual_addresses() if addresses is None else addresses)
    with ThreadPoolExecutor() as pool:
        servers = pool.map(lambda address: probe(address, timeout=3), local)
        return [server for server in servers if server and server.kind in _LOCAL_KINDS]


def once_loaded(look: Callable[[], _Found], patience: float, emit: Emit) -> _Found:
    """A server that was started a moment ago is waited for, or the run would fetch a model of its own."""
    deadline = time.monotonic() + patience
    try:
        return look()
    except StillLoading as loading:
        emit(Step(f"Waiting for {loading.server} to load its model"))
    while time.monotonic() < deadline:
        time.sleep(0.25)
        with suppress(StillLoading):
            return look()
    return look()


def pick(servers: Iterable[Server], emit: Emit) -> Endpoint | None:
    usable = [(server, offer) for server in servers for offer in server.offers if offer.chats and not offer.hosted]
    if not usable:
        return None
    server, offer = max(usable, key=lambda pair: _merit(pair[1]))
    emit(Notice(f"Using {offer.name} from {server.kind} at {shown(server.base)}. Choose another with --model."))
    return server.endpoint(offer.name)


def _merit(offer: Offer) -> tuple[bool, bool, bool, bool, int]:
    name = offer.name.lower()
    fits = offer.size <= 0.7 * memory()
    instructed = not re.search(r"[-:_]base\b|starcoder(?!.*instruct)", name)  # those only continue text
    coder = bool(re.search(r"code|devstral", name))
    return fits, instructed, coder, offer.loaded, offer.size if fits else -offer.size
