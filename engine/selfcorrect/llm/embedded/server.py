"""Starting and stopping the built-in llama.cpp server."""

import json
import re
import secrets
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from importlib.util import find_spec
from pathlib import Path
from typing import IO

from selfcorrect.core.errors import EnvironmentFailure
from selfcorrect.core.settings import Settings
from selfcorrect.core.text import plain
from selfcorrect.llm.endpoint import Endpoint
from selfcorrect.llm.machine import threads
from selfcorrect.llm.servers import probe
from selfcorrect.llm.sharing import shared

WINDOW = 8192  # its memory is taken at the start, used or not
_CHILD = Path(__file__).with_name("child.py")


def require_llama_cpp() -> None:
    if find_spec("xllamacpp") is None:
        raise EnvironmentFailure(
            "The built-in model needs the package xllamacpp, which is not installed. "
            "Run `pip install xllamacpp`, or where that fails, install Ollama and run `ollama pull qwen2.5-coder`."
        )


@dataclass(frozen=True)
class BuiltInServer:
    path: Path
    key: str = field(repr=False)
    child: subprocess.Popen[bytes]
    log: IO[bytes]
    address: Future[str]
    """Known once the model has loaded. Empty if the child ended first."""

    def endpoint(self, name: str, timeout: float) -> Endpoint:
        try:
            address = self.address.result(timeout)
        except TimeoutError:
            message = f"{name} did not load in {timeout:g} s. Raise the setting model_timeout."
            raise EnvironmentFailure(message) from None
        found = probe(f"{address}/v1", self.key) if address else None
        if not found or not found.offers:
            raise EnvironmentFailure(
                f"llama.cpp cannot load {self.path}: {self._reason()}. "
                "Replace the file if it is damaged; if memory is short, lower context_window or use a smaller model."
            )
        return replace(found.endpoint("embedded"), name=name)

    def _reason(self) -> str:
        with suppress(subprocess.TimeoutExpired):
            self.child.wait(5)
        self.log.seek(0)
        text = plain(self.log.read().decode(errors="replace")).strip()
        if cause := re.search(r"(?:error loading model|failed to allocate|gguf_init\w*:).*", text):
            return cause[0][:200].rstrip(".")  # the lines after it only say that loading failed
        if (code := self.child.returncode) and code < 0:
            return f"it was stopped by signal {-code}"
        return text.rpartition("\n")[2][:200].rstrip(".") or "it gave no reason"


def start(path: Path, settings: Settings) -> BuiltInServer:
    """Returns while the model is still loading. For use inside `keeping_servers`."""
    window = settings.context_window or WINDOW
    return shared((path, window), lambda: _running(path, window))


@contextmanager
def _running(path: Path, window: int) -> Iterator[BuiltInServer]:
    key = secrets.token_urlsafe(24)  # other users of this machine can reach the port too
    options = {"path": str(path), "window": window, "threads": threads(), "key": key}
    # -P keeps every folder of the user's off its import path. In its own session, Ctrl-C reaches only the host.
    command, pipe = [sys.executable, "-P", str(_CHILD)], subprocess.PIPE
    with (
        tempfile.TemporaryFile() as log,
        subprocess.Popen(command, bufsize=0, stdin=pipe, stdout=pipe, stderr=log, start_new_session=True) as child,
    ):
        assert child.stdin is not None
        assert child.stdout is not None
        stdout, address = child.stdout, Future[str]()
        reader = threading.Thread(target=lambda: address.set_result(stdout.readline().decode().strip()), daemon=True)
        reader.start()
        try:
            with suppress(BrokenPipeError):
                child.stdin.write(f"{json.dumps(options)}\n".encode())  # a command line would show the key
            yield BuiltInServer(path, key, child, log, address)
        finally:
            child.kill()  # it holds nothing worth saving
            reader.join()
