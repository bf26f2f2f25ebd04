"""Runs cargo in a job, with the dependencies that the install compiled and what earlier jobs compiled.

run_cargo.py log COMMANDS    run each list of arguments in the JSON array, with its output in OUT/cargo-N.log
run_cargo.py run FILE ARG... build and run the program whose root is FILE
run_cargo.py describe BUILDS write the `cfg` options of each build in the JSON array to OUT/cfg-N and OUT/features-N
run_cargo.py seed            prepare the workspace for a `cargo` command of the user's
"""

import fcntl
import hashlib
import json
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import suppress
from io import BufferedReader
from pathlib import Path
from typing import Any, NoReturn, cast

PROJECT, DEPS, CACHE, OUT = (
    Path(os.environ.get(f"SANDBOX_{name}", ".")) for name in ("PROJECT", "DEPS", "CACHE", "OUT")
)
LINKED_FILE = re.compile(r"/deps/[^/]+\.(?:rlib|rmeta|so|dylib)$|/build/[^/]+/build[-_]script[-_][^/.]+$")


class BuildCache:
    """A target folder in CACHE, with the modification times that the sources had when it was built.

    Cargo rebuilds what is newer than its outputs, and a job's files are all new. So a file gets its earlier time back,
    but only if nothing other than the content of Rust files has changed: a build script or a macro may read any file.
    """

    def __init__(self, root: Path) -> None:
        self.folder = CACHE / f"cargo-{hashlib.sha256(bytes(root)).hexdigest()[:8]}"
        self.target = self.folder / "target"
        self._record = self.folder / "sources.json"
        self._sources: dict[str, tuple[str, int]] = {}

    def open(self) -> None:
        """Prepare the target folder and the sources' times. Until `save`, the next job would rebuild the project."""
        before = {}
        with suppress(OSError, ValueError):
            before = json.loads(self._record.read_bytes())
        self._record.unlink(missing_ok=True)
        if not (self.folder / "seeded").exists():
            shutil.rmtree(self.target, ignore_errors=True)
            seed_target(self.target)
            (self.folder / "seeded").touch()
        digests = {path: hashlib.sha256(Path(path).read_bytes()).hexdigest() for path in project_files()}
        changed = {path for path, digest in digests.items() if path not in before or before[path][0] != digest}
        if before.keys() == digests.keys() and all(path.endswith(".rs") for path in changed):
            for path in digests.keys() - changed:
                os.utime(path, ns=(before[path][1], before[path][1]))
        self._sources = {path: (digest, os.stat(path).st_mtime_ns) for path, digest in digests.items()}

    def save(self) -> None:
        """Record the sources after a build, unless it wrote among them: then it has to run in the next job as well."""
        times = {path: os.stat(path).st_mtime_ns for path in project_files()}
        if times == {path: time for path, (_, time) in self._sources.items()}:
            self._record.write_text(json.dumps(self._sources))


def project_files() -> Iterator[str]:
    for folder, folders, names in os.walk(PROJECT):
        if "CACHEDIR.TAG" in names:  # a target folder
            folders.clear()
            continue
        paths = (f"{folder}/{name}" for name in names if name != "Cargo.lock")
        yield from (path for path in paths if not os.path.islink(path) and os.path.isfile(path))


def seed_target(target: Path) -> None:
    """Fill a target folder from the install's. The large files are links, because a job's disk is memory."""

    def link_or_copy(source: str, destination: str) -> None:
        mode = os.stat(source).st_mode
        if LINKED_FILE.search(source) and mode & 0o200:  # rustc refuses to replace a write-protected file
            os.symlink(source, destination)
        else:
            shutil.copy2(source, destination)
            os.chmod(destination, mode | 0o200)

    if (DEPS / "target").is_dir():
        shutil.copytree(DEPS / "target", target, symlinks=True, copy_function=link_or_copy)
    target.mkdir(parents=True, exist_ok=True)


def workspace_root() -> Path | None:
    """Return the root of the workspace for which crates were installed, after giving it the install's lock file."""
    if "SELFCORRECT_CARGO_ROOT" not in os.environ:
        return None
    root = PROJECT / os.environ["SELFCORRECT_CARGO_ROOT"]
    if root.is_dir() and not os.path.lexists(root / "Cargo.lock") and (DEPS / "Cargo.lock").is_file():
        shutil.copyfile(DEPS / "Cargo.lock", root / "Cargo.lock")
    return root


def cargo_environment(target: Path) -> dict[str, str]:
    terminal = {"CARGO_TERM_COLOR": "never", "CARGO_TERM_QUIET": "false", "CARGO_TERM_VERBOSE": "false"}
    return {**os.environ, **terminal, "CARGO_TARGET_DIR": str(target), "SELFCORRECT_CARGO_SEEDED": "1"}


def parse_message(line: bytes) -> dict[str, Any]:
    with suppress(ValueError):
        if line.startswith(b'{"reason":'):
            return dict(json.loads(line))
    return {}


def log_commands(commands: list[list[str]]) -> int:
    root = workspace_root() or Path.cwd()
    cache = BuildCache(root)
    cache.open()
    target = cache.target
    if not os.path.lexists(root / "target"):  # some tests look for their programs there
        (target := root / "target").symlink_to(cache.target)
    status = 0
    for number, arguments in enumerate(commands):
        pipes: dict[str, Any] = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        with (
            open(OUT / f"cargo-{number}.log", "wb", buffering=0) as log,
            subprocess.Popen(["cargo", *arguments], env=cargo_environment(target), **pipes) as cargo,
        ):
            assert cargo.stdout
            artifacts = []
            for line in cargo.stdout:
                log.write(line)
                message = parse_message(line)
                if message.get("reason") == "compiler-artifact":
                    artifacts.append(message)
                elif message.get("reason") == "build-finished":
                    cache.save()
                    break
            with open(OUT / "compiled", "a", encoding="utf-8", errors="replace") as listing:
                listing.writelines(f"{path}\n" for path in compiled_files(artifacts, root))
            while chunk := cast(BufferedReader, cargo.stdout).read1():  # an unfinished line names the running test
                log.write(chunk)
        status = status or cargo.returncode
    return status if status >= 0 else 128 - status


def compiled_files(artifacts: list[dict[str, Any]], root: Path) -> set[str]:
    """Return the files that rustc read for the project's crates, from the `.d` file beside each output."""
    files = set()
    for artifact in artifacts:
        if not artifact["target"]["src_path"].startswith(f"{PROJECT}/"):
            continue
        files.add(artifact["target"]["src_path"])
        for output in map(Path, artifact["filenames"][:1]):
            # Cargo gives programs a second name, without the hash.
            pattern = f"{output.stem.replace('-', '_')}-*"
            twins = (*output.parent.glob(pattern), *output.parent.glob(f"deps/{pattern}"))
            for path in (output, *(twin for twin in twins if twin.samefile(output))):
                for stem in {path.stem, path.stem.removeprefix("lib")}:
                    with suppress(OSError):
                        names = re.findall(
                            r"^([^#\n].*):$", os.fsdecode(path.with_name(f"{stem}.d").read_bytes()), re.M
                        )
                        files |= {os.path.normpath(root / name.replace("\\ ", " ")) for name in names}
    return files


def describe_builds(builds: list[tuple[list[str], list[str], str | None]]) -> int:
    """Ask cargo for the options of each build, given its selection, its target and its RUSTFLAGS. Nothing is built."""
    workspace_root()
    for number, (selection, target, rustflags) in enumerate(builds):
        env = cargo_environment(Path(os.environ["TMPDIR"], "cargo-describe"))
        if rustflags is not None:
            env["RUSTFLAGS"] = rustflags
        # Cargo's own command also applies the flags in its configuration files, but is not stable yet.
        options = output_of(
            ["cargo", "rustc", "-Zunstable-options", "--print", "cfg", *target], {**env, "RUSTC_BOOTSTRAP": "1"}
        ) or output_of(["rustc", "--print", "cfg", *target, *env.get("RUSTFLAGS", "").split()], env)
        features = output_of(["cargo", "tree", "--prefix=none", "--format={p}|{f}", *selection, *target], env)
        (OUT / f"cfg-{number}").write_bytes(options)
        (OUT / f"features-{number}").write_bytes(features)
    return 0


def output_of(command: list[str], env: dict[str, str]) -> bytes:
    result = subprocess.run(command, env=env, stdin=subprocess.DEVNULL, capture_output=True)
    return b"" if result.returncode else result.stdout


def run_program(file: Path, arguments: list[str]) -> NoReturn:
    """Build a program without showing warnings, and replace this process with it."""
    file = file.resolve()
    package = next((folder for folder in file.parents if (folder / "Cargo.toml").is_file()), None)
    if package is None or not package.is_relative_to(PROJECT):
        program = os.path.join(os.environ["TMPDIR"], f"rust-{file.stem}")
        if status := subprocess.call(["rustc", "--edition=2021", "-Awarnings", "-o", program, file]):
            sys.exit(status)
        os.execv(program, [file.stem, *arguments])
    # A pipeline starts several programs at once. The lock ends with the exec.
    fcntl.flock(os.open(CACHE, os.O_RDONLY), fcntl.LOCK_EX)
    cache = BuildCache(workspace_root() or package)
    cache.open()
    kind = "--examples" if "examples" in file.relative_to(package).parts else "--bins"
    command = ["cargo", "build", kind, "--message-format=json-render-diagnostics"]
    env = cargo_environment(cache.target)
    build = subprocess.run(command, cwd=package, env=env, stdin=subprocess.DEVNULL, capture_output=True)
    if build.returncode:
        sys.stderr.buffer.write(build.stderr)
        sys.exit(build.returncode)
    cache.save()
    programs = [message for message in map(parse_message, build.stdout.splitlines()) if message.get("executable")]
    if len(programs) > 1:
        programs = [message for message in programs if file.samefile(message["target"]["src_path"])]
    if not programs:
        sys.exit(f"{file} is not the root of a program: it has to be src/main.rs, or in src/bin.")
    os.execv(programs[0]["executable"], [programs[0]["target"]["name"], *arguments])


def main(mode: str, arguments: list[str]) -> int:
    if mode == "log":
        return log_commands(json.loads(arguments[0]))
    if mode == "describe":
        return describe_builds(json.loads(arguments[0]))
    if mode == "run":
        run_program(Path(arguments[0]), arguments[1:])
    # A command may change sources between two builds, so it does not share the cache.
    if (root := workspace_root()) and not os.path.lexists(root / "target"):
        seed_target(root / "target")
    return 0


if __name__ == "__main__":
    try:
        sys.exit(main(sys.argv[1], sys.argv[2:]))
    except FileNotFoundError as error:
        if error.filename not in ("cargo", "rustc"):
            raise
        sys.stderr.write(f"{error.filename}: command not found\n")
        sys.exit(127)
