"""The first code to run in a sandbox, which imports the runner from source text."""

import sys

if sys.hexversion < 0x030B0000:  # an environment may bring an older one
    sys.exit("the runner needs Python 3.11 or later")
if sys.path[:1] == [""]:
    del sys.path[0]  # added by `python -c`

import importlib
from importlib.machinery import ModuleSpec
from types import ModuleType

PACKAGE = "_sandbox_runner"


class SourceImporter:
    """An import finder and loader for modules whose source is held in memory."""

    def __init__(self, sources: dict[str, str]) -> None:
        self._sources = {f"{PACKAGE}.{name}".removesuffix(".__init__"): text for name, text in sources.items()}

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name not in self._sources:
            return None
        return ModuleSpec(name, self, is_package=name == PACKAGE)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        exec(compile(self._sources[module.__name__], f"<{module.__name__}>", "exec"), vars(module))


def boot(sources: dict[str, str], settings: object) -> None:
    """Import the runner from `sources`, remove it from `sys.modules` so that jobs cannot import it, and start it."""
    importer = SourceImporter(sources)
    sys.meta_path.insert(0, importer)
    server = importlib.import_module(f"{PACKAGE}.server")
    sys.meta_path.remove(importer)
    for name in [name for name in sys.modules if name.partition(".")[0] == PACKAGE]:
        del sys.modules[name]
    server.main(settings)
