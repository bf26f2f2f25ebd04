"""Finds a graphics card that the built-in server cannot use, because the installed llama.cpp is built without it."""

import re
import subprocess
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_NVIDIA_CARDS = Path("/proc/driver/nvidia/gpus")
_DRM_CARDS = Path("/sys/class/drm")
_MIN_VIDEO_MEMORY = 3 * 2**30
"""A card with less is usually part of the processor, and no faster than it."""
_LIST_DEVICES = "import xllamacpp; print(*(device['type'].name for device in xllamacpp.get_device_info()))"
_SECONDS = 60


def describe_unused_gpu() -> str | None:
    """Return a warning with the remedy if the machine has a graphics card that the built-in server would not use."""
    card, build = next(_find_cards(), ("", ""))
    if not card or _llama_cpp_sees_gpu():
        return None
    return (
        f"It runs on the processor, because the installed xllamacpp cannot use your {card}. "
        f"Install its {build} or Vulkan build, as xllamacpp's README shows, or run the model on Ollama."
    )


def _find_cards() -> Iterator[tuple[str, str]]:
    """Yield each card that has a Linux driver, with the build of llama.cpp for it. The build for macOS has Metal."""
    for path in sorted(_NVIDIA_CARDS.glob("*/information")):
        with suppress(OSError):
            name = re.search(r"^Model:[ \t]*(\S.*)", path.read_text(errors="replace"), re.M)
            yield name[1].strip() if name else "NVIDIA card", "CUDA"
    for path in _DRM_CARDS.glob("card*/device/mem_info_vram_total"):  # only AMD's driver has this file
        with suppress(OSError, ValueError):
            if int(path.read_text()) >= _MIN_VIDEO_MEMORY:
                yield "AMD card", "ROCm"


def _llama_cpp_sees_gpu() -> bool:
    """Ask in a child process, since a build for a GPU loads the card's driver."""
    with suppress(subprocess.TimeoutExpired):
        command = (sys.executable, "-P", "-c", _LIST_DEVICES)
        return b"GPU" in subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=_SECONDS).stdout
    return False
