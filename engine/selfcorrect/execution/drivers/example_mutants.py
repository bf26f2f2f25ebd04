"""The driver that loads what `>>>` examples import, and then tries many edits against them."""

import sys
from typing import Any

from .mutants import MutantTester
from .progress_log import put_project_on_path
from .run_examples import run_example


def main(args: dict[str, Any]) -> int:
    """Try the edits in `args["mutants"]`, and write each outcome to the progress log."""
    put_project_on_path(args["roots"])
    sys.argv = ["example"]
    examples = {example["id"]: example for example in args["examples"]}
    namespace: dict[str, Any] = {"__name__": "example"}
    for example in examples.values():
        is_import = example["source"].startswith(("import ", "from "))
        exec(f"{example['imports']}\n{example['source'] if is_import else ''}", namespace)
    passed: dict[str, bool] = {}

    def passes(test: str, *, alone: bool = False) -> bool:
        """Return whether the example passes. Those before it run first, because it may build on them."""
        outcomes, names = ({}, dict(namespace)) if alone else (passed, namespace)
        for name, example in examples.items():
            if test not in outcomes and name not in outcomes:
                outcomes[name] = run_example(example, names) is None
        return outcomes[test]

    MutantTester(args["mutants"], passes, dict.fromkeys(examples)).run()
    return 0
