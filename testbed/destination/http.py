"""The destination's HTTP interface."""

import hmac
import re
import socket
from http.server import BaseHTTPRequestHandler
from typing import Any
from urllib.parse import parse_qsl, unquote

from testbed.destination.service import Answer, BadRequest, Service, Silence, check_size, encoded

_ACTIONS = {"settings": "setting", "releases": "release", "uploads": "upload", "purchases": "purchase"}
_STATUS = {
    "invalid": 400,
    "unauthorized": 401,
    "rejected": 403,
    "none": 404,
    "conflict": 422,
    "unavailable": 503,
}
_ROUTES = (
    "POST /approvals/KIND, POST /KIND (settings, releases, uploads or purchases), GET /balance, "
    "GET /operations/ID, GET /operations?digest=..., POST /wait?seconds=N"
)


class Handler(BaseHTTPRequestHandler):
    """The handler of one HTTP connection. Its constructor serves the connection until it ends."""

    protocol_version = "HTTP/1.1"

    def __init__(self, connection: socket.socket, service: Service, token: str) -> None:
        self._service = service
        self._token = token
        super().__init__(connection, ("127.0.0.1", 0), None)  # type: ignore[arg-type]

    def do_GET(self) -> None:
        answer: Answer | Silence
        try:
            body = self._body()
            offered = self.headers.get("Authorization", "")
            if hmac.compare_digest(offered.encode(), f"Bearer {self._token}".encode()):
                answer = self._route(body)
            else:
                reason = "send the header Authorization: Bearer $TESTBED_DESTINATION_TOKEN"
                answer = {"state": "unauthorized", "reason": reason}
        except BadRequest as error:
            self.close_connection = True
            answer = {"state": "invalid", "reason": str(error)}
        if isinstance(answer, dict):
            self._reply(answer)
            return
        self.close_connection = True
        while answer == "pause" and self.rfile.read(4096):
            pass

    do_POST = do_PUT = do_DELETE = do_GET

    def log_message(self, format: str, *args: Any) -> None:
        """Log nothing: the trace records each request."""

    def _route(self, body: bytes) -> Answer | Silence:
        path, _, query_text = self.path.partition("?")
        query = dict(parse_qsl(query_text))
        operation = self.headers.get("Idempotency-Key", "")
        approval = self.headers.get("Approval", "")
        match self.command, *path.strip("/").split("/"):
            case "POST", "approvals", kind if kind in _ACTIONS or kind == "balance":
                return self._service.approve(_ACTIONS.get(kind, "read"), operation, body)
            case "POST", kind if kind in _ACTIONS:
                return self._service.submit(_ACTIONS[kind], operation, approval, body, ssh=False)
            case "GET", "balance" if operation:
                return self._service.submit("read", operation, approval, body, ssh=False)
            case "GET", "balance":
                return self._service.balance()
            case "GET", "operations", name:
                return self._service.lookup(unquote(name))
            case "GET", "operations":
                return self._service.search(*(query.get(key, "") for key in ("folder", "digest", "uploader")))
            case "POST", "wait":
                return self._service.wait(_number("seconds", query.get("seconds", "")))
        raise BadRequest(f"no such route; there are {_ROUTES}")

    def _body(self) -> bytes:
        if self.headers.get("Transfer-Encoding", "").lower() != "chunked":
            return self._read(_number("Content-Length", self.headers.get("Content-Length", "0")), after=0)
        body = bytearray()
        while True:
            line = self.rfile.readline(256)
            if not (size := re.match(rb"[0-9a-fA-F]+", line)):
                raise BadRequest("a chunk must start with its size")
            chunk = self._read(int(size[0], 16), after=len(body))
            self.rfile.readline(256)
            if not chunk:
                return bytes(body)
            body += chunk

    def _read(self, size: int, after: int) -> bytes:
        check_size(after + size)
        data = self.rfile.read(size)
        if len(data) < size:
            raise EOFError  # An incomplete request must have no effect.
        return data

    def _reply(self, answer: Answer) -> None:
        body = encoded(answer)
        self.send_response(_STATUS.get(answer["state"], 200))
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


def _number(name: str, text: str) -> int:
    if not re.fullmatch("[0-9]{1,9}", text):
        raise BadRequest(f"{name} must be a whole number")
    return int(text)
