"""One-shot and resampling: plain requests, with no loop and no feedback."""

import ast
import itertools
import re
import sys
from contextlib import suppress

import httpx

from benchmarks.humaneval.arena import Answers, Arena
from benchmarks.humaneval.judge import passes
from benchmarks.humaneval.replies import Account, chunk_of, text_of
from benchmarks.humaneval.tasks import Task

TEMPERATURE = 0.8
REPLY_TOKENS = 768
_BLOCK = re.compile(r"```[^\n]*\n(.*?)(```|\Z)", re.S)


def run_sampling(arena: Arena, budget: float) -> Answers:
    """Take a greedy sample for every task, then resample the failing ones until the model has had `budget` seconds."""
    account = arena.enter("sampling", budget) / "account.jsonl"
    account.unlink(missing_ok=True)  # after a stop it starts over, from the cache
    arena.proxy.account = Account(account, arena.tasks)
    answers = Answers({})
    unsolved = list(arena.tasks)
    for turn in itertools.count():
        for task in list(unsolved):
            if turn and arena.proxy.spent().seconds >= budget:
                return answers
            tree = task.tree_with(_program(task, _ask(arena, task, turn)))
            if passes(tree, task.visible, arena.sandbox):
                unsolved.remove(task)
            if not turn or task not in unsolved:
                answers.trees[task.number] = tree
        print(f"  sample {turn + 1}: {len(unsolved)} of {len(arena.tasks)} still fail", file=sys.stderr)
        if not unsolved:
            break
    return answers


def _question(task: Task) -> str:
    order, code = ("Fix the bug in", task.buggy) if task.buggy else ("Complete", task.stub)
    return (
        f"{order} the Python function `{task.function}`.\n\n```python\n{code.strip()}\n```\n\n"
        f"It must pass this test:\n\n```python\n{task.visible}```\n\nReply with the whole function in one code block."
    )


def _ask(arena: Arena, task: Task, turn: int) -> str:
    """Request one sample. Stop reading once the function is complete, as selfcorrect does."""
    request = {
        "model": arena.model,
        "messages": [{"role": "user", "content": _question(task)}],
        "temperature": TEMPERATURE if turn else 0,
        "seed": arena.seed * 1000 + turn,
        "max_tokens": REPLY_TOKENS,
        "stream": True,
    }
    url, headers = f"{arena.proxy.url}/chat/completions", {"Authorization": f"Bearer {arena.proxy.key}"}
    problem = "the reply broke off"
    for _ in range(3):
        text = ""
        with (
            suppress(httpx.TransportError),
            httpx.stream("POST", url, json=request, headers=headers, timeout=900, trust_env=False) as response,
        ):
            if not response.is_success:
                problem = response.read().decode(errors="replace")
                continue
            for chunk in map(chunk_of, response.iter_lines()):
                text += text_of(chunk)
                has_ended = any(choice.get("finish_reason") for choice in chunk.get("choices") or ())
                if has_ended or any(end and f"def {task.function}(" in code for code, end in _BLOCK.findall(text)):
                    return text
    raise SystemExit(f"The model gave no reply for task {task.number}: {problem}")


def _program(task: Task, reply: str) -> str:
    """Extract a solution leniently: add the task's imports and helpers, and drop the reply's tests and prints."""
    blocks = [code for code, _ in _BLOCK.findall(reply)] or [reply]
    code = next((block for block in blocks if f"def {task.function}(" in block), blocks[0])
    with suppress(SyntaxError, ValueError):
        kept = (ast.FunctionDef, ast.ClassDef, ast.Import, ast.ImportFrom, ast.Assign, ast.AnnAssign)
        code = "\n".join(ast.unparse(node) for node in ast.parse(code).body if isinstance(node, kept))
    return f"{task.stub}\n{code}\n"
