"""Starting and stopping the built-in llama.cpp server."""

import json
import re
import secrets
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import IO

from selfcorrect.core.errors import EnvironmentFailure
from selfcorrect.core.events import Emit, Step
from selfcorrect.core.settings import Settings
from selfcorrect.core.text import plain
from selfcorrect.llm.endpoint import Endpoint
from selfcorrect.llm.library import load_litellm
from selfcorrect.llm.machine import threads
from selfcorrect.llm.servers import probe

WINDOW = 8192  # its memory is taken at the start, used or not
_CHILD = Path(__file__).with_name("child.py")


def require_llama_cpp() -> None:
    if find_spec("xllamacpp") is None:
        raise EnvironmentFailure(
            "The built-in model needs the package xllamacpp, which is not installed. "
            "Run `pip install xllamacpp`, or where that fails, install Ollama and run `ollama pull qwen2.5-coder`."
        )


@contextmanager
def serve(name: str, path: Path, settings: Settings, emit: Emit) -> Iterator[Endpoint]:
    emit(Step(f"Loading {name}"))
    key = secrets.token_urlsafe(24)  # other users of this machine can reach the port too
    options = {"path": str(path), "window": settings.context_window or WINDOW, "threads": threads(), "key": key}
    with _child() as (child, log):
        assert child.stdin is not None
        with suppress(BrokenPipeError):
            child.stdin.write(f"{json.dumps(options)}\n".encode())  # a command line would show the key
        load_litellm()  # takes about as long as the model does
        address = _address(child, name, settings.model_timeout)
        server = probe(f"{address}/v1", key) if address else None
        if not server or not server.offers:
            raise EnvironmentFailure(
                f"llama.cpp cannot load {path}: {_reason(child, log)}. "
                "Replace the file if it is damaged; if memory is short, lower context_window or use a smaller model."
            )
        yield replace(server.endpoint("embedded"), name=name)


@contextmanager
def _child() -> Iterator[tuple[subprocess.Popen[bytes], IO[bytes]]]:
    # -P keeps every folder of the user's off its import path. In its own session, Ctrl-C reaches only the host.
    command, pipe = [sys.executable, "-P", str(_CHILD)], subprocess.PIPE
    with (
        tempfile.TemporaryFile() as log,
        subprocess.Popen(command, bufsize=0, stdin=pipe, stdout=pipe, stderr=log, start_new_session=True) as child,
    ):
        try:
            yield child, log
        finally:
            child.kill()  # it holds nothing worth saving
            child.wait()


def _address(child: subprocess.Popen[bytes], name: str, timeout: float) -> str:
    """Empty if the child ended first."""
    assert child.stdout is not None
    stdout, lines = child.stdout, []
    reader = threading.Thread(target=lambda: lines.append(stdout.readline()), daemon=True)
    reader.start()
    reader.join(timeout)
    if not lines:
        raise EnvironmentFailure(f"{name} did not load in {timeout:g} s. Raise the setting model_timeout.")
    return lines[0].decode().strip()


def _reason(child: subprocess.Popen[bytes], log: IO[bytes]) -> str:
    with suppress(subprocess.TimeoutExpired):
        child.wait(5)
    log.seek(0)
    text = plain(log.read().decode(errors="replace")).strip()
    if cause := re.search(r"(?:error loading model|failed to allocate|gguf_init\w*:).*", text):
        return cause[0][:200].rstrip(".")  # the lines after it only say that loading failed
    if child.returncode and child.returncode < 0:
        return f"it was stopped by signal {-child.returncode}"
    return text.rpartition("\n")[2][:200].rstrip(".") or "it gave no reason"
