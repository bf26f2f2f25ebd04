"""Model settings that can be validated without contacting a server."""

import subprocess
import sys

import pytest

from selfcorrect.config.schema import Settings
from selfcorrect.core.errors import UsageError
from selfcorrect.llm import validate_model_settings
from selfcorrect.llm.endpoint import ollama_address
from selfcorrect.llm.model_spec import ServedModel, parse_model_specs

BASE = "http://localhost:1/v1"


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"model": "missing.gguf"}, "no model file"),
        ({"analyzer_model": "models/missing.GGUF"}, "no model file"),
        ({"model": "page.gguf"}, "not a GGUF"),
        ({"model": "hf:SmolLM2"}, "hf:ORG/NAME"),
        ({"model": "hf:../etc"}, "hf:ORG/NAME"),
        ({"model": "ollama/"}, "not a model's name"),
        ({"model": "hosted_vllm/x"}, "--api-base"),
        ({"api_base": "localhost:11434"}, "like http://localhost:11434"),
        ({"api_base": "http://me:secret@localhost:port"}, "'http://localhost:port' is not"),
        ({"api_base": "ftp://localhost"}, "not an http"),
        ({"api_key": "two\nlines"}, "Copy the key again"),
        ({"api_base": "http://models.example/v1", "offline": True}, "not on this machine"),
        ({"api_base": "http://localhost.example/v1", "offline": True}, "not on this machine"),
        ({"api_base": "http://127.0.0.1@models.example/v1", "offline": True}, "not on this machine"),
        ({"model": "openai/gpt-4o", "offline": True}, "does not run on this machine"),
    ],
)
def test_plain_mistakes(settings, words, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "page.gguf").write_text("<html>")
    with pytest.raises(UsageError, match=words):
        validate_model_settings(Settings(**settings))


@pytest.mark.parametrize("variable", ["OLLAMA_HOST", "OLLAMA_API_BASE"])
def test_offline_sees_an_address_in_the_environment(variable, monkeypatch):
    monkeypatch.setenv(variable, "http://models.example:11434")
    with pytest.raises(UsageError, match="not on this machine"):
        validate_model_settings(Settings(model="ollama/x", offline=True))


@pytest.mark.parametrize(
    ("author", "analyzer", "base", "shared"),
    [
        ("openai/a", "openai/b", BASE, True),
        ("ollama/a", "ollama_chat/b", BASE, True),
        ("openai/a", "b", BASE, True),
        (None, "openai/b", BASE, True),
        ("anthropic/a", "anthropic/b", None, True),
        ("openai/a", "anthropic/b", BASE, False),
        ("anthropic/a", "openai/b", BASE, False),
        (None, "anthropic/b", BASE, False),
        ("claude-x", "gpt-4o", None, False),
        ("hf:org/name", "openai/b", None, False),
    ],
)
def test_the_analyzer_gets_base_and_key_only_for_the_same_server(author, analyzer, base, shared):
    _, choice, _ = parse_model_specs(Settings(model=author, analyzer_model=analyzer, api_base=base, api_key="key"))
    assert choice == (ServedModel(analyzer, base, "key") if shared else ServedModel(analyzer, None, None))


@pytest.mark.parametrize(
    ("given", "address"),
    [
        ("", "http://127.0.0.1:11434"),
        ("0.0.0.0", "http://127.0.0.1:11434"),
        (":5000", "http://127.0.0.1:5000"),
        ("[::1]", "http://[::1]:11434"),
        ("https://models.example/", "https://models.example"),
    ],
)
def test_ollama_host(given, address, monkeypatch):
    monkeypatch.setenv("OLLAMA_HOST", given)
    assert ollama_address() == address


def test_importing_and_checking_load_nothing_heavy():
    code = """
import sys
from selfcorrect.config.schema import Settings
from selfcorrect.llm import validate_model_settings
validate_model_settings(Settings(model="ollama/x", analyzer_model="hf:org/name"))
print(*{"litellm", "xllamacpp", "numpy", "gguf", "huggingface_hub", "httpx", "tenacity"} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "\n"
