"""The NBD server, with QEMU's own client."""

import errno
import socket
import struct
import subprocess
import tempfile
from collections import Counter
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.mutations import assert_reached, overwritten

from testbed.base import limits
from testbed.disk import nbd
from testbed.disk.nbd import NbdServer
from testbed.disk.overlay import Overlay
from testbed.disk.recorder import Recorder
from testbed.trace.format import EventKind, Trace

HELLO = struct.pack(">I8sII", 3, b"IHAVEOPT", 7, 6) + bytes(6)
MAGIC = 0x25609513


def send(disk, message):
    """Returns all that the server says after its greeting."""
    said = b""
    with socket.socket(socket.AF_UNIX) as client, suppress(ConnectionError):
        client.settimeout(30)
        client.connect(disk.socket)
        client.sendall(message)
        client.shutdown(socket.SHUT_WR)
        while more := client.recv(65536):
            said += more
    return said[18:]


def option(number, data=b""):
    return struct.pack(">8sII", b"IHAVEOPT", number, len(data)) + data


def reply(number, kind, data=b""):
    return struct.pack(">QIII", 0x3E889045565A9, number, kind, len(data)) + data


@pytest.fixture
def disk():
    with tempfile.TemporaryDirectory(dir="/tmp") as name:
        folder, recorder = Path(name), Recorder(Overlay(limits.TiB, 4096))
        recorder.start(folder / "trace")
        server = NbdServer(folder / "socket", recorder)

        def qemu_io(*commands):
            words = ["qemu-io", "-f", "raw", "-t", "none", "-d", "unmap", *(f"-c{c}" for c in commands)]
            done = subprocess.run(
                [*words, f"nbd+unix:///?socket={folder}/socket"], capture_output=True, timeout=60
            )
            return done.returncode == 0 and b"failed" not in done.stdout

        def events():
            recorder.stop()
            return [(e.kind, e.offset, e.length, e.fua) for e in Trace(folder / "trace").events]

        yield SimpleNamespace(qemu_io=qemu_io, events=events, server=server, socket=str(folder / "socket"))
        server.close()
        recorder.stop()


def test_each_kind_of_request_enters_the_trace_in_order(disk):
    assert disk.qemu_io(
        "write -P 1 0 8k",
        "flush",
        "write -f -P 2 4k 512",
        "write -z 0 4k",
        "discard 1M 1M",
        "write -z -f 8k 4k",
    )
    assert disk.events()[:6] == [
        (EventKind.WRITE, 0, 8192, False),
        (EventKind.FLUSH, 0, 0, False),
        (EventKind.WRITE, 4096, 512, True),
        (EventKind.ZERO, 0, 4096, False),
        (EventKind.TRIM, 1 << 20, 1 << 20, False),
        (EventKind.ZERO, 8192, 4096, True),
    ]


def test_reads_give_what_was_written(disk):
    last = limits.TiB - 512
    assert disk.qemu_io("write -P 7 1k 32M", f"write -P 9 {last} 512", "discard 8k 4k")
    assert disk.qemu_io("read -P 0 0 1k", "read -P 7 12k 31M", "read -P 0 8k 4k", f"read -P 9 {last} 512")
    assert not disk.qemu_io("read -P 8 1k 512")


def test_a_new_connection_does_not_extend_a_finished_trace(disk):
    assert disk.qemu_io("write 0 4k")
    before = disk.events()
    assert disk.qemu_io("write 4k 4k", "flush")
    assert disk.events() == before


def test_the_hosts_own_failure_is_remembered(disk, monkeypatch):
    monkeypatch.setattr(limits, "SCRATCH_BYTES", 1024)
    assert not disk.qemu_io("write 0 4k")
    assert disk.server.failure


@pytest.mark.parametrize("error", [MemoryError(), OSError(errno.ENOBUFS, "No buffer space")], ids=repr)
def test_a_connection_that_the_host_drops_is_its_own_failure(disk, monkeypatch, error):
    def exactly(stream, count, read=nbd._exactly):
        if count == 4096:
            raise error
        return read(stream, count)

    monkeypatch.setattr(nbd, "_exactly", exactly)
    assert disk.qemu_io("write 0 8k") and disk.server.failure is None
    assert not disk.qemu_io("write 0 4k")
    assert disk.server.failure is error


@pytest.mark.parametrize(
    ("command", "flags", "offset", "error"),
    [
        (4, 1, 0, 0),
        (6, 3, 0, 0),
        (0, 0, limits.TiB - 511, errno.EINVAL),
        (4, 0, limits.TiB, errno.EINVAL),
        (1, 0, limits.TiB, errno.ENOSPC),
        (6, 0, limits.TiB, errno.ENOSPC),
        (9, 0, 0, errno.EINVAL),
        (1, 2, 0, errno.EINVAL),
        (0, 1 << 15, 0, errno.EINVAL),
    ],
)
def test_a_refused_request_gets_the_protocols_error_and_is_not_the_disks_fault(
    disk, command, flags, offset, error
):
    request = struct.pack(">IHHQQI", MAGIC, flags, command, 7, offset, 512) + bytes(512 * (command == 1))
    assert send(disk, HELLO + request)[-16:] == struct.pack(">IIQ", 0x67446698, error, 7)
    assert bool(disk.server.failure) == bool(error) != bool(disk.events())


def test_a_request_with_no_magic_is_not_the_disks_fault(disk):
    send(disk, HELLO + bytes(28))
    assert disk.server.failure


def test_a_full_host_is_reported_as_full(disk, monkeypatch):
    monkeypatch.setattr(Overlay, "write", mock.Mock(side_effect=OSError(errno.EDQUOT, "Quota exceeded")))
    said = send(disk, HELLO + struct.pack(">IHHQQI", MAGIC, 0, 1, 7, 0, 1) + b"x")
    assert said[-12:] == struct.pack(">IQ", errno.ENOSPC, 7)


def test_qemu_lists_the_export(disk):
    listed = subprocess.check_output(["qemu-nbd", "--list", "-k", disk.socket], text=True, timeout=60)
    assert "exports available: 1" in listed and str(limits.TiB) in listed
    assert disk.server.failure is None


EXPORT, INVALID = struct.pack(">QH", limits.TiB, 109), 2**31 + 3


@pytest.mark.parametrize(
    ("flags", "sent", "said"),
    [
        (3, option(2) + option(3), reply(2, 1)),
        (3, option(3), reply(3, 2, bytes(4)) + reply(3, 1)),
        (3, option(3, b"x"), reply(3, INVALID)),
        (3, option(1), EXPORT),
        (1, option(1), EXPORT + bytes(124)),
        (3, option(7, struct.pack(">IH", 9, 0)) + option(2), reply(7, INVALID) + reply(2, 1)),
        (3, option(6, struct.pack(">IH", 0, 1)), reply(6, INVALID)),
        (3, option(99, b"x") + option(2), reply(99, 2**31 + 1) + reply(2, 1)),
        (7, option(3), b""),
    ],
    ids=["abort", "list", "bad list", "name", "padded name", "bad go", "bad info", "unknown", "unknown flag"],
)
def test_the_handshake(disk, flags, sent, said):
    assert send(disk, struct.pack(">I", flags) + sent) == said


@st.composite
def requests(draw):
    offset = draw(st.sampled_from([0, 513, limits.TiB - 1, limits.TiB, 2**64 - 1]))
    length = draw(st.sampled_from([1, 600, 0, 2**25 + 1, 2**32 - 1]))
    command = draw(st.sampled_from([0, 1, 1, 3, 4, 6, 9]))
    header = struct.pack(">IHHQQI", MAGIC, draw(st.integers(0, 3)), command, 0, offset, length)
    return header + bytes(length if command == 1 and length < 1000 else 0)


def test_fuzzed_requests_leave_the_server_serving(disk):
    outcomes = Counter()

    @settings(max_examples=100)
    @given(overwritten(HELLO, edits=(0, 0, 1)), st.lists(requests(), min_size=1, max_size=8))
    def check(hello, sent):
        send(disk, hello + b"".join(sent))
        failure, disk.server.failure = disk.server.failure, None
        assert failure is None or "cannot serve" in str(failure)
        if hello == HELLO:
            outcomes["refused" if failure else "served"] += 1

    check()
    assert_reached(outcomes, served=0.01, refused=0.1)
    assert disk.qemu_io("write -P 3 0 4k", "read -P 3 0 4k")
    assert all(offset + length <= limits.TiB for _, offset, length, _ in disk.events())
