"""What the settings ask for, worked out with no network and no heavy import."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path

from selfcorrect.config.schema import Settings
from selfcorrect.core.errors import UsageError
from selfcorrect.core.urls import is_loopback
from selfcorrect.llm.endpoint import ollama_address, redact_url, validate_base_url

# Providers whose server may be the user's own, with the variables in which litellm looks for its address.
SELF_HOSTED_PROVIDERS = {
    "ollama_chat": ("OLLAMA_API_BASE",),
    "lm_studio": ("LM_STUDIO_API_BASE",),
    "hosted_vllm": ("HOSTED_VLLM_API_BASE",),
    "llamafile": ("LLAMAFILE_API_BASE",),
    "openai": ("OPENAI_BASE_URL", "OPENAI_API_BASE"),
}
LM_STUDIO_URL = "http://127.0.0.1:1234"
LLAMA_CPP_URL = "http://127.0.0.1:8080"

_PART = r"\w(?:[\w.-]*\w)?"
_HUB_NAME = re.compile(rf"hf:({_PART}/{_PART})(?::({_PART}))?", re.ASCII)


@dataclass(frozen=True)
class AutoModel:
    """A running server's model, or else the default download."""


@dataclass(frozen=True)
class GgufModel:
    path: Path


@dataclass(frozen=True)
class HubModel:
    repo: str
    quantisation: str | None = None

    def __str__(self) -> str:
        return f"hf:{self.repo}:{self.quantisation}" if self.quantisation else f"hf:{self.repo}"


@dataclass(frozen=True)
class ServedModel:
    name: str
    """Empty for whatever `base` serves."""
    base_url: str | None
    key: str | None = field(repr=False)


ModelSpec = AutoModel | GgufModel | HubModel | ServedModel


def validate_model_settings(settings: Settings) -> None:
    """Raise `UsageError` for what is plainly wrong with the model settings."""
    parse_model_specs(settings)


def parse_model_specs(settings: Settings) -> tuple[ModelSpec, ModelSpec | None, ModelSpec | None]:
    """The author, and then the analyzer and the model to escalate to, if they are others."""
    name = (settings.model or "").strip()
    base = validate_base_url(settings.api_base) if settings.api_base else None
    key = settings.api_key.get_secret_value().strip() if settings.api_key else ""
    if not (key.isascii() and key.isprintable()):
        raise UsageError("api_key holds characters that no key has. Copy the key again.")

    def helper(other: str | None) -> ModelSpec | None:
        if (other := (other or "").strip()) in ("", name):
            return None
        if _same_server(name, other, base):
            return _choice(other, base, key or None, settings.offline)
        return _choice(other, None, None, settings.offline)

    author = _choice(name, base, key or None, settings.offline)
    return author, helper(settings.analyzer_model), helper(settings.escalate_model)


def get_provider(name: str) -> str:
    """What stands before the slash. litellm's `ollama` flattens roles and hides cut-off replies, so is never used."""
    prefix = name.partition("/")[0] if "/" in name else ""
    return "ollama_chat" if prefix == "ollama" else prefix


def _same_server(author: str, other: str, base: str | None) -> bool:
    """`api_base` and `api_key` are the author's. They go to another model only if it can mean no other place."""
    first, second = get_provider(author), get_provider(other)
    if first and first == second:
        return True
    return base is not None and (not second or (not first and second in SELF_HOSTED_PROVIDERS))


def _choice(name: str, base: str | None, key: str | None, offline: bool) -> ModelSpec:
    if not name and not base:
        return AutoModel()
    if name.startswith("hf:"):
        return _hub(name)
    provider = get_provider(name)
    if name.lower().endswith(".gguf") and (provider not in SELF_HOSTED_PROVIDERS or os.path.exists(name)):
        return _file(Path(os.path.expanduser(name)))
    if name.endswith("/") or not name.isprintable():
        raise UsageError(f"{name!r} is not a model's name. Write it like ollama_chat/qwen2.5-coder.")
    base = base or _usual_base(provider)
    if offline and base and not is_loopback(base):
        raise UsageError(f"{redact_url(base)} is not on this machine. Use a server on localhost, or drop --offline.")
    if offline and provider == "openai" and not base:
        raise not_local_error(name)
    return ServedModel(name, base, key)


def not_local_error(name: str) -> UsageError:
    return UsageError(f"The model {name} does not run on this machine. Name a local model, or drop --offline.")


def _usual_base(provider: str) -> str | None:
    for variable in SELF_HOSTED_PROVIDERS.get(provider, ()):
        if value := os.environ.get(variable):
            return validate_base_url(value, variable)
    if provider == "ollama_chat":
        return ollama_address()
    if provider == "hosted_vllm":
        raise UsageError("A hosted_vllm model needs its server's address. Add --api-base http://HOST:8000/v1")
    return {"lm_studio": LM_STUDIO_URL, "llamafile": LLAMA_CPP_URL}.get(provider)


def _hub(name: str) -> HubModel:
    match = _HUB_NAME.fullmatch(name)
    if not match or ".." in name or "--" in name:
        raise UsageError(f"{name!r} is not a Hugging Face name. Write hf:ORG/NAME, or hf:ORG/NAME:Q4_K_M.")
    return HubModel(match[1], match[2] and match[2].upper())


def _file(path: Path) -> GgufModel:
    try:
        if not path.is_file():  # opening a pipe would wait for ever
            raise UsageError(f"There is no model file {path}. Check the path, or leave out --model for the default.")
        with path.open("rb") as stream:
            magic = stream.read(4)
    except OSError as error:
        raise UsageError(f"Cannot read the model file {path}: {error.strerror}. Name a readable .gguf file.") from None
    if magic != b"GGUF":
        raise UsageError(f"{path} is not a GGUF file. Download it again, or name another model.")
    return GgufModel(path.absolute())
