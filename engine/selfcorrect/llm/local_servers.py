"""Finding a model on a server that already runs on this machine.

Asking a server what it is and what it serves.
"""

import re
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, TypeVar

import httpx

from selfcorrect.core.budget import TokenPrice
from selfcorrect.core.errors import EnvironmentFailure, UsageError
from selfcorrect.core.events import Emit, Notice, Step
from selfcorrect.core.urls import is_loopback
from selfcorrect.llm.endpoint import PLACEHOLDER_API_KEY, ModelEndpoint, ollama_address, redact_url, server_root
from selfcorrect.llm.hardware import total_memory
from selfcorrect.llm.model_spec import LLAMA_CPP_URL, LM_STUDIO_URL

OLLAMA = "Ollama"


class ModelStillLoading(EnvironmentFailure):
    """Until its model is in memory, llama.cpp says nothing of itself."""

    def __init__(self, base: str) -> None:
        self.server = f"llama.cpp at {redact_url(base)}"
        super().__init__(f"{self.server} is still loading its model. Try again when it is ready.")


@dataclass(frozen=True)
class ListedModel:
    name: str
    supports_chat: bool = True
    hosted: bool = False
    """The server only passes requests on to a cloud."""
    loaded: bool = False
    size: int = 0
    window: int | None = None
    parameters: int | None = None


@dataclass(frozen=True)
class InferenceServer:
    kind: str
    base_url: str
    models: tuple[ListedModel, ...]
    key: str | None = field(default=None, repr=False)
    needs_key: bool = False
    """It refused to list its models with this key."""

    def find_model(self, name: str) -> ListedModel | None:
        return next((offer for offer in self.models if offer.name in (name, f"{name}:latest")), None)

    def endpoint(self, name: str) -> ModelEndpoint:
        offer = self.find_model(name) or (self.models[0] if self.kind == "llama.cpp" else ListedModel(name))
        # Any other server may be a gateway to a model that costs money.
        price = TokenPrice(0, 0) if self.kind in (OLLAMA, "llama.cpp", "LM Studio") and not offer.hosted else None
        # hosted_vllm is litellm's plainest OpenAI-compatible provider: it reads nothing into the model's name.
        provider, key = (
            ("ollama_chat", self.key) if self.kind == OLLAMA else ("hosted_vllm", self.key or PLACEHOLDER_API_KEY)
        )
        return ModelEndpoint(
            name,
            f"{provider}/{name}",
            self.base_url,
            key,
            offer.window,
            price=price,
            parameter_count=offer.parameters,
            is_llama_cpp=self.kind == "llama.cpp",
        )


def probe_server(base: str, key: str | None = None, timeout: float = 10) -> InferenceServer | None:
    """None if nothing answers. A server that answers but lists nothing has no offers."""
    headers = {"Authorization": f"Bearer {key}"} if key else {}
    try:
        with httpx.Client(headers=headers, timeout=timeout, trust_env=not is_loopback(base)) as http:
            return _Probe(http, base, key).identify()
    except (httpx.HTTPError, httpx.InvalidURL, OSError):
        return None


class _Probe:
    def __init__(self, http: httpx.Client, base: str, key: str | None) -> None:
        self._http, self._base, self._root, self._key = http, base, server_root(base), key
        self._locked = False

    def identify(self) -> InferenceServer:
        try:
            server = self._ollama() or self._lm_studio() or self._openai()
        except (KeyError, TypeError, ValueError, AttributeError):  # some other service, with JSON of its own
            server = None
        return server or InferenceServer("a server", self._base, (), self._key, self._locked)

    def _ollama(self) -> InferenceServer | None:
        tags = self._ask(f"{self._root}/api/tags")
        if "models" not in tags or "data" in tags:  # llama.cpp imitates this page, and adds `data`
            return None
        return InferenceServer(OLLAMA, self._root, tuple(map(self._ollama_offer, tags["models"] or ())), self._key)

    def _ollama_offer(self, tag: dict[str, Any]) -> ListedModel:
        name = tag["name"]
        if tag.get("remote_host") or name.endswith((":cloud", "-cloud")):
            return ListedModel(name, hosted=True)  # asking about it would reach the cloud
        details = self._ask(f"{self._root}/api/show", {"model": name})
        info = details.get("model_info") or {}
        chats = "completion" in details["capabilities"] if "capabilities" in details else _chats(name)
        window = _positive(info.get(f"{info.get('general.architecture')}.context_length"))
        parameters = _positive(info.get("general.parameter_count"))
        return ListedModel(name, chats, size=int(tag.get("size", 0)), window=window, parameters=parameters)

    def _lm_studio(self) -> InferenceServer | None:
        offers = tuple(
            ListedModel(
                model["id"],
                supports_chat=model["type"] != "embeddings",
                loaded=model.get("state") == "loaded",
                # One that is loaded on demand gets LM Studio's default window, however much it could take.
                window=_positive(model.get("loaded_context_length")) or min(model["max_context_length"], 4096),
            )
            for model in self._ask(f"{self._root}/api/v0/models").get("data", ())
            if "max_context_length" in model
        )
        return InferenceServer("LM Studio", f"{self._root}/v1", offers, self._key) if offers else None

    def _openai(self) -> InferenceServer | None:
        for base in dict.fromkeys([self._base, f"{self._root}/v1"]):
            if not (models := self._ask(f"{base}/models").get("data")):
                continue
            kind, window = "a server", None
            if models[0].get("owned_by") == "llamacpp":
                defaults = self._ask(f"{self._root}/props").get("default_generation_settings") or {}
                kind, window = "llama.cpp", _positive(defaults.get("n_ctx"))
            offers = (
                ListedModel(
                    model["id"],
                    _chats(model["id"]),
                    window=_positive(model.get("max_model_len")) or window,
                    parameters=_positive((model.get("meta") or {}).get("n_params")),
                )
                for model in models
            )
            return InferenceServer(kind, base, tuple(offers), self._key)
        return None

    def _ask(self, url: str, body: dict[str, str] | None = None) -> dict[str, Any]:
        response = self._http.request("POST" if body else "GET", url, json=body)
        if response.status_code == 503 and '"Loading model"' in response.text:
            raise ModelStillLoading(self._root)
        self._locked |= response.status_code in (401, 403)
        try:
            answer = response.json() if response.is_success else {}
        except ValueError:
            return {}
        return answer if isinstance(answer, dict) else {}


def _chats(name: str) -> bool:
    return not any(word in name.lower() for word in ("embed", "rerank", "bge-", "minilm", "whisper"))


def _positive(value: object) -> int | None:
    return value if isinstance(value, int) and value > 0 else None


_LOCAL_KINDS = (OLLAMA, "llama.cpp", "LM Studio")
_Found = TypeVar("_Found")


def default_addresses() -> list[str]:
    addresses = [LLAMA_CPP_URL, LM_STUDIO_URL]
    with suppress(UsageError):  # a malformed OLLAMA_HOST should not stop someone who did not ask for Ollama
        addresses.insert(0, ollama_address())
    return addresses


def find_running_servers(addresses: Sequence[str] | None) -> list[InferenceServer]:
    """Only kinds that run models themselves: any other server may be a gateway to hosted ones."""
    local = filter(is_loopback, default_addresses() if addresses is None else addresses)
    with ThreadPoolExecutor() as pool:
        servers = pool.map(lambda address: probe_server(address, timeout=3), local)
        return [server for server in servers if server and server.kind in _LOCAL_KINDS]


def wait_until_loaded(look: Callable[[], _Found], patience: float, emit: Emit) -> _Found:
    """A server that was started a moment ago is waited for, or the run would fetch a model of its own."""
    deadline = time.monotonic() + patience
    try:
        return look()
    except ModelStillLoading as loading:
        emit(Step(f"Waiting for {loading.server} to load its model"))
    while time.monotonic() < deadline:
        time.sleep(0.25)
        with suppress(ModelStillLoading):
            return look()
    return look()


def pick_best_model(servers: Iterable[InferenceServer], emit: Emit) -> ModelEndpoint | None:
    usable = [
        (server, offer) for server in servers for offer in server.models if offer.supports_chat and not offer.hosted
    ]
    if not usable:
        return None
    server, offer = max(usable, key=lambda pair: _score(pair[1]))
    emit(
        Notice(f"Using {offer.name} from {server.kind} at {redact_url(server.base_url)}. Choose another with --model.")
    )
    return server.endpoint(offer.name)


def _score(offer: ListedModel) -> tuple[bool, bool, bool, bool, int]:
    name = offer.name.lower()
    fits = offer.size <= 0.7 * total_memory()
    instructed = not re.search(r"[-:_]base\b|starcoder(?!.*instruct)", name)  # those only continue text
    coder = bool(re.search(r"code|devstral", name))
    return fits, instructed, coder, offer.loaded, offer.size if fits else -offer.size
