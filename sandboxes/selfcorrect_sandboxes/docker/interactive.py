"""A container for an interactive program, such as a coding agent.

Files are copied in and out, and nothing of the host is mounted.
"""

import io
import socket
import tarfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import PurePosixPath
from tempfile import TemporaryFile
from typing import Any

from docker import APIClient
from docker.utils.socket import STDERR

from ..installation import InstallManager
from ..interactive import TERMINAL_COLUMNS, TERMINAL_LINES, ProcessSpec
from ..protocol import File, Limits, SandboxUnavailable
from . import custom_image
from .container import NOBODY, create_hardened_container
from .daemon import DAEMON_ERRORS, connect, describe_error
from .transport import ContainerTransport

_TERMINAL_SCRIPT = f'stty -echo -icanon cols {TERMINAL_COLUMNS} rows {TERMINAL_LINES}; exec "$@"'
_KILLED_EXIT_CODE = 137


class ArchiveTooLarge(Exception):
    """The folder to copy out of a container is over the size limit."""


class InteractiveContainer:
    """A hardened container in which interactive programs can be started.

    Its first process only reads the host's connection, so the container ends however the host process ends.
    """

    def __init__(self, image: str, network: str, limits: Limits, offline: bool, notify: Callable[[str], None]) -> None:
        try:
            daemon = connect()
        except SandboxUnavailable as error:  # drop the advice to use the local sandbox, which cannot run an image
            reason = str(getattr(error, "reason", error)).partition(": start it")[0]
            raise SandboxUnavailable(f"--agent-image needs Docker. {reason.rstrip('.')}.") from error
        self._api, self._image = daemon.api, image
        with self._translate_errors():
            image_id = custom_image.resolve_image_id(self._api, image, InstallManager(offline, notify))
            self._id = create_hardened_container(
                daemon,
                image_id,
                name_prefix="selfcorrect-agent",
                entrypoint=["cat"],
                command=["-"],
                network=network,
                limits=limits,
            )["Id"]
            self._control_pipe = ContainerTransport(self._api, self._id)
            try:
                self._control_pipe.start()
            except BaseException:
                self.close()
                raise

    def copy_in(self, files: Mapping[str, File]) -> None:
        """Write the files, by absolute path. They and their parent folders belong to the container's user."""
        folders = {folder for path in files for folder in PurePosixPath(path).parents[:-1]}
        with self._translate_errors(), TemporaryFile() as archive:
            with tarfile.open(fileobj=archive, mode="w") as tar:
                for folder in sorted(folders):
                    tar.addfile(_tar_entry(str(folder), tarfile.DIRTYPE, 0o755))
                for path, file in files.items():
                    entry = _tar_entry(path, tarfile.SYMTYPE if file.link else tarfile.REGTYPE, 0o644)
                    entry.mode |= 0o111 if file.executable else 0
                    if file.link:
                        entry.linkname = file.data.decode(errors="surrogateescape")
                    else:
                        entry.size = len(file.data)
                    tar.addfile(entry, io.BytesIO(file.data))
            archive.seek(0)
            self._api.put_archive(self._id, "/", archive)

    def copy_out(self, folder: str, max_bytes: int) -> dict[str, File]:
        """Return the files in `folder`, by relative path. Nothing is unpacked on the host, so no link is followed.

        Raises:
            ArchiveTooLarge: They take more than `max_bytes`.
        """
        files: dict[str, File] = {}
        total = 0
        with self._translate_errors(), TemporaryFile() as archive:
            for chunk in self._api.get_archive(self._id, folder)[0]:
                archive.write(chunk)
                if archive.tell() > max_bytes:
                    raise ArchiveTooLarge
            archive.seek(0)
            with tarfile.open(fileobj=archive) as tar:
                for entry in tar:
                    path = entry.name.partition("/")[2]
                    if entry.issym():
                        files[path] = File(entry.linkname.encode(errors="surrogateescape"), link=True)
                    elif (entry.isfile() or entry.islnk()) and (content := tar.extractfile(entry)):
                        data = content.read()
                        total += len(data)  # counted again, because a hard link takes no room in the archive
                        if total > max_bytes:
                            raise ArchiveTooLarge
                        files[path] = File(data, executable=bool(entry.mode & 0o100))
        return {path: file for path, file in files.items() if path and ".." not in path.split("/")}

    def has_program(self, program: str) -> bool:
        """Return whether the container's shell finds `program`."""
        with self._translate_errors():
            return _run_shell(self._api, self._id, 'command -v "$1"', program) == 0

    def start(self, spec: ProcessSpec) -> "_ContainerProcess":
        """Start a program in the container."""
        with self._translate_errors():
            return _ContainerProcess(self._api, self._id, spec)

    def close(self) -> None:
        self._control_pipe.close()

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except DAEMON_ERRORS as error:
            raise SandboxUnavailable(
                f"The container of {self._image} failed ({describe_error(error)}): "
                "check the network's name, and that the image has `sh` and `cat`."
            ) from error


class _ContainerProcess:
    """An `InteractiveProcess` that runs through `docker exec`."""

    def __init__(self, api: APIClient, container: str, spec: ProcessSpec) -> None:
        self._api, self._container, self._is_terminal = api, container, spec.terminal
        command = list(spec.command)
        if spec.terminal:
            script = _TERMINAL_SCRIPT if spec.takes_input else f"{_TERMINAL_SCRIPT} </dev/null"
            command = ["sh", "-c", script, "sh", *command]
        self._exec = api.exec_create(
            container,
            command,
            stdin=spec.takes_input,
            tty=spec.terminal,
            environment=dict(spec.variables),
            workdir=spec.folder,
        )["Id"]
        self._attached: Any = api.exec_start(self._exec, tty=spec.terminal, socket=True)
        self._socket: Any = getattr(self._attached, "_sock", self._attached)
        self._socket.settimeout(None)

    def output(self) -> Iterator[tuple[bytes, bool]]:
        # Read the response's buffer, not the socket: output that arrived with the HTTP headers is already in it.
        stream = self._attached._response.raw._fp.fp
        try:
            while self._is_terminal and (data := stream.read1(2**16)):
                yield data, False
            while len(header := stream.read(8)) == 8:
                yield stream.read(int.from_bytes(header[4:])), header[0] == STDERR
        finally:
            self._attached._response.close()
            self._socket.close()

    def write(self, data: bytes) -> None:
        self._socket.sendall(data)

    def end_input(self) -> None:
        self._socket.shutdown(socket.SHUT_WR)

    def close(self) -> int:
        code = None
        with suppress(*DAEMON_ERRORS):
            code = self._api.exec_inspect(self._exec)["ExitCode"]
            _run_shell(self._api, self._container, "kill -s KILL -- -1")  # all in the container but its first process
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        return _KILLED_EXIT_CODE if code is None else int(code)


def _run_shell(api: APIClient, container: str, script: str, *arguments: str) -> int:
    exec_id = api.exec_create(container, ["sh", "-c", script, "sh", *arguments])["Id"]
    api.exec_start(exec_id)
    return int(api.exec_inspect(exec_id)["ExitCode"] or 0)


def _tar_entry(path: str, kind: bytes, mode: int) -> tarfile.TarInfo:
    entry = tarfile.TarInfo(path.lstrip("/"))
    entry.type, entry.mode, entry.uid, entry.gid = kind, mode, NOBODY, NOBODY
    return entry
