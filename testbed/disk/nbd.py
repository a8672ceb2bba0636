"""An NBD server on a Unix socket, with as much of the protocol as QEMU needs.

It answers requests in order, so a flush covers exactly the writes that came before it. Any disk error that
was not injected is stored in `failure` before the guest sees it.
"""

import errno
import socket
import struct
import threading
import time
from contextlib import suppress
from io import BufferedReader
from pathlib import Path
from typing import Protocol

from testbed.base import limits
from testbed.disk.overlay import ReadableDisk
from testbed.errors import HostError
from testbed.trace.format import WritableDisk

_OPTION_MAGIC = b"IHAVEOPT"
_FIXED_NEWSTYLE, _NO_ZEROES = 1, 2
_OPTION = struct.Struct(">8sII")
_OPTION_REPLY = struct.Struct(">QIII")
_OPTION_REPLY_MAGIC = 0x3E889045565A9
_OPT_ABORT, _OPT_INFO, _OPT_GO = 2, 6, 7
_REP_ACK, _REP_INFO, _REP_UNSUPPORTED = 1, 3, (1 << 31) + 1
_EXPORT_FLAGS = 1 | 4 | 8 | 32 | 64  # has flags; takes FLUSH, FUA, TRIM and WRITE_ZEROES

_REQUEST = struct.Struct(">IHHQQI")
_REQUEST_MAGIC = 0x25609513
_REPLY = struct.Struct(">IIQ")
_REPLY_MAGIC = 0x67446698
_READ, _WRITE, _DISCONNECT, _FLUSH, _TRIM, _ZEROES = 0, 1, 2, 3, 4, 6
_FUA = 1
_PAYLOAD_BYTES = 32 * limits.MiB


class Device(ReadableDisk, WritableDisk, Protocol):
    """A disk that the server can offer to a guest."""


class InjectedError(Exception):
    """Raised by a device that answers EIO on purpose."""


class _Disconnected(Exception):
    """The client closed the connection, or failed the handshake."""


def _bad_request(request: str) -> HostError:
    return HostError(f"the guest's disk was sent {request}, which it cannot serve. Check the hypervisor.")


class NbdServer:
    """Serves one device to one client at a time, in a thread of its own."""

    def __init__(self, path: Path, device: Device) -> None:
        self.failure: Exception | None = None  # the first error on the host's side
        self.last_request = 0.0
        self._device = device
        self._closed = False
        self._lock = threading.Lock()
        self._client: socket.socket | None = None
        self._listener = socket.socket(socket.AF_UNIX)
        self._listener.bind(str(path))
        self._listener.listen()
        self._thread = threading.Thread(target=self._serve, name="nbd", daemon=True)
        self._thread.start()

    def insert(self, device: Device) -> None:
        """Swap the disk. Once this returns, the old one gets no more requests."""
        with self._lock:
            self._device = device

    def close(self) -> None:
        self._closed = True
        for end in (self._listener, self._client):
            if end:
                with suppress(OSError):
                    end.shutdown(socket.SHUT_RDWR)
        self._thread.join(5)
        self._listener.close()

    def _serve(self) -> None:
        while True:
            try:
                self._client, _ = self._listener.accept()
            except OSError as error:
                self._fail(error)
                return
            with self._client as client:
                self._serve_client(client)

    def _serve_client(self, client: socket.socket) -> None:
        try:
            with client.makefile("rb") as stream:
                self._negotiate(client, stream)
                while True:
                    self._answer(client, stream)
        except (ConnectionError, _Disconnected):
            pass
        except Exception as error:  # QEMU turns a lost connection into EIO
            self._fail(error)

    def _fail(self, error: Exception) -> None:
        if not self._closed:
            self.failure = self.failure or error

    def _negotiate(self, client: socket.socket, stream: BufferedReader) -> None:
        client.sendall(b"NBDMAGIC" + _OPTION_MAGIC + struct.pack(">H", _FIXED_NEWSTYLE | _NO_ZEROES))
        _exactly(stream, 4)
        while True:
            magic, option, length = _OPTION.unpack(_exactly(stream, _OPTION.size))
            if magic != _OPTION_MAGIC or length > 64 * limits.KiB or option == _OPT_ABORT:
                raise _Disconnected
            _exactly(stream, length)
            replies = [(_REP_UNSUPPORTED, b"")]
            if option in (_OPT_INFO, _OPT_GO):
                export = struct.pack(">HQH", 0, self._device.size, _EXPORT_FLAGS)
                replies = [(_REP_INFO, export), (_REP_ACK, b"")]
            for kind, data in replies:
                client.sendall(_OPTION_REPLY.pack(_OPTION_REPLY_MAGIC, option, kind, len(data)) + data)
            if option == _OPT_GO:
                return

    def _answer(self, client: socket.socket, stream: BufferedReader) -> None:
        magic, flags, command, cookie, offset, length = _REQUEST.unpack(_exactly(stream, _REQUEST.size))
        if magic != _REQUEST_MAGIC or (command == _WRITE and length > _PAYLOAD_BYTES):
            raise _bad_request("a malformed or oversized request")
        if command == _DISCONNECT:
            raise _Disconnected
        data = _exactly(stream, length) if command == _WRITE else b""
        self.last_request = time.monotonic()
        try:
            with self._lock:
                error, reply = 0, self._perform(command, offset, length, data, bool(flags & _FUA))
        except InjectedError:
            error, reply = errno.EIO, b""
        except Exception as failure:
            self._fail(failure)
            error, reply = errno.EIO, b""
        client.sendall(_REPLY.pack(_REPLY_MAGIC, error, cookie) + reply)

    def _perform(self, command: int, offset: int, length: int, data: bytes, fua: bool) -> bytes:
        device, fits = self._device, length and offset + length <= self._device.size
        if command == _FLUSH:
            device.flush()
        elif fits and command == _READ and length <= _PAYLOAD_BYTES:
            return device.read(offset, length)
        elif fits and command == _WRITE:
            device.write(offset, data, fua)
        elif fits and command in (_TRIM, _ZEROES):
            device.zero(offset, length, fua, trim=command == _TRIM)
        else:
            raise _bad_request(f"NBD command {command} for {length:,} bytes at {offset:,}")
        return b""


def _exactly(stream: BufferedReader, count: int) -> bytes:
    data = stream.read(count)
    if len(data) < count:
        raise _Disconnected
    return data
