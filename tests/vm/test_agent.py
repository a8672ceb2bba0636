"""The agent's channel, command and tunnel: bad messages lose the guest or the cell, and never crash the host."""

import errno
import json
import socket
import struct
import time
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.mutations import assert_reached, one_in, spliced

from testbed.base import limits
from testbed.destination import Destination
from testbed.errors import GuestLost, Inconclusive
from testbed.plan.tables.destination import DestinationTable
from testbed.vm.agent import tunnel
from testbed.vm.agent.channel import Channel
from testbed.vm.agent.command import Command, Running

pytestmark = pytest.mark.filterwarnings("error::pytest.PytestUnhandledThreadExceptionWarning")

HTTP, SSH = 8470, 8422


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


ODD_VALUES = st.sampled_from(
    [1, 1, 1, 0, 2, -1, HTTP, HTTP, SSH, True, None, 10**400, 1.5, "1", "\ud800\x1b", [], {}]
)
EVENTS = st.sampled_from(
    ["connect", "data"] * 4 + ["stdout", "stderr", "mark", "provoked", "calls", "exit", "done", []]
)
BLOBS = st.sampled_from([b"ack \x1b\n", b""])


@st.composite
def messages(draw):
    """A message with odd fields, and sometimes with damage after its lengths."""
    fields = {name: draw(ODD_VALUES) for name in ("connection", "port", "status", "time")}
    sent = framed({"event": draw(EVENTS), **fields}, draw(BLOBS))
    return sent[:8] + draw(spliced(sent[8:])) if draw(one_in(10)) else sent


def test_no_message_of_the_agent_crashes_the_host():
    outcomes = Counter()

    @settings(max_examples=100)
    @given(st.sampled_from([HTTP, SSH]), st.lists(messages(), min_size=1, max_size=7))
    def check(port, sent):
        connect = framed({"event": "connect", "connection": 1, "port": port})
        try:
            assert "\x1b" not in follow(connect + b"".join(sent), remote.ports).output
            outcomes["accepted"] += 1
        except (GuestLost, Inconclusive) as error:
            assert "\x1b" not in str(error)
            outcomes["refused"] += 1

    with Destination(DestinationTable()) as remote:
        check()
    assert_reached(outcomes, accepted=0.05, refused=0.05)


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
