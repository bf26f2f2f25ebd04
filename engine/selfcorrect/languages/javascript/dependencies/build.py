"""Decides whether a component's tests need a build, and plans it.

They do if they load, directly or through other files, something that a script of the project makes. Tests that run
from source, through an alias or an export condition, need none.
"""

import posixpath
import re
import shlex
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property, lru_cache

from selfcorrect.core.tree import Tree, is_inside, parent_folders
from selfcorrect.core.verdict import Finding
from selfcorrect.dependencies.environment import Build, EnvironmentRequest
from selfcorrect.languages.javascript.dependencies.manifests import (
    NPM_NAME,
    NpmManifests,
    folder_and_parents,
    package_requirements,
    package_scripts,
    read_text,
)
from selfcorrect.languages.javascript.frozen import frozen_files
from selfcorrect.languages.javascript.package_json import join_path
from selfcorrect.languages.javascript.test_discovery import SUFFIXES, find_files_with_tests, find_test_files
from selfcorrect.parsers.compiler_output import parse_compile_errors

# Text search is enough here, and parsing every file that the tests reach would cost more than a short suite.
_COMMENT = re.compile(rb"^\s*(?://|/?\*).*", re.M)
_IMPORT = re.compile(
    rb"""(?:^[ \t]*(?:(?:import|export)\b(?! type\b)[^"'`;=]*?|\}[ \t]*)\bfrom|^[ \t]*import|\b(?:require|import)\()"""
    rb"""\s*["']([^"'\n]+)["']""",
    re.M,
)
_ASKS_FOR_BUILD = re.compile(
    rb"""\b(?:npm|pnpm|yarn|bun) (?:run )?((?:build|compile|generate|codegen)[\w:-]*)[\\`"']* (?:first|before)\b"""
)
_RESOLVER_SETTINGS = re.compile(r"(?:^|/)(?:vite|vitest|jest)[\w.-]*\.(?:[cm]?[jt]s|json)$")
_READS_TSCONFIG_PATHS = re.compile(r"(?i)tsconfig-?paths|pathsToModuleNameMapper|\btsx\b|\bbun test\b")
_OUTPUT_FOLDERS = ("dist", "build", "out")
_NODE_CONDITIONS = ("node", "import", "require", "default")
_SUFFIXES = ("", *SUFFIXES, ".json", ".node")

_COMPILE_SCRIPTS = ("build", "compile", "prepare", "prepack", "prepublish")
_GENERATE_SCRIPTS = ("generate", "codegen", "gen", "postinstall", "prepare", "build")
_HOOK_INSTALLER = re.compile(r"(?:npx )?(?:husky|simple-git-hooks|lefthook|patch-package)\b[^&;]*")
_RUNS_IN_MEMBERS = re.compile(r"\b(?:turbo|nx|lerna|foreach)\b|\s(?:-r|--recursive|--filter|--workspaces)\b")
_ADDON = "binding.gyp"
_MARKER = "Building in "
# With Node's own headers, node-gyp needs no network.
_USE_LOCAL_HEADERS = 'node=$(node -p process.execPath); export npm_config_nodedir="${node%/*/*}"'


def plan_build(manifests: NpmManifests, request: EnvironmentRequest, command: str) -> Build | None:
    """Return the build that the tests of the component at `request.root` need, or None.

    Args:
        command: The package manager, which runs the scripts.
    """
    packages = manifests.packages.items()
    tree = manifests.tree
    if request.image and request.test_command:  # the user has taken charge
        return None
    if not any(
        package_scripts(each).keys() - {"test"} or join_path(folder, _ADDON) in tree for folder, each in packages
    ):
        return None
    planner = _BuildPlanner(manifests, request.root, request.test_command)
    steps = planner.steps()
    if not steps:
        return None
    lines = ["set -e", *([_USE_LOCAL_HEADERS] if any(join_path(folder, _ADDON) in tree for folder, _ in steps) else [])]
    for folder, script in steps:
        run = f"{command} run {shlex.quote(script)}" if script else "npm exec --offline -c 'node-gyp rebuild'"
        lines += [f"echo {shlex.quote(_MARKER + (folder or '.'))}", f"(cd {shlex.quote(f'./{folder}')} && {run} 2>&1)"]
    root = request.root
    whole = Build(
        ("sh", "-c", "\n".join(lines)),
        tree,
        env={"CI": "true", "NO_COLOR": "1", "HUSKY": "0"},
        protected=frozenset(join_path(root, path) for path in frozen_files(tree.subtree(root)) if not _is_output(path)),
        parse_errors=_parse_errors,
    )
    return replace(whole, inputs=_likely_inputs(manifests, with_tests=planner.runs_compiled_tests()), fallback=whole)


def _likely_inputs(manifests: NpmManifests, *, with_tests: bool) -> Tree:
    """Return the workspace's files, and the files in the folders above it, such as a shared tsconfig."""
    tree, above = manifests.tree, set(folder_and_parents(manifests.root))
    tests = set() if with_tests else set(find_test_files(tree)).intersection(find_files_with_tests(tree))
    outside = [folder for folder in manifests.packages if not is_inside(folder, manifests.root)]

    def is_input(path: str) -> bool:
        return posixpath.dirname(path) in above or any(is_inside(path, each) for each in (manifests.root, *outside))

    return Tree({path: file for path, file in tree.items() if path not in tests and is_input(path)})


def _parse_errors(output: str, tree: Tree) -> list[Finding]:
    """Find the errors of the last script, whose paths are relative to its own package."""
    folder, _, last = output.rpartition(_MARKER)[2].partition("\n")
    folder = "" if folder == "." else folder
    own = [error.moved_into(folder) for error in parse_compile_errors(last, tree.subtree(folder))]
    return own or parse_compile_errors(last, tree)


class _BuildPlanner:
    """Follows the imports of a component's tests, and collects the scripts that make what they load."""

    def __init__(self, manifests: NpmManifests, component: str, test_command: str | None) -> None:
        self._manifests, self._tree, self._component = manifests, manifests.tree, component
        self._names = manifests.folders_by_name()
        self._home = self._owner(join_path(component, "package.json"))
        self._test_commands = self._with_called_scripts(test_command or "pretest test", self._home)
        self._needed: dict[str, dict[str, None]] = {}

    def steps(self) -> list[tuple[str, str]]:
        """Return the folder and the script of each step, dependencies first. The script "" stands for node-gyp."""
        tests = [
            join_path(self._component, path) for path in find_files_with_tests(self._tree.subtree(self._component))
        ]
        self._follow_imports(tests)
        self._find_paths_in_text(tests)
        self._find_requested_scripts(tests)
        for folder in {self._home, *self._needed}:
            self._need_addon(folder)
        ordered: dict[str, None] = {}
        for folder in sorted(self._needed):
            self._add_with_dependencies(folder, ordered, ())
        steps = ((folder, script) for folder in ordered for script in self._needed.get(folder, ()))
        return [step for step in steps if not self._is_run_by_tests(*step)]

    def runs_compiled_tests(self) -> bool:
        """Return whether a test command names an output folder, as `node --test dist` does."""
        commands = (self._with_called_scripts("test", folder) for folder in self._manifests.packages)
        folders = "|".join((*_OUTPUT_FOLDERS, "lib"))
        return any(re.search(rf"[\s\"'/](?:{folders})\b", each) for each in (self._test_commands, *commands))

    def _follow_imports(self, files: list[str]) -> None:
        queue, seen = list(files), set(files)
        for path in queue:  # the list grows
            for specifier in _specifiers(self._tree[path].data):
                found = self._resolve(path, specifier)
                if found and found not in seen and found.endswith(SUFFIXES):
                    seen.add(found)
                    queue.append(found)

    def _resolve(self, importer: str, specifier: str) -> str | None:
        """Return the source file that an import loads. If it loads a file that must be made, record that instead."""
        if specifier.partition("/")[0] in (".", ".."):
            path = join_path(posixpath.dirname(importer), specifier)
            is_package = path in self._manifests.packages and not self._find_file(path, as_folder=False)
            return self._load_package(path, ".") if is_package else self._load_file(path, is_entry=False)
        if specifier.startswith("#"):
            owner = self._owner(importer)
            return self._load_targets(owner, self._manifests.packages[owner].get("imports"), specifier)
        match = re.match(rf"({NPM_NAME})(/.*)?$", specifier)
        if not match or match[1] not in self._names or self._is_aliased(match[1]):
            return None
        self._need_addon(self._names[match[1]])
        return self._load_package(self._names[match[1]], f".{match[2] or ''}")

    def _load_package(self, folder: str, subpath: str) -> str | None:
        package = self._manifests.packages[folder]
        if exports := package.get("exports"):
            has_subpaths = isinstance(exports, dict) and any(key.startswith(".") for key in exports)
            return self._load_targets(folder, exports if has_subpaths else {".": exports}, subpath)
        if subpath == "." and isinstance(main := package.get("main"), str):
            return self._load_file(join_path(folder, main), is_entry=True)
        return self._load_file(join_path(folder, subpath), is_entry=False)

    def _load_targets(self, folder: str, table: object, key: str) -> str | None:
        """Load the file that an `exports` or `imports` table has for `key`."""
        entries = table if isinstance(table, dict) else {}
        for pattern in sorted(entries, key=lambda pattern: (pattern != key, -len(pattern))):
            if match := re.fullmatch(re.escape(pattern).replace(r"\*", "(.*)"), key):
                target = next(self._active_targets(entries[pattern]), "")
                path = join_path(folder, target.replace("*", match[1]) if match.groups() else target)
                return self._load_file(path, is_entry=True) if target.startswith("./") else None
        return None

    def _active_targets(self, value: object) -> Iterator[str]:
        if isinstance(value, str):
            yield value
        elif isinstance(value, list):
            yield from (target for each in value for target in self._active_targets(each))
        elif isinstance(value, dict):
            for condition, each in value.items():
                is_named = re.search(rf"""(?:["']|--conditions[ =]|-C ){re.escape(condition)}\b""", self._settings)
                is_vite = condition == "development" and "vitest" in self._test_commands
                if condition in _NODE_CONDITIONS or is_vite or (is_named and condition != "types"):
                    yield from self._active_targets(each)

    def _load_file(self, path: str, *, is_entry: bool) -> str | None:
        found, owner = self._find_file(path), self._owner(f"{path}/")
        if self._is_compiled(found or path, owner):  # a committed output may be out of date
            self._need(owner, _COMPILE_SCRIPTS)
        elif found:
            return found
        elif is_entry:
            self._need(owner, _COMPILE_SCRIPTS)
        elif self._is_generated(path, owner):
            name = posixpath.basename(path)
            scripts = package_scripts(self._manifests.packages[owner])
            naming = [script for script, text in scripts.items() if name in text and re.search("gen|build", script)]
            is_beside_entry = any(posixpath.dirname(entry) in parent_folders(path) for entry in self._entries(owner))
            self._need(owner, (*naming, *(_COMPILE_SCRIPTS if is_beside_entry else ()), *_GENERATE_SCRIPTS))
        return None

    def _find_file(self, path: str, *, as_folder: bool = True) -> str | None:
        stems = (path, re.sub(r"\.[cm]?jsx?$", "", path), *([join_path(path, "index")] if as_folder else []))
        return next((stem + suffix for stem in stems for suffix in _SUFFIXES if stem + suffix in self._tree), None)

    def _is_compiled(self, path: str, owner: str) -> bool:
        """Return whether a path is in its package's output folder. A committed `build` folder holds scripts."""
        out_dir = re.search(
            r'^[^/\n]*"outDir"\s*:\s*"([^"]+)"', read_text(self._tree, join_path(owner, "tsconfig.json")), re.M
        )
        folders = [join_path(owner, name) for name in ("dist", *([out_dir[1]] if out_dir else []))]
        folders += (
            join_path(owner, name) for name in _OUTPUT_FOLDERS if join_path(owner, name) not in self._tree.folders
        )
        is_output = any(is_inside(f"{path}/", folder) for folder in folders if folder != owner)
        return is_output and not (path in self._tree and path.endswith((".ts", ".tsx")))

    def _is_generated(self, path: str, owner: str) -> bool:
        """Return whether a missing file is one that a script makes, and not one that is still to be written."""
        if re.search(r"(?i)generated|[./]gen[./]", path):
            return True
        for folder in folder_and_parents(posixpath.dirname(path)):
            names = (
                posixpath.relpath(path or ".", folder or ".") + suffix for suffix in ("", ".js", ".ts", "/index.js")
            )
            patterns = read_text(self._tree, join_path(folder, ".gitignore")).splitlines()
            if patterns and Tree.from_paths(names).matching(patterns):
                return not re.search(r"(?i)\.env|local|secret", posixpath.basename(path))
        return path in self._entries(owner)

    def _entries(self, folder: str) -> list[str]:
        """Return the files of a package's `main` and `bin` that are missing."""
        package = self._manifests.packages[folder]
        commands = package.get("bin")
        values = (package.get("main"), *(commands.values() if isinstance(commands, dict) else [commands]))
        paths = (join_path(folder, value) for value in values if isinstance(value, str))
        return [path for path in paths if not self._find_file(path)]

    def _find_paths_in_text(self, tests: list[str]) -> None:
        """Record the outputs that the tests name as paths, as those that start a command-line program do."""
        home = self._home
        for entry in self._entries(home):
            parts = posixpath.relpath(entry, home or ".").split("/")
            regex = re.compile(r"""["'`, /]+""".join(map(re.escape, parts)).encode())
            if len(parts) > 1 and any(regex.search(self._tree[path].data) for path in tests):
                self._need(home, _COMPILE_SCRIPTS)
        for word in re.findall(r"""(?:node|mocha|ava|tap|tape|jest)\b[^&;|\n]*""", self._test_commands):
            paths = (
                join_path(home, each.strip("\"'"))
                for each in re.sub(r"--(?!test\b)[\w-]+[ =]\S+", "", word).split()[1:]
            )
            if any(self._is_compiled(path, home) for path in paths):
                self._need(home, _COMPILE_SCRIPTS)
        extended = re.search(r'"extends"\s*:\s*"(\./\.[^"]+)"', read_text(self._tree, join_path(home, "tsconfig.json")))
        if extended and join_path(home, extended[1]) not in self._tree:  # as SvelteKit and Nuxt generate it
            self._need(home, ("postinstall", "prepare"))

    def _find_requested_scripts(self, tests: list[str]) -> None:
        """Record the scripts that the tests ask for, in a message or a comment such as "Run `npm run build` first"."""
        for path in tests:
            for script in _ASKS_FOR_BUILD.findall(self._tree[path].data):
                owner, name = self._owner(path), script.decode()
                has_script = name in package_scripts(self._manifests.packages[owner])
                self._need(owner if has_script else self._manifests.root, (name,))

    def _need(self, folder: str, choices: tuple[str, ...]) -> None:
        """Record the first of the scripts that the package has. The root may build for a member that has none."""
        for owner in dict.fromkeys((folder, self._manifests.root)):
            scripts = package_scripts(self._manifests.packages[owner])
            real = (name for name in choices if _HOOK_INSTALLER.sub("", scripts.get(name, "")).strip(" &;"))
            script = next(real, None)
            if script and (owner == folder or not _RUNS_IN_MEMBERS.search(scripts[script])):
                self._needed.setdefault(owner, {})[script] = None
                return

    def _need_addon(self, folder: str) -> None:
        if join_path(folder, _ADDON) in self._tree:
            script = "install" if "install" in package_scripts(self._manifests.packages[folder]) else ""
            self._needed[folder] = {script: None} | self._needed.get(folder, {})

    def _add_with_dependencies(self, folder: str, ordered: dict[str, None], above: tuple[str, ...]) -> None:
        """Add a package after the members that it depends on, whose outputs it needs to compile and to run."""
        if folder in ordered or folder in above:
            return
        for name, _ in package_requirements(self._manifests.packages[folder]):
            if name in self._names:
                self._need_addon(self._names[name])
                self._load_package(self._names[name], ".")
                self._add_with_dependencies(self._names[name], ordered, (*above, folder))
        ordered[folder] = None

    def _is_run_by_tests(self, folder: str, script: str) -> bool:
        """Return whether the test command itself does a step, as in `npm run build && jest` or `tsc && jest`."""
        commands = self._test_commands
        if any(_RUNS_IN_MEMBERS.search(each) and " build" in each for each in re.split("[&;\n]", commands)):
            return True
        if folder != self._home:
            return False
        text = package_scripts(self._manifests.packages[folder]).get(script, "node-gyp")
        runs_tsc = re.fullmatch(r"tsc\b[^&;]*", text) and re.search(r"\btsc\b(?![^&;\n]*--noEmit)", commands)
        is_same_tsc = runs_tsc and '"noEmit"' not in read_text(self._tree, join_path(folder, "tsconfig.json"))
        return bool(is_same_tsc or re.search(rf"(?:^|[\s;&]){re.escape(text)}\s*(?:$|[;&])", commands, re.M))

    def _with_called_scripts(self, command: str, folder: str) -> str:
        """Return a command with the texts of the scripts that it may call, one to a line."""
        scripts, lines = package_scripts(self._manifests.packages[folder]), [f"run {command}"]
        for line in lines:  # the list grows
            calls = re.findall(r"\b(?:npm|pnpm|yarn|bun|run|run-[sp]|npm-run-all)\b([^&;|]*)", line)
            for word in " ".join(calls).split():
                lines += [scripts.pop(name) for name in (f"pre{word}", word) if name in scripts]
        return "\n".join(lines)

    @cached_property
    def _settings(self) -> str:
        """The text of all that may tell the test runner where to find a package."""
        members = (folder for folder in self._manifests.packages if is_inside(folder, self._component))
        folders = {*folder_and_parents(self._component), *members}
        own = (path for path in self._tree if _RESOLVER_SETTINGS.search(path) and posixpath.dirname(path) in folders)
        jest = self._manifests.packages[self._home].get("jest", "")
        return "\n".join([self._test_commands, str(jest), *map(self._tree.text, own)])

    @cached_property
    def _alias_settings(self) -> str:
        text = self._settings if re.search(r"alias|moduleNameMapper", self._settings) else ""
        if _READS_TSCONFIG_PATHS.search(self._settings):
            folders = folder_and_parents(self._component)
            paths = (join_path(folder, name) for folder in folders for name in ("tsconfig.json", "tsconfig.base.json"))
            text += "".join(self._tree.text(path).partition('"paths"')[2] for path in paths)
        return text

    def _is_aliased(self, name: str) -> bool:
        """Return whether the runner's settings map a package's name, or its whole scope, to other files."""
        scope = rf"|{re.escape(name.partition('/')[0])}\\?/[(*$]" if name.startswith("@") else ""
        pattern = rf"""["'`^/](?:{re.escape(name)}[\\"'`$(/]{scope})|\b{re.escape(name)}:"""
        return bool(re.search(pattern, re.sub(r"(?m)\bname:.*|^import .*", "", self._alias_settings)))

    def _owner(self, path: str) -> str:
        """Return the folder of the package that holds a path."""
        folders = (folder for folder in reversed(parent_folders(path)) if folder in self._manifests.packages)
        return next(folders, self._manifests.root)


@lru_cache(maxsize=4096)
def _specifiers(source: bytes) -> tuple[str, ...]:
    found = _IMPORT.findall(_COMMENT.sub(b"", source))
    return tuple(specifier.decode(errors="replace").partition("?")[0] for specifier in dict.fromkeys(found))


def _is_output(path: str) -> bool:
    return path.partition("/")[0] in _OUTPUT_FOLDERS
