"""Installing aider in its own virtual environment, and running it against a model on loopback."""

import json
import os
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from benchmarks.tools import install_tool

VERSION = "0.86.2"

# aider has no option for the number of attempts. And `--yes-always` would let a model write anywhere.
_LAUNCHER = """
import sys
from aider.coders import Coder
from aider.main import main
Coder.max_reflections = int(sys.argv.pop(1)) - 1
Coder.allowed_to_edit = lambda self, path: self.abs_root_path(path) in self.abs_fnames
sys.exit(main())
"""
_QUIET = (
    "--no-check-update --no-analytics --no-show-release-notes --no-show-model-warnings --no-detect-urls "
    "--no-suggest-shell-commands --no-auto-lint --no-git --no-pretty --no-fancy-input --map-tokens 0 --yes-always "
    "--max-chat-history-tokens 1000000"  # otherwise aider spends model calls on summarising the chat
)


def install() -> Path:
    """Install aider unless it is installed, and return the path of its Python."""
    return install_tool("aider-chat", VERSION, ">=3.10,<3.13")


@dataclass(frozen=True)
class Aider:
    """An installed aider, with the model that it is to use."""

    python: Path
    home: Path
    model: str
    base: str
    key: str = "none"
    window: int = 8192
    reply_tokens: int = 1024

    def run(self, project: Path, message: str, files: Sequence[str], test_command: str, attempts: int) -> str:
        """Run aider on a project, and return its output. `files` are the arguments that name the files to use."""
        name = f"openai/{self.model}"
        self.home.mkdir(parents=True, exist_ok=True)
        # Without these aider would fetch litellm's catalogue, and let a small model fill its whole window.
        limits = {"max_input_tokens": self.window, "max_output_tokens": self.reply_tokens}
        metadata = {name: {**limits, "litellm_provider": "openai", "mode": "chat"}}
        (self.home / ".aider.model.metadata.json").write_text(json.dumps(metadata))
        model_settings = [{"name": name, "edit_format": "whole", "extra_params": {"max_tokens": self.reply_tokens}}]
        (self.home / ".aider.model.settings.yml").write_text(json.dumps(model_settings))
        command = [
            *(str(self.python), "-I", "-c", _LAUNCHER, str(attempts), *_QUIET.split()),
            *("--model", name, "--openai-api-base", self.base, "--auto-test", "--test-cmd", test_command),
            *("--chat-history-file", str(self.home / "chat.md"), "--input-history-file", str(self.home / "input")),
            *("--message", message, *files),
        ]
        environment = {
            "PATH": os.environ["PATH"],
            "HOME": str(self.home),
            "OPENAI_API_KEY": self.key,
            "LITELLM_LOCAL_MODEL_COST_MAP": "True",
            "BROWSER": "true",  # aider offers to open its manual, and --yes-always accepts
            **{name: value for name, value in os.environ.items() if name.startswith("DOCKER_")},
        }
        process = subprocess.run(command, cwd=project, env=environment, stdin=subprocess.DEVNULL, capture_output=True)
        output = (process.stdout + process.stderr).decode(errors="replace")
        if process.returncode:
            raise SystemExit(f"aider ended with {process.returncode}:\n{output[-2000:]}")
        return output
