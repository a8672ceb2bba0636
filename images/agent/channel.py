"""Messages to and from the host: two lengths, a JSON object, and a blob."""

from __future__ import annotations

import json
import os
import struct

TYPE_CHECKING = False  # importing `typing` would slow every boot
if TYPE_CHECKING:
    from typing import Any

# After a reset the line may hold half a message, so the host skips all that comes before this.
GREETING = b"\0testbed-agent\0"

_LENGTHS = struct.Struct("<II")
_CHUNK = 32768  # the most that a virtio port moves at once


class Channel:
    """The guest's end of the connection to the host."""

    def __init__(self, reading: int, writing: int) -> None:
        self.fd = reading
        self._writing = writing

    def greet(self) -> None:
        self._write(GREETING)

    def send(self, message: dict[str, object], blob: bytes = b"") -> None:
        header = json.dumps(message).encode()
        self._write(_LENGTHS.pack(len(header), len(blob)) + header + blob)

    def receive(self) -> tuple[dict[str, Any], bytes]:
        header, blob = _LENGTHS.unpack(self._read(_LENGTHS.size))
        return json.loads(self._read(header)), self._read(blob)

    def _write(self, data: bytes) -> None:
        view = memoryview(data)
        while view:
            view = view[os.write(self._writing, view[:_CHUNK]) :]

    def _read(self, count: int) -> bytes:
        data = bytearray()
        while len(data) < count:
            chunk = os.read(self.fd, min(count - len(data), _CHUNK))
            if not chunk:
                raise EOFError("the host hung up")
            data += chunk
        return bytes(data)
