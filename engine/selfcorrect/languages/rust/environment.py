"""Plans the environment of a Rust component: its toolchain, and the install that fetches and compiles its crates."""

import hashlib
import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cache
from importlib import resources

from selfcorrect.core.tree import Tree, parent_folders
from selfcorrect.dependencies.environment import DefaultLimits, EnvironmentRequest, EnvironmentSpec
from selfcorrect.dependencies.install_errors import InstallErrorPatterns
from selfcorrect.languages.rust import manifests
from selfcorrect.languages.rust.manifests import LOCK, MANIFEST, Table, join, table
from selfcorrect.languages.rust.registries import read_user_registries
from selfcorrect_sandboxes import DEPS, PYTHON, Environment, File, Install, InstallStep
from selfcorrect_sandboxes.host_programs import find_program
from selfcorrect_sandboxes.protocol import GIB

DEFAULT_IMAGE = "rust:1"
DRIVER = "selfcorrect-cargo"
"""The name on PATH of `drivers/run_cargo.py`."""

_LIMITS = DefaultLimits(timeout=120, memory=6 * GIB, disk=4 * GIB, processes=1024)
# The target folder is in memory, so it is kept small. The install needs the same values, or cargo would build again.
_BUILD_VARIABLES = {"CARGO_INCREMENTAL": "0", "CARGO_PROFILE_DEV_DEBUG": "1"}
_VERSION = re.compile(r"1\.\d+(?:\.\d+)?")
_STUB = File(b'compile_error!("only the dependencies are built here");\n')
_PACKAGE_KEYS = ("name", "edition", "rust-version", "resolver", "links", "workspace")
_IRRELEVANT_TABLES = ("lints", "badges", "metadata", *manifests.TARGET_FOLDERS)
_DRIVER_SCRIPT = '#!/bin/sh\nexec "$SANDBOX_PYTHON" -I -S "${0%/*}/../run_cargo.py" "$@"\n'
# Stands before the real cargo on PATH, so that the user's own commands get the compiled dependencies too.
_CARGO_WRAPPER = f"""#!/bin/sh
[ -n "$SELFCORRECT_CARGO_SEEDED" ] || {DRIVER} seed
IFS=:
for folder in $PATH; do
  [ -x "$folder/cargo" ] && ! [ "$folder/cargo" -ef "$0" ] && exec "$folder/cargo" "$@"
done
echo "cargo: command not found" >&2
exit 127
"""
_ERRORS = InstallErrorPatterns(
    unreachable=r"(?:Could(?: not|n't) (?:resolve|connect)|Failed to connect|failed to resolve address"
    r"|SSL (?:peer )?cert|Timeout was reached|error sending request|no token found|token rejected|got 40[13])[^\n(]*",
    packages={
        r"no matching package (?:named `|found\n\s*searched package name: `)([^`]+)`": "the registry has no crate {}",
        r"failed to select a version for (?:the requirement )?`([^` ]+)": "no version of {} meets the requirements",
        r"(?:failed to verify the checksum of|checksum for) `([^` ]+)": "{} does not match its checksum in Cargo.lock",
    },
    # The last cause is the most specific one.
    error_line=r"^error: (?![\s\S]*^Caused by:).*|(?<=^Caused by:\n  )(?![\s\S]*^Caused by:).*",
)


@dataclass(frozen=True)
class Toolchain:
    """What a `rust-toolchain` file asks for."""

    file: str
    channel: str
    components: list[str]
    targets: list[str]

    def is_met_by(self, version: str) -> bool:
        """Return whether a stable release is this toolchain."""
        return self.channel == "stable" or f"{version}.".startswith(f"{self.channel}.")


def resolve_environment(project: Tree, request: EnvironmentRequest) -> EnvironmentSpec:
    """Return the image, the install and the limits for the component at `request.root`."""
    toolchain = _find_toolchain(project, request.root)
    is_pinned = toolchain and _VERSION.fullmatch(toolchain.channel)
    environment = Environment(
        image=request.image or (f"rust:{toolchain.channel}" if toolchain and is_pinned else DEFAULT_IMAGE),
        programs=() if request.image and not _is_official(request.image) else ("cargo",),
        site=(("run_cargo.py", _driver("run_cargo")), (f"bin/{DRIVER}", File(_DRIVER_SCRIPT.encode(), True))),
        keeps_cache=not request.test_command,
    )
    if request.image and request.test_command and not _is_official(request.image):
        return EnvironmentSpec(environment, limits=_LIMITS)  # the user's image holds what the command needs
    notices: tuple[str, ...] = ()
    if toolchain and request.sandbox != "docker":
        cargo = find_program("cargo")
        if cargo and not toolchain.is_met_by(cargo.version):
            notices = (
                f"{toolchain.file} asks for Rust {toolchain.channel}, but the {request.sandbox} sandbox has only your "
                f"default toolchain, {cargo.version}. Use Docker for the exact one.",
            )
        toolchain = None
    root = manifests.workspace_root(project, request.root)
    variables = {**_BUILD_VARIABLES, "SELFCORRECT_CARGO_ROOT": root}
    if toolchain or _needs_crates(project, root):
        environment = replace(environment, install=_plan_install(project, request, toolchain))
        variables |= {"CARGO_HOME": f"{DEPS}/cargo", "CARGO_NET_OFFLINE": "true"}
    return EnvironmentSpec(environment, notices, variables, limits=_LIMITS)


def _is_official(image: str) -> bool:
    return image.partition(":")[0] == "rust"


@cache
def _driver(name: str) -> File:
    return File(resources.files("selfcorrect.languages.rust.drivers").joinpath(f"{name}.py").read_bytes())


def _folders_up_from(folder: str) -> list[str]:
    return list(dict.fromkeys([folder, *reversed(parent_folders(folder)), ""]))


def _find_toolchain(tree: Tree, root: str) -> Toolchain | None:
    paths = (join(folder, name) for folder in _folders_up_from(root) for name in manifests.TOOLCHAIN_FILES)
    if not (path := next(filter(tree.is_text, paths), None)):
        return None
    settings = table(manifests.read_toml(tree, path), "toolchain") or {"channel": tree.text(path).strip()}
    channel = str(settings.get("channel", ""))
    components, targets = (manifests.strings(settings.get(key)) for key in ("components", "targets"))
    return Toolchain(path, channel if re.fullmatch(r"\w[\w.-]*", channel) else "stable", components, targets)


def _config_files(tree: Tree, root: str) -> list[str]:
    paths = (join(folder, name) for folder in _folders_up_from(root) for name in manifests.CONFIG_FILES)
    return [path for path in paths if path in tree]


def _package_folders(tree: Tree, root: str) -> list[str]:
    """Return the folders of the manifests that cargo reads for the workspace at `root`."""
    folders = [folder for folder in manifests.workspace_members(tree, root) if join(folder, MANIFEST) in tree]
    for folder in folders:  # the list grows
        related = dict.fromkeys((*manifests.path_dependencies(tree, folder), manifests.workspace_root(tree, folder)))
        folders += [other for other in related if other not in folders]
    return folders


def _needs_crates(tree: Tree, root: str) -> bool:
    """Return whether the workspace depends on crates that are not in the project."""
    configs = (manifests.read_toml(tree, path) for path in _config_files(tree, root))
    sources = (table(source) for config in configs for source in table(config, "source").values())
    if any("directory" in source or "local-registry" in source for source in sources):
        return False  # they are vendored
    for folder in _package_folders(tree, root):
        manifest = manifests.read_manifest(tree, folder)
        is_unreadable = not manifest and "dependencies" in tree.text(join(folder, MANIFEST))
        if is_unreadable or any(
            not {"path", "workspace"} & {*table(each)} for each in manifests.dependencies(manifest)
        ):
            return True
    return False


def _plan_install(project: Tree, request: EnvironmentRequest, toolchain: Toolchain | None) -> Install:
    """Plan the install. It compiles only the crates of the user's own tree, and fetches those that a candidate adds."""
    trusted, root = request.trusted, manifests.workspace_root(project, request.root)
    # A candidate's configuration could name programs for cargo to run.
    config = Tree({path: trusted[path] for path in _config_files(trusted, root)})
    base_key = _dependency_key(trusted, root)
    has_base = _needs_crates(trusted, root)
    differs = _needs_crates(project, root) and (not has_base or _dependency_key(project, root) != base_key)
    base = _skeleton(trusted, root).with_files(config).moved_into("base") if has_base else Tree()
    candidate = _skeleton(project, root).with_files(config).moved_into("candidate") if differs else Tree()
    registries = read_user_registries(request.indexes)
    plan = {
        "toolchain": toolchain and {key: getattr(toolchain, key) for key in ("channel", "components", "targets")},
        "config": registries.config,
        "fetch": [join(name, root) for name, files in (("base", base), ("candidate", candidate)) if files],
        "compile": has_base and join("base", root),
        "base": [base_key, config.digest],  # stands for the unkeyed inputs in the cache key
    }
    return Install(
        name="Rust crates",
        steps=(InstallStep((PYTHON, "-I", "install_crates.py", json.dumps(plan))),),
        variables=tuple(_BUILD_VARIABLES.items()),
        inputs=(
            ("install_crates.py", _driver("install_crates")),
            ("bin/cargo", File(_CARGO_WRAPPER.encode(), executable=True)),
            *candidate.items(),
        ),
        unkeyed_inputs=tuple(base.items()),
        path=("bin", "toolchain"),
        access=registries.access,
        explain=_ERRORS.explain,
        memory=8 * GIB,
    )


def _skeleton(tree: Tree, root: str) -> Tree:
    """Return the workspace's manifests and lock file, with a source that does not compile for each target."""
    files = {path: tree[path] for path in (join(root, LOCK),) if path in tree}
    for folder in _package_folders(tree, root):
        files[join(folder, MANIFEST)] = tree[join(folder, MANIFEST)]
        files |= dict.fromkeys(_target_files(tree, folder), _STUB)
    return Tree(files)


def _target_files(tree: Tree, folder: str) -> Iterator[str]:
    manifest, targets = manifests.read_manifest(tree, folder), manifests.package_targets(tree, folder)
    if not manifest:
        yield from (join(folder, path) for path in tree.subtree(folder) if path.endswith(".rs"))
    yield from (target.path for target in targets)
    if script := manifests.build_script(tree, folder):
        yield script
    if not any(target.kind in ("lib", "bin") for target in targets):  # it is not written yet
        yield join(folder, "src/lib.rs")


def _dependency_key(tree: Tree, root: str) -> str:
    """Return a hash of all that decides which crates are fetched, and how they are compiled."""
    folders = _package_folders(tree, root)
    parts: dict[str, object] = {}
    for folder in folders:
        manifest = manifests.read_manifest(tree, folder)
        parts[folder] = _without_own_versions(manifest) if manifest else tree.text(join(folder, MANIFEST))
        # A patch applies only if its version fits.
        if "patch" in manifest or "replace" in manifest:
            parts["versions"] = [
                table(manifests.read_manifest(tree, each), "package").get("version") for each in folders
            ]
    lock = manifests.read_toml(tree, join(root, LOCK))
    locked = [package for package in manifests.tables(lock.get("package")) if "source" in package]
    parts[LOCK] = [locked, lock.get("metadata")] if lock else tree.text(join(root, LOCK))
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()[:24]


def _without_own_versions(value: Table, key: str = "") -> Table:
    """Return a manifest's table without descriptions, targets, and the versions of the project's own packages."""
    if key == "package":
        return {name: value[name] for name in _PACKAGE_KEYS if name in value}
    dropped = _IRRELEVANT_TABLES if key in ("", "workspace") else ("version",) if "path" in value else ()
    return {
        name: _without_own_versions(item, name if key in ("", "workspace") else "-")
        if isinstance(item, Mapping)
        else item
        for name, item in value.items()
        if name not in dropped
    }
