"""An NBD server on a Unix socket, with one export under any name, simple replies, and no TLS.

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
from testbed.errors import HostError, is_full
from testbed.trace.format import WritableDisk

_OPTION_MAGIC = b"IHAVEOPT"
_FIXED_NEWSTYLE, _NO_ZEROES = 1, 2
_OPTION = struct.Struct(">8sII")
_OPTION_REPLY = struct.Struct(">QIII")
_OPTION_REPLY_MAGIC = 0x3E889045565A9
_OPT_EXPORT_NAME, _OPT_ABORT, _OPT_LIST, _OPT_INFO, _OPT_GO = 1, 2, 3, 6, 7
_REP_ACK, _REP_SERVER, _REP_INFO = 1, 2, 3
_REP_UNSUPPORTED, _REP_INVALID = (1 << 31) + 1, (1 << 31) + 3
_EXPORT = struct.Struct(">QH")  # size, flags
_EXPORT_FLAGS = 1 | 4 | 8 | 32 | 64  # has flags; takes FLUSH, FUA, TRIM and WRITE_ZEROES

_REQUEST = struct.Struct(">IHHQQI")
_REQUEST_MAGIC = 0x25609513
_REPLY = struct.Struct(">IIQ")
_REPLY_MAGIC = 0x67446698
_READ, _WRITE, _DISCONNECT, _FLUSH, _TRIM, _ZEROES = 0, 1, 2, 3, 4, 6
_FUA, _NO_HOLE = 1, 2
_PAYLOAD_BYTES = 32 * limits.MiB


class Device(ReadableDisk, WritableDisk, Protocol):
    """A disk that the server can offer to a guest."""


class InjectedError(Exception):
    """Raised by a device that answers EIO on purpose."""


class _Disconnected(Exception):
    """The client closed the connection, or failed the handshake."""


class _BadRequest(HostError):
    """A request that no guest should cause. `code` is the error that the protocol gives it."""

    def __init__(self, request: str, code: int = errno.EINVAL) -> None:
        super().__init__(f"the guest's disk was sent {request}, which it cannot serve. Check the hypervisor.")
        self.code = code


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
        flags = int.from_bytes(_exactly(stream, 4))
        if flags & ~(_FIXED_NEWSTYLE | _NO_ZEROES):
            raise _Disconnected
        while True:
            magic, option, length = _OPTION.unpack(_exactly(stream, _OPTION.size))
            if magic != _OPTION_MAGIC or length > 64 * limits.KiB:
                raise _Disconnected
            data = _exactly(stream, length)
            export = _EXPORT.pack(self._device.size, _EXPORT_FLAGS)
            if option == _OPT_EXPORT_NAME:  # the oldest option, whose reply has no header
                client.sendall(export + bytes(0 if flags & _NO_ZEROES else 124))
                return
            replies = _replies_to(option, data, export)
            for kind, body in replies:
                client.sendall(_OPTION_REPLY.pack(_OPTION_REPLY_MAGIC, option, kind, len(body)) + body)
            if option == _OPT_ABORT:
                raise _Disconnected
            if option == _OPT_GO and replies[-1][0] == _REP_ACK:
                return

    def _answer(self, client: socket.socket, stream: BufferedReader) -> None:
        magic, flags, command, cookie, offset, length = _REQUEST.unpack(_exactly(stream, _REQUEST.size))
        if magic != _REQUEST_MAGIC or (command == _WRITE and length > _PAYLOAD_BYTES):
            raise _BadRequest("a malformed or oversized request")
        if command == _DISCONNECT:
            raise _Disconnected
        data = _exactly(stream, length) if command == _WRITE else b""
        self.last_request = time.monotonic()
        try:
            with self._lock:
                error, reply = 0, self._perform(command, offset, length, data, flags)
        except InjectedError:
            error, reply = errno.EIO, b""
        except Exception as failure:
            self._fail(failure)
            error, reply = _code_of(failure), b""
        client.sendall(_REPLY.pack(_REPLY_MAGIC, error, cookie) + reply)

    def _perform(self, command: int, offset: int, length: int, data: bytes, flags: int) -> bytes:
        device, fua = self._device, bool(flags & _FUA)
        if code := _refusal(command, flags, length, fits=offset + length <= device.size):
            raise _BadRequest(
                f"NBD command {command}, flags {flags}, for {length:,} bytes at {offset:,}", code
            )
        if command == _READ:
            return device.read(offset, length)
        if command == _FLUSH:
            device.flush()
        elif command == _WRITE:
            device.write(offset, data, fua)
        else:
            device.zero(offset, length, fua, trim=command == _TRIM)
        return b""


def _replies_to(option: int, data: bytes, export: bytes) -> list[tuple[int, bytes]]:
    done, invalid = (_REP_ACK, b""), (_REP_INVALID, b"")
    if option == _OPT_ABORT:
        return [done]
    if option == _OPT_LIST:
        return [invalid] if data else [(_REP_SERVER, bytes(4)), done]  # the default export: an empty name
    if option in (_OPT_INFO, _OPT_GO):
        # Its data is a counted name, and a counted list of the facts wanted, which a server may ignore.
        name_end = 4 + int.from_bytes(data[:4])
        whole = len(data) == name_end + 2 + 2 * int.from_bytes(data[name_end : name_end + 2])
        return [(_REP_INFO, bytes(2) + export), done] if whole else [invalid]
    return [(_REP_UNSUPPORTED, b"")]


def _refusal(command: int, flags: int, length: int, fits: bool) -> int:
    """The error for a request that cannot be served, or 0."""
    if flags & ~(_FUA | (_NO_HOLE if command == _ZEROES else 0)):
        return errno.EINVAL
    if command == _FLUSH:
        return 0
    if command in (_WRITE, _ZEROES) and not fits:
        return errno.ENOSPC
    known = command in (_WRITE, _TRIM, _ZEROES) or (command == _READ and length <= _PAYLOAD_BYTES)
    return 0 if known and fits and length else errno.EINVAL


def _code_of(failure: Exception) -> int:
    if isinstance(failure, _BadRequest):
        return failure.code
    return errno.ENOSPC if is_full(failure) else errno.EIO


def _exactly(stream: BufferedReader, count: int) -> bytes:
    data = stream.read(count)
    if len(data) < count:
        raise _Disconnected
    return data
