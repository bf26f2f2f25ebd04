"""A container for an attended program. Files are copied in and out, and nothing of the host is mounted."""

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

_ON_TERMINAL = f'stty -echo -icanon cols {TERMINAL_COLUMNS} rows {TERMINAL_LINES}; exec "$@"'
_KILLED = 137


class ArchiveTooLarge(Exception):
    pass


class InteractiveContainer:
    """Its first process only reads our connection, so that the container ends when we do, however that happens."""

    def __init__(self, image: str, network: str, limits: Limits, offline: bool, notify: Callable[[str], None]) -> None:
        try:
            daemon = connect()
        except SandboxUnavailable as error:  # drop the advice to use the local sandbox, which cannot run an image
            reason = str(getattr(error, "reason", error)).partition(": start it")[0]
            raise SandboxUnavailable(f"--agent-image needs Docker. {reason.rstrip('.')}.") from error
        self._api, self._image = daemon.api, image
        with self._explained():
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
            self._lifeline = ContainerTransport(self._api, self._id)
            try:
                self._lifeline.start()
            except BaseException:
                self.close()
                raise

    def copy_in(self, files: Mapping[str, File]) -> None:
        """Paths are absolute. The files and the folders above them become the program's own."""
        folders = {folder for path in files for folder in PurePosixPath(path).parents[:-1]}
        with self._explained(), TemporaryFile() as archive:
            with tarfile.open(fileobj=archive, mode="w") as tar:
                for folder in sorted(folders):
                    tar.addfile(_entry(str(folder), tarfile.DIRTYPE, 0o755))
                for path, file in files.items():
                    entry = _entry(path, tarfile.SYMTYPE if file.link else tarfile.REGTYPE, 0o644)
                    entry.mode |= 0o111 * file.executable
                    if file.link:
                        entry.linkname = file.data.decode(errors="surrogateescape")
                    else:
                        entry.size = len(file.data)
                    tar.addfile(entry, io.BytesIO(file.data))
            archive.seek(0)
            self._api.put_archive(self._id, "/", archive)

    def copy_out(self, folder: str, most: int) -> dict[str, File]:
        """What `folder` holds, up to `most` bytes. It is never unpacked, so its links lead nowhere."""
        files: dict[str, File] = {}
        with self._explained(), TemporaryFile() as archive:
            for piece in self._api.get_archive(self._id, folder)[0]:
                if archive.write(piece) and archive.tell() > most:
                    raise ArchiveTooLarge
            archive.seek(0)
            with tarfile.open(fileobj=archive) as tar:
                for entry in tar:
                    path = entry.name.partition("/")[2]
                    if entry.issym():
                        files[path] = File(entry.linkname.encode(errors="surrogateescape"), link=True)
                    elif (entry.isfile() or entry.islnk()) and (content := tar.extractfile(entry)):
                        if (most := most - len(data := content.read())) < 0:  # hard links are free in an archive
                            raise ArchiveTooLarge
                        files[path] = File(data, executable=bool(entry.mode & 0o100))
        return {path: file for path, file in files.items() if path and ".." not in path.split("/")}

    def has_program(self, program: str) -> bool:
        with self._explained():
            return _run(self._api, self._id, 'command -v "$1"', program) == 0

    def start(self, launch: ProcessSpec) -> "_ContainerProcess":
        with self._explained():
            return _ContainerProcess(self._api, self._id, launch)

    def close(self) -> None:
        self._lifeline.close()

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except DAEMON_ERRORS as error:
            raise SandboxUnavailable(
                f"The container of {self._image} failed ({describe_error(error)}): check the network's name, and that the "
                "image has `sh` and `cat`."
            ) from error


class _ContainerProcess:
    def __init__(self, api: APIClient, container: str, launch: ProcessSpec) -> None:
        self._api, self._container, self._is_terminal = api, container, launch.terminal
        script = _ON_TERMINAL if launch.takes_input else f"{_ON_TERMINAL} </dev/null"
        self._exec = api.exec_create(
            container,
            [*(("sh", "-c", script, "sh") if launch.terminal else ()), *launch.command],
            stdin=launch.takes_input,
            tty=launch.terminal,
            environment=dict(launch.variables),
            workdir=launch.folder,
        )["Id"]
        self._attached: Any = api.exec_start(self._exec, tty=launch.terminal, socket=True)
        self._socket: Any = getattr(self._attached, "_sock", self._attached)
        self._socket.settimeout(None)

    def output(self) -> Iterator[tuple[bytes, bool]]:
        # Not the socket itself: what came along with the HTTP headers is in this buffer already.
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
            _run(self._api, self._container, "kill -s KILL -- -1")  # all in the container but its first process
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        return _KILLED if code is None else int(code)


def _run(api: APIClient, container: str, script: str, *arguments: str) -> int:
    started = api.exec_create(container, ["sh", "-c", script, "sh", *arguments])["Id"]
    api.exec_start(started)
    return int(api.exec_inspect(started)["ExitCode"] or 0)


def _entry(path: str, kind: bytes, mode: int) -> tarfile.TarInfo:
    entry = tarfile.TarInfo(path.lstrip("/"))
    entry.type, entry.mode, entry.uid, entry.gid = kind, mode, NOBODY, NOBODY
    return entry
