"""Finds running model servers, identifies them (Ollama, llama.cpp, LM Studio or other), and lists their models."""

import re
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import PurePath
from typing import Any, TypeVar

import httpx

from selfcorrect.core.budget import TokenPrice
from selfcorrect.core.errors import EnvironmentFailure, UsageError
from selfcorrect.core.events import Emit, Notice, Step
from selfcorrect.core.urls import is_loopback
from selfcorrect.llm.endpoint import (
    LLAMA_CPP,
    LM_STUDIO,
    OLLAMA,
    PLACEHOLDER_API_KEY,
    UNKNOWN_SERVER,
    ModelEndpoint,
    ollama_address,
    redact_url,
    server_root,
)
from selfcorrect.llm.hardware import total_memory
from selfcorrect.llm.model_spec import LLAMA_CPP_URL, LM_STUDIO_URL
from selfcorrect_sandboxes import cancellation

# These run models themselves. Any other server may be a gateway to hosted models, which cost money.
_LOCAL_KINDS = (OLLAMA, LLAMA_CPP, LM_STUDIO)
_WINDOW_KEYS = ("max_model_len", "context_length", "context_window", "max_input_tokens")
# For servers that do not say whether a model can think. One that is missed here is recognised by its first reply.
_THINKING_NAME = re.compile(
    r"qwen3(?!.*(coder|instruct))|qwq|gpt-oss|deepseek-r1|magistral|smollm3|minicpm5|glm-?(4\.[5-9]|5)|think|reasoning",
    re.I,
)
_THINKING_TEMPLATE = re.compile(r"enable_thinking|reasoning_effort|<\|?(?:\w+:)?think|\[THINK\]")
_T = TypeVar("_T")


class ModelStillLoading(EnvironmentFailure):
    """A llama.cpp server is still loading its model, and answers no request until it has finished."""

    def __init__(self, base_url: str) -> None:
        self.server = f"llama.cpp at {redact_url(base_url)}"
        super().__init__(f"{self.server} is still loading its model. Try again when it is ready.")


@dataclass(frozen=True)
class ListedModel:
    """A model as its server lists it."""

    name: str
    supports_chat: bool = True
    hosted: bool = False
    """The server forwards requests for this model to a cloud service."""
    loaded: bool = False
    size: int = 0
    """In bytes, or 0 if it is unknown."""
    window: int | None = None
    parameters: int | None = None
    thinks: bool | None = None
    has_native_tools: bool | None = None
    family: str = ""


@dataclass(frozen=True)
class InferenceServer:
    """A running model server, and the models that it lists."""

    kind: str
    base_url: str
    models: tuple[ListedModel, ...]
    key: str | None = field(default=None, repr=False)
    needs_key: bool = False
    """The server refused to list its models with `key`."""

    def find_model(self, name: str) -> ListedModel | None:
        """Return the listed model with this name, which may omit Ollama's `:latest` tag."""
        return next((model for model in self.models if model.name in (name, f"{name}:latest")), None)

    def endpoint(self, name: str) -> ModelEndpoint:
        """Return the endpoint for the named model, whether or not the server lists it."""
        model = self.find_model(name)
        if model is None:
            model = self.models[0] if self.kind == LLAMA_CPP else ListedModel(name)  # llama.cpp accepts any name
        if self.kind == OLLAMA:
            provider, key = "ollama_chat", self.key
        else:
            # hosted_vllm is litellm's plainest OpenAI-compatible provider: it infers nothing from the model's name.
            provider, key = "hosted_vllm", self.key or PLACEHOLDER_API_KEY
        is_free = self.kind in _LOCAL_KINDS and not model.hosted
        return ModelEndpoint(
            name=name,
            litellm_model=f"{provider}/{name}",
            base_url=self.base_url,
            key=key,
            window=model.window,
            price=TokenPrice(0, 0) if is_free else None,
            parameter_count=model.parameters,
            server=self.kind,
            family=model.family,
            is_hosted=model.hosted or (not is_free and self.base_url.startswith("https:")),
            thinks=True if model.thinks is None and _THINKING_NAME.search(name) else model.thinks,
            always_thinks=bool(re.search("gpt-?oss", f"{name} {model.family}", re.I)),
            has_native_tools=model.has_native_tools,
        )


def find_running_servers(addresses: Sequence[str] | None) -> list[InferenceServer]:
    """Return the Ollama, llama.cpp and LM Studio servers that run on this machine.

    Args:
        addresses: The URLs to try, or None for the usual ones. Only loopback URLs are contacted.
    """
    local_addresses = filter(is_loopback, default_addresses() if addresses is None else addresses)
    with ThreadPoolExecutor() as pool:
        servers = pool.map(lambda address: probe_server(address, timeout=3), local_addresses)
        return [server for server in servers if server and server.kind in _LOCAL_KINDS]


def default_addresses() -> list[str]:
    """Return the usual URLs of Ollama, llama.cpp and LM Studio."""
    addresses = [LLAMA_CPP_URL, LM_STUDIO_URL]
    with suppress(UsageError):  # a malformed OLLAMA_HOST should not stop someone who did not ask for Ollama
        addresses.insert(0, ollama_address())
    return addresses


def wait_until_loaded(probe: Callable[[], _T], timeout: float, emit: Emit) -> _T:
    """Call `probe` until it no longer raises `ModelStillLoading`, for at most `timeout` seconds.

    Without this wait, a run would download a model although the user has just started a server.
    """
    deadline = time.monotonic() + timeout
    try:
        return probe()
    except ModelStillLoading as loading:
        emit(Step(f"Waiting for {loading.server} to load its model"))
    while time.monotonic() < deadline:
        cancellation.sleep(0.25)
        with suppress(ModelStillLoading):
            return probe()
    return probe()


def pick_best_model(servers: Iterable[InferenceServer], emit: Emit) -> ModelEndpoint | None:
    """Return and announce the best chat model that the servers run themselves, or None if there is none."""
    usable = [
        (server, model) for server in servers for model in server.models if model.supports_chat and not model.hosted
    ]
    if not usable:
        return None
    server, model = max(usable, key=lambda pair: _rank_model(pair[1]))
    emit(
        Notice(f"Using {model.name} from {server.kind} at {redact_url(server.base_url)}. Choose another with --model.")
    )
    return server.endpoint(model.name)


def _rank_model(model: ListedModel) -> tuple[bool, bool, bool, bool, int]:
    """Return a sort key that is highest for the model best suited to writing code on this machine."""
    name = model.name.lower()
    fits_in_memory = model.size <= 0.7 * total_memory()
    follows_instructions = not re.search(r"[-:_]base\b|starcoder(?!.*instruct)", name)  # base models only continue text
    is_coder = bool(re.search(r"code|devstral", name))
    return fits_in_memory, follows_instructions, is_coder, model.loaded, model.size if fits_in_memory else -model.size


def probe_server(base_url: str, key: str | None = None, timeout: float = 10) -> InferenceServer | None:
    """Identify the server at `base_url` and list its models. Return None if nothing answers there.

    Raises:
        ModelStillLoading: The server is llama.cpp, and is not ready yet.
    """
    headers = {"Authorization": f"Bearer {key}"} if key else {}
    try:
        with httpx.Client(headers=headers, timeout=timeout, trust_env=not is_loopback(base_url)) as http:
            return _ServerProbe(http, base_url, key).identify()
    except (httpx.HTTPError, httpx.InvalidURL, OSError):
        return None


class _ServerProbe:
    """Identifies one server by trying the model list of each known API."""

    def __init__(self, http: httpx.Client, base_url: str, key: str | None) -> None:
        self._http = http
        self._base_url = base_url
        self._root = server_root(base_url)
        self._key = key
        self._needs_key = False

    def identify(self) -> InferenceServer:
        try:
            server = self._probe_ollama() or self._probe_lm_studio() or self._probe_openai()
        except (KeyError, TypeError, ValueError, AttributeError):  # some other service, with JSON of its own
            server = None
        return server or InferenceServer(UNKNOWN_SERVER, self._base_url, (), key=self._key, needs_key=self._needs_key)

    def _probe_ollama(self) -> InferenceServer | None:
        tags = self._fetch_json(f"{self._root}/api/tags")
        if "models" not in tags or "data" in tags:  # llama.cpp imitates this page, and adds `data`
            return None
        return InferenceServer(
            OLLAMA, self._root, tuple(map(self._describe_ollama_model, tags["models"] or ())), self._key
        )

    def _describe_ollama_model(self, tag: dict[str, Any]) -> ListedModel:
        name = tag["name"]
        if tag.get("remote_host") or name.endswith((":cloud", "-cloud")):
            return ListedModel(name, hosted=True)  # a request for its details would reach the cloud
        details = self._fetch_json(f"{self._root}/api/show", {"model": name})
        info = details.get("model_info") or {}
        capabilities, architecture = details.get("capabilities"), str(info.get("general.architecture"))
        return ListedModel(
            name,
            supports_chat="completion" in capabilities if capabilities else _is_chat_model_name(name),
            size=int(tag.get("size", 0)),
            window=_positive_int(info.get(f"{architecture}.context_length")),
            parameters=_positive_int(info.get("general.parameter_count")),
            thinks="thinking" in capabilities if capabilities else None,
            has_native_tools="tools" in capabilities if capabilities else None,
            family=architecture,
        )

    def _probe_lm_studio(self) -> InferenceServer | None:
        listed = tuple(
            ListedModel(
                model["id"],
                supports_chat=model["type"] != "embeddings",
                loaded=model.get("state") == "loaded",
                # A model that is loaded on demand gets LM Studio's default window, whatever its maximum.
                window=_positive_int(model.get("loaded_context_length")) or min(model["max_context_length"], 4096),
            )
            for model in self._fetch_json(f"{self._root}/api/v0/models").get("data", ())
            if "max_context_length" in model
        )
        return InferenceServer(LM_STUDIO, f"{self._root}/v1", listed, self._key) if listed else None

    def _probe_openai(self) -> InferenceServer | None:
        for base_url in dict.fromkeys([self._base_url, f"{self._root}/v1"]):
            models = self._fetch_json(f"{base_url}/models").get("data")
            if not models:
                continue
            kind, common = UNKNOWN_SERVER, ListedModel("")
            if models[0].get("owned_by") == "llamacpp":
                kind, common = LLAMA_CPP, self._describe_llama_cpp_model()
            listed = (
                replace(
                    common,
                    name=model["id"],
                    supports_chat=_is_chat_model_name(model["id"]),
                    window=next(filter(None, (_positive_int(model.get(key)) for key in _WINDOW_KEYS)), common.window),
                    parameters=_positive_int((model.get("meta") or {}).get("n_params")),
                )
                for model in models
            )
            return InferenceServer(kind, base_url, tuple(listed), self._key)
        return None

    def _describe_llama_cpp_model(self) -> ListedModel:
        properties = self._fetch_json(f"{self._root}/props")
        template, abilities = properties.get("chat_template"), properties.get("chat_template_caps") or {}
        has_native_tools = abilities.get("supports_tools") and abilities.get("supports_tool_calls")
        if has_native_tools is None and template and "tool_calls" not in template:  # an older server lists no abilities
            has_native_tools = False
        return ListedModel(
            "",
            window=_positive_int((properties.get("default_generation_settings") or {}).get("n_ctx")),
            thinks=bool(_THINKING_TEMPLATE.search(template)) if template else None,
            has_native_tools=has_native_tools,
            family=PurePath(properties.get("model_path") or "").name,
        )

    def _fetch_json(self, url: str, body: dict[str, str] | None = None) -> dict[str, Any]:
        """Return the JSON object at `url`, or an empty one if the server answers with anything else."""
        response = self._http.request("POST" if body else "GET", url, json=body)
        if response.status_code == 503 and '"Loading model"' in response.text:
            raise ModelStillLoading(self._root)
        self._needs_key |= response.status_code in (401, 403)
        try:
            page = response.json() if response.is_success else {}
        except ValueError:
            return {}
        return page if isinstance(page, dict) else {}


def _is_chat_model_name(name: str) -> bool:
    return not any(word in name.lower() for word in ("embed", "rerank", "bge-", "minilm", "whisper"))


def _positive_int(value: object) -> int | None:
    return value if isinstance(value, int) and value > 0 else None
