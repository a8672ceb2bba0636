"""A TCP server on loopback that stops at once. socketserver polls, which would slow every check."""

import contextlib
import socket
import threading
from collections.abc import Callable
from typing import Any

from testbed.destination.guard import Guard


class _MeteredSocket(socket.socket):
    """A connection that counts the bytes it receives against the guard's limit."""

    def __init__(self, accepted: socket.socket, guard: Guard) -> None:
        super().__init__(fileno=accepted.detach())
        self._guard = guard

    def recv(self, size: int, flags: int = 0) -> bytes:
        data = super().recv(min(size, 1 << 20), flags)  # all of `size` is allocated, and the client chose it
        self._guard.use("bytes", len(data))
        return data

    def recv_into(self, buffer: Any, nbytes: int = 0, flags: int = 0) -> int:
        count = super().recv_into(buffer, nbytes, flags)
        self._guard.use("bytes", count)
        return count


class Listener:
    """Accepts connections on a free port, and calls `serve` for each in a thread of its own."""

    def __init__(self, serve: Callable[[socket.socket], object], guard: Guard) -> None:
        self._serve, self._guard = serve, guard
        self._socket = socket.create_server(("127.0.0.1", 0))
        self.port: int = self._socket.getsockname()[1]
        self._connections: dict[socket.socket, threading.Thread] = {}
        self._closing = False
        self._thread = threading.Thread(target=self._accept, daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._closing = True
        self._stop_listening()
        self._thread.join()
        self._socket.close()
        for connection, thread in self._connections.copy().items():
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
            thread.join()

    def _stop_listening(self) -> None:
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)  # Unlike close, this wakes accept.

    def _accept(self) -> None:
        with self._guard.serving():
            while not self._closing:
                try:
                    accepted, _ = self._socket.accept()
                except OSError as error:
                    if self._closing or isinstance(error, ConnectionAbortedError):
                        continue
                    raise
                self._start(_MeteredSocket(accepted, self._guard))
        self._stop_listening()  # After a failure, clients are refused, and not kept waiting.

    def _start(self, connection: socket.socket) -> None:
        thread = threading.Thread(target=self._handle, args=(connection,), daemon=True)
        self._connections[connection] = thread
        try:
            thread.start()
        except RuntimeError:
            del self._connections[connection]
            connection.close()
            raise

    def _handle(self, connection: socket.socket) -> None:
        # A crashed client disconnects in the middle of a request, so that is not an error.
        with connection, self._guard.serving(OSError, EOFError):
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self._serve(connection)
        del self._connections[connection]
