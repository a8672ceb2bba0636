"""A guest's serial console. Only its end is kept, since a guest may print for ever."""

import re
import socket
import threading
from contextlib import suppress
from pathlib import Path

from testbed.base import text

_KEPT_BYTES = 256 * 1024
_UNRELATED_TO_DISK = re.compile(rb"Kernel panic - not syncing: (Attempted to kill init|.*memory)")


class Console:
    """Collects a guest's console output from a Unix socket, and detects a kernel panic in it."""

    def __init__(self, path: Path) -> None:
        self._tail = b""
        self._listener = socket.socket(socket.AF_UNIX)
        self._listener.bind(str(path))
        self._listener.listen()
        threading.Thread(target=self._read, name="console", daemon=True).start()

    @property
    def text(self) -> str:
        return text.decode(self._tail)

    @property
    def panicked(self) -> bool:
        return re.search(rb"Kernel panic - not syncing.*\n", self._tail) is not None

    @property
    def oopsed(self) -> bool:
        return self.panicked and not _UNRELATED_TO_DISK.search(self._tail)

    def summary(self) -> str:
        """Return the console's last lines, without the registers and stack frames of a panic."""
        lines = self.text.replace("\r", "").split("\n")
        noise = re.compile(r"\[[ \d.]+\] ( |R[A-Z\d]{2}: [\da-f]{16}|(CS|FS|CR2|Code|RSP):)")
        return text.tail("\n".join(line for line in lines if not noise.match(line)), 25)

    def close(self) -> None:
        with suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _read(self) -> None:
        with suppress(OSError), self._listener.accept()[0] as connection:
            while data := connection.recv(65536):
                self._tail = (self._tail + data)[-_KEPT_BYTES:]
