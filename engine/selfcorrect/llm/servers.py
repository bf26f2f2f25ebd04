"""Asking a server what it is and what it serves."""

from dataclasses import dataclass, field
from typing import Any

import httpx

from selfcorrect.core.budget import Price
from selfcorrect.core.errors import EnvironmentFailure
from selfcorrect.llm.address import is_loopback, root_of, shown
from selfcorrect.llm.endpoint import NO_KEY, Endpoint

OLLAMA = "Ollama"


class StillLoading(EnvironmentFailure):
    """Until its model is in memory, llama.cpp says nothing of itself."""

    def __init__(self, base: str) -> None:
        self.server = f"llama.cpp at {shown(base)}"
        super().__init__(f"{self.server} is still loading its model. Try again when it is ready.")


@dataclass(frozen=True)
class Offer:
    name: str
    chats: bool = True
    hosted: bool = False
    """The server only passes requests on to a cloud."""
    loaded: bool = False
    size: int = 0
    window: int | None = None
    parameters: int | None = None


@dataclass(frozen=True)
class Server:
    kind: str
    base: str
    offers: tuple[Offer, ...]
    key: str | None = field(default=None, repr=False)
    locked: bool = False
    """It refused to list its models with this key."""

    def offer(self, name: str) -> Offer | None:
        return next((offer for offer in self.offers if offer.name in (name, f"{name}:latest")), None)

    def endpoint(self, name: str) -> Endpoint:
        offer = self.offer(name) or (self.offers[0] if self.kind == "llama.cpp" else Offer(name))
        # Any other server may be a gateway to a model that costs money.
        price = Price(0, 0) if self.kind in (OLLAMA, "llama.cpp", "LM Studio") and not offer.hosted else None
        # hosted_vllm is litellm's plainest OpenAI-compatible provider: it reads nothing into the model's name.
        provider, key = ("ollama_chat", self.key) if self.kind == OLLAMA else ("hosted_vllm", self.key or NO_KEY)
        return Endpoint(
            name,
            f"{provider}/{name}",
            self.base,
            key,
            offer.window,
            price=price,
            parameters=offer.parameters,
            is_llama_cpp=self.kind == "llama.cpp",
        )


def probe(base: str, key: str | None = None, timeout: float = 10) -> Server | None:
    """None if nothing answers. A server that answers but lists nothing has no offers."""
    headers = {"Authorization": f"Bearer {key}"} if key else {}
    try:
        with httpx.Client(headers=headers, timeout=timeout, trust_env=not is_loopback(base)) as http:
            return _Probe(http, base, key).identify()
    except (httpx.HTTPError, httpx.InvalidURL, OSError):
        return None


class _Probe:
    def __init__(self, http: httpx.Client, base: str, key: str | None) -> None:
        self._http, self._base, self._root, self._key = http, base, root_of(base), key
        self._locked = False

    def identify(self) -> Server:
        try:
            server = self._ollama() or self._lm_studio() or self._openai()
        except (KeyError, TypeError, ValueError, AttributeError):  # some other service, with JSON of its own
            server = None
        return server or Server("a server", self._base, (), self._key, self._locked)

    def _ollama(self) -> Server | None:
        tags = self._ask(f"{self._root}/api/tags")
        if "models" not in tags or "data" in tags:  # llama.cpp imitates this page, and adds `data`
            return None
        return Server(OLLAMA, self._root, tuple(map(self._ollama_offer, tags["models"] or ())), self._key)

    def _ollama_offer(self, tag: dict[str, Any]) -> Offer:
        name = tag["name"]
        if tag.get("remote_host") or name.endswith((":cloud", "-cloud")):
            return Offer(name, hosted=True)  # asking about it would reach the cloud
        details = self._ask(f"{self._root}/api/show", {"model": name})
        info = details.get("model_info") or {}
        chats = "completion" in details["capabilities"] if "capabilities" in details else _chats(name)
        window = _positive(info.get(f"{info.get('general.architecture')}.context_length"))
        parameters = _positive(info.get("general.parameter_count"))
        return Offer(name, chats, size=int(tag.get("size", 0)), window=window, parameters=parameters)

    def _lm_studio(self) -> Server | None:
        offers = tuple(
            Offer(
                model["id"],
                chats=model["type"] != "embeddings",
                loaded=model.get("state") == "loaded",
                # One that is loaded on demand gets LM Studio's default window, however much it could take.
                window=_positive(model.get("loaded_context_length")) or min(model["max_context_length"], 4096),
            )
            for model in self._ask(f"{self._root}/api/v0/models").get("data", ())
            if "max_context_length" in model
        )
        return Server("LM Studio", f"{self._root}/v1", offers, self._key) if offers else None

    def _openai(self) -> Server | None:
        for base in dict.fromkeys([self._base, f"{self._root}/v1"]):
            if not (models := self._ask(f"{base}/models").get("data")):
                continue
            kind, window = "a server", None
            if models[0].get("owned_by") == "llamacpp":
                defaults = self._ask(f"{self._root}/props").get("default_generation_settings") or {}
                kind, window = "llama.cpp", _positive(defaults.get("n_ctx"))
            offers = (
                Offer(
                    model["id"],
                    _chats(model["id"]),
                    window=_positive(model.get("max_model_len")) or window,
                    parameters=_positive((model.get("meta") or {}).get("n_params")),
                )
                for model in models
            )
            return Server(kind, base, tuple(offers), self._key)
        return None

    def _ask(self, url: str, body: dict[str, str] | None = None) -> dict[str, Any]:
        response = self._http.request("POST" if body else "GET", url, json=body)
        if response.status_code == 503 and '"Loading model"' in response.text:
            raise StillLoading(self._root)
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
