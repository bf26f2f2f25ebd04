"""The program that serves a model. A process of its own, so that llama.cpp's logs and crashes stay there.

It reads its options as a line of JSON, answers with its address, and lives for as long as its stdin is open.
"""

import json
import os
import sys
import threading
from typing import Any

OPENMP_SPIN_COUNT = "1000"
"""OpenMP's threads spin as they wait for each other. At its default, a busy machine slows replies tenfold."""


def main() -> None:
    options = json.loads(sys.stdin.readline())
    answer = os.dup(1)
    os.dup2(2, 1)
    watcher = threading.Thread(target=_exit_with_host, daemon=True)
    watcher.start()

    os.environ.setdefault("GOMP_SPINCOUNT", OPENMP_SPIN_COUNT)
    import xllamacpp  # type: ignore[import-untyped]

    server = xllamacpp.Server(build_parameters(xllamacpp, options))
    os.write(answer, f"{server.listening_address}\n".encode())
    watcher.join()


def build_parameters(xllamacpp: Any, options: dict[str, Any]) -> Any:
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


def _exit_with_host() -> None:
    """The system closes the pipe however the host ends, SIGKILL included."""
    while os.read(0, 1):
        pass
    os._exit(0)


if __name__ == "__main__":
    main()
