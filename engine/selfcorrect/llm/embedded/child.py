"""The child process that runs llama.cpp's server, so that its logs and crashes stay out of the main process.

It reads its options from stdin as one line of JSON, prints its address, and runs until stdin is closed.
"""

import json
import os
import sys
import threading
from typing import Any

OPENMP_SPIN_COUNT = "1000"
"""How long OpenMP's threads spin while they wait. With the default, a busy machine slows replies tenfold."""


def main() -> None:
    """Start the server, print its address, and serve until the parent process ends."""
    options = json.loads(sys.stdin.readline())
    address_pipe = os.dup(1)
    os.dup2(2, 1)  # whatever llama.cpp prints goes to the log
    watcher = threading.Thread(target=_exit_with_parent, daemon=True)
    watcher.start()

    os.environ.setdefault("GOMP_SPINCOUNT", OPENMP_SPIN_COUNT)
    import xllamacpp  # type: ignore[import-untyped]

    server = xllamacpp.Server(build_parameters(xllamacpp, options))
    os.write(address_pipe, f"{server.listening_address}\n".encode())
    watcher.join()


def build_parameters(xllamacpp: Any, options: dict[str, Any]) -> Any:
    """Return llama.cpp's parameters for the options `path`, `window`, `threads` and `key`."""
    params = xllamacpp.CommonParams()
    params.model.path = options["path"]
    params.n_ctx = options["window"]
    params.cpuparams.n_threads = params.cpuparams_batch.n_threads = options["threads"]
    params.hostnames = ["127.0.0.1"]
    params.port = 0
    params.api_keys = [options["key"]]
    params.ui = params.endpoint_slots = False
    params.cache_ram_mib = 1024  # for earlier prompts; the default is 8 GB
    # A repair mostly copies its prompt. Where the last four tokens occur there, the next seven are checked at once.
    params.speculative.types = [xllamacpp.common_speculative_type.COMMON_SPECULATIVE_TYPE_NGRAM_SIMPLE]
    params.speculative.ngram_simple.size_n, params.speculative.ngram_simple.size_m = 4, 7
    return params


def _exit_with_parent() -> None:
    """Exit when stdin is closed, which happens however the parent ends, even by SIGKILL."""
    while os.read(0, 1):
        pass
    os._exit(0)


if __name__ == "__main__":
    main()
