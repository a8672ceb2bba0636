"""Whatever a guest sends ends in an answer, a lost guest or an inconclusive cell, and never in a traceback."""

import errno
import json
import random
import socket
import struct
import threading
import time
from contextlib import contextmanager, suppress

import paramiko
import pytest
from support.destination_rig import call

from testbed.base import limits
from testbed.destination import Destination, guard, scenario, scenarios
from testbed.errors import GuestLost, Inconclusive
from testbed.plan.tables.destination import DestinationTable
from testbed.trace import marks
from testbed.trace.format import Note, Trace, TraceWriter
from testbed.vm.agent import tunnel
from testbed.vm.agent.channel import Channel
from testbed.vm.agent.command import Command, Running

pytestmark = pytest.mark.filterwarnings("error::pytest.PytestUnhandledThreadExceptionWarning")

HTTP, SSH = 8470, 8422


def mangled(chance, data):
    data = bytearray(data)
    for _ in range(chance.choice([0, 0, 1, 3])):
        at = chance.randrange(len(data) + 1)
        data[at : at + chance.randrange(4)] = chance.choice([b"", b" ", b"\r\n", b"\0", chance.randbytes(2)])
    return bytes(data)


@contextmanager
def stored(path):
    """A trace, which must read back afterwards."""
    trace = TraceWriter(path, limits.MiB, 4096)
    yield trace
    trace.close()
    assert len(Trace(path).events) == trace.events


def test_any_line_is_refused_or_is_a_mark_that_a_trace_holds(tmp_path, seeds=range(500)):
    words = [b"--evidence", b"--deleted", b"k", b"\xed\xa0\x80", b"\x1b[2J", b"\t", "\u2028é".encode()]
    longest = b"ack k ".ljust(limits.MARK_BYTES, b"\1")
    with stored(tmp_path / "trace") as trace:
        trace.mark(marks.parse(longest))
        for chance in map(random.Random, seeds):
            line = [
                chance.choice([b"begin", b"ack", b"point"]),
                *chance.choices(words, k=chance.randrange(5)),
            ]
            with suppress(ValueError):
                trace.mark(mark := marks.parse(mangled(chance, b" ".join(line))))
                assert mark.key and " " not in mark.key
    assert 1 < trace.events < len(seeds)
    with pytest.raises(ValueError, match="at most 65536 bytes"):
        marks.parse(longest + b"v")


def framed(message, blob=b""):
    header = json.dumps(message).encode()
    return struct.pack("<II", len(header), len(blob)) + header + blob


def follow(sent, ports):
    """Follow a command whose agent sends these bytes, and then says that it has exited."""
    ours, agent = socket.socketpair()
    with ours, agent:
        running = Running(Channel(ours, lambda: None), Command("", ports=ports), "/", time.monotonic)
        agent.sendall(sent + framed({"event": "exit", "status": 0}) + bytes(4096))
        try:
            running.wait(0.5)
        finally:
            running.abandon()
    return running


def test_no_message_of_the_agent_crashes_the_host(seeds=range(100)):
    odd = [0, 1, 1, 1, 2, -1, HTTP, HTTP, SSH, True, None, 10**400, 1.5, "1", "\ud800\x1b", [], {}]
    events = ["connect", "data"] * 8 + ["stdout", "stderr", "mark", "provoked", "calls", "exit", "done", []]
    endings = set()
    with Destination(DestinationTable()) as remote:
        for chance in map(random.Random, seeds):
            sent = framed({"event": "connect", "connection": 1, "port": chance.choice([HTTP, SSH])})
            for _ in range(chance.randrange(8)):
                message = {name: chance.choice(odd) for name in ("connection", "port", "status", "time")}
                header = framed(
                    {"event": chance.choice(events), **message}, chance.choice([b"", b"ack \x1b\n"])
                )
                sent += header if chance.random() < 0.9 else header[:8] + mangled(chance, header[8:])
            try:
                assert "\x1b" not in follow(sent, remote.ports).output
                endings.add("exit")
            except (GuestLost, Inconclusive) as error:
                assert "\x1b" not in str(error)
                endings.add("error")
    assert endings == {"exit", "error"}


@pytest.mark.parametrize(
    ("sent", "message"),
    [(b"\xff" * 8, "oversized"), (struct.pack("<II", 50_000, 0) + b"[" * 50_000, "malformed")],
    ids=["long", "deep"],
)
def test_a_message_past_all_reason_loses_the_guest(sent, message):
    with pytest.raises(GuestLost, match=message):
        follow(sent, {})


def test_a_connection_that_the_host_cannot_make_is_not_left_for_the_workload_to_fail_on(monkeypatch):
    def connects(count):
        return b"".join(framed({"event": "connect", "connection": n, "port": HTTP}) for n in range(count))

    def no_descriptor(*_, **__):
        raise OSError(errno.EMFILE, "Too many open files")

    monkeypatch.setattr(tunnel, "_MAX_CONNECTIONS", 3)
    with Destination(DestinationTable()) as remote:
        assert follow(connects(3), remote.ports).status == 0
        with pytest.raises(Inconclusive, match="over 3 connections"):
            follow(connects(4), remote.ports)
        monkeypatch.setattr(socket, "create_connection", no_descriptor)
        with pytest.raises(Inconclusive, match="Too many open files"):
            follow(connects(1), remote.ports)


def test_a_connection_that_stalls_drops_no_bytes_in_silence(monkeypatch):
    monkeypatch.setattr(tunnel, "_STALL_SECONDS", 0.05)
    ours, agent = socket.socketpair()
    with ours, agent, socket.create_server(("127.0.0.1", 0)) as deaf:
        line = tunnel.Tunnel(Channel(ours, lambda: None), {HTTP: deaf.getsockname()[1]})
        line.connect(1, HTTP)
        line.to_host(1, b"a little fits in the buffer")
        with pytest.raises(Inconclusive, match="stalled"):
            line.to_host(1, bytes(64 * limits.MiB))
        line.close()


def exchange(port, data):
    with socket.create_connection(("127.0.0.1", port), timeout=30) as client, suppress(OSError):
        client.sendall(data)
        client.shutdown(socket.SHUT_WR)
        return client.makefile("rb").read()
    return b""


ROUTES = [
    *("POST /approvals/purchases", "POST /purchases", "POST /uploads", "POST /settings", "GET /balance"),
    *(
        "GET /operations/%ff",
        "GET /operations/a",
        "GET /operations?digest=" + "0" * 64,
        "POST /wait?seconds=30",
    ),
]
BODIES = [
    *(b'{"amount": 1}', b'{"amount": 1, "folder": "\\ud800"}', b'{"amount": 1e999}', b"\xff\xfe{\0}\0"),
    *(b'{"amount": %s}' % (b"9" * 4300), b"[" * 5000),
]


def test_no_request_crashes_the_destination_or_spoils_the_trace(tmp_path, seeds=range(200)):
    table = DestinationTable()
    with (
        stored(tmp_path / "trace") as trace,
        Destination(table, lambda event: trace.note(Note("destination", event))) as remote,
    ):
        token = remote.environment["TESTBED_DESTINATION_TOKEN"]
        for chance in map(random.Random, seeds):
            body, framing = chance.choice(BODIES), "Transfer-Encoding: chunked"
            if chance.random() < 0.5:
                body = b"%x\r\n%s\r\n0\r\n\r\n" % (len(body), body)
            else:
                framing = f"Content-Length: {len(body)}"
            headers = f"Authorization: Bearer {token}\r\nIdempotency-Key: {chance.choice('abc')}\r\n{framing}"
            head = f"{chance.choice(ROUTES)} HTTP/1.1\r\n{headers}\r\n\r\n".encode()
            exchange(remote.ports[HTTP], mangled(chance, head) + mangled(chance, body))
        remote.findings({})
    assert trace.events
    assert scenarios(table, Trace(tmp_path / "trace").notes("destination"), trace.events)


def test_no_bytes_crash_the_ssh_server(seeds=range(10)):
    with Destination(DestinationTable()) as remote:
        for chance in map(random.Random, seeds):
            packet = struct.pack(">IBB", 60, 4, chance.choice([1, 2, 4, 20, 21, 30, 50, 90])) + bytes(58)
            exchange(remote.ports[SSH], mangled(chance, b"SSH-2.0-x\r\n") + mangled(chance, packet))


def lookups(remote, count):
    for _ in range(count):
        call(remote, "GET /operations/a")


def long_headers(remote, count):
    exchange(remote.ports[HTTP], b"GET / HTTP/1.1\r\nX: ".ljust(count, b"x"))


def one_long_packet(remote, count):
    exchange(remote.ports[SSH], (b"SSH-2.0-x\r\n" + struct.pack(">I", 2**31 + 4)).ljust(count, b"x"))


def sessions(remote, count):
    with paramiko.Transport(("127.0.0.1", remote.ports[SSH])) as client:
        client.start_client()
        client.auth_none(remote.environment["TESTBED_DESTINATION_TOKEN"])
        with suppress(paramiko.SSHException, EOFError, OSError):
            for _ in range(count):
                client.open_session()


@pytest.mark.parametrize(
    ("what", "most", "use"),
    [
        ("events", 3, lookups),
        ("bytes", 999, long_headers),
        ("bytes", 999, one_long_packet),
        ("SSH sessions", 2, sessions),
    ],
)
def test_past_a_limit_of_the_destination_the_cell_is_inconclusive(monkeypatch, what, most, use):
    monkeypatch.setitem(guard.LIMITS, what, most)
    with Destination(DestinationTable()) as remote:
        use(remote, most)
    with pytest.raises(Inconclusive, match=f"over {most} {what}"), Destination(DestinationTable()) as remote:
        use(remote, most + 1)


def test_an_event_that_cannot_be_recorded_is_not_taken_for_silence():
    def record(event):
        raise OSError(errno.ENOSPC, "No space left on device")

    with pytest.raises(OSError, match="No space"), Destination(DestinationTable(), record) as remote:
        assert call(remote, "POST /uploads", "u", payload={}) is None


def test_a_thread_that_cannot_start_is_not_taken_for_silence(monkeypatch):
    def start(thread):
        raise RuntimeError("can't start new thread")

    with pytest.raises(RuntimeError, match="new thread"), Destination(DestinationTable()) as remote:
        monkeypatch.setattr(threading.Thread, "start", start)
        assert exchange(remote.ports[HTTP], b"") == b""


def test_too_many_remote_states_are_refused_rather_than_sampled(monkeypatch):
    events = [(1, {"event": "received", "operation": "u", "approval": "", "action": "upload", "digest": ""})]
    monkeypatch.setattr(scenario, "MAX_SCENARIOS", 4)
    assert len(scenarios(DestinationTable(), events, 2)) == 4
    with pytest.raises(Inconclusive, match="over 4 states"):
        scenarios(DestinationTable(), [*events, (2, {"event": "waited", "seconds": 1})], 2)
