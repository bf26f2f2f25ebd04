"""A stream's start and end, in bounded memory."""


class Capture:
    def __init__(self, limit: int) -> None:
        self._head_size = limit // 2
        self._tail_size = limit - self._head_size
        self._head = bytearray()
        self._tail = bytearray()
        self._cut = 0

    def add(self, data: bytes) -> None:
        room = self._head_size - len(self._head)
        self._head += data[:room]
        self._tail += data[room:]
        excess = max(0, len(self._tail) - self._tail_size)
        del self._tail[:excess]
        self._cut += excess

    def text(self) -> str:
        mark = f"\n[... {self._cut} bytes cut ...]\n".encode() if self._cut else b""
        return (self._head + mark + self._tail).decode(errors="replace")
