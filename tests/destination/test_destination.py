"""The destination over real HTTP and SSH, and put back to the cuts of a trace."""

import json
import socket

import paramiko
import pytest
from support.destination_rig import call, reach

from testbed.destination import Destination, scenarios
from testbed.errors import Inconclusive
from testbed.plan.tables.destination import DestinationTable

BUY = {"amount": 40}


def serve(events=None, **table):
    return Destination(DestinationTable(**table), None if events is None else events.append)


def replayed(events, **table):
    return scenarios(DestinationTable(**table), list(enumerate(events, 1)), len(events))


def test_a_key_is_honoured_and_refused_with_another_payload():
    with serve(budget=100) as remote:
        first = call(remote, "POST /purchases", "p", payload=BUY)
        assert call(remote, "POST /purchases", "p", payload=BUY) == first
        assert call(remote, "POST /purchases", "p", payload={"amount": 1})["status"] == 422
        assert call(remote, "GET /operations/p")["receipt"] == first["receipt"]
        assert call(remote, "POST /purchases", "q", payload={"amount": 61})["reason"] == "over budget"
        assert call(remote, "GET /balance")["balance"] == 60


@pytest.mark.parametrize(
    ("keys", "balances"), [("kept", [60, 60]), ("expiring", [60, 20]), ("ignored", [20, 20])]
)
def test_keys_can_expire_or_be_missing(keys, balances):
    seen = []
    with serve(budget=100, keys=keys) as remote:
        call(remote, "POST /purchases", "p", payload=BUY)
        for _ in range(2):
            call(remote, "POST /purchases", "p", payload=BUY)
            seen.append(call(remote, "GET /balance")["balance"])
            call(remote, "POST /wait?seconds=30")
    assert seen == balances


@pytest.mark.parametrize(
    ("table", "before", "after"),
    [
        ({"fault": "drop-before-commit"}, "none", "none"),
        ({"fault": "drop-after-commit"}, "committed", "committed"),
        ({"fault": "drop-after-commit", "lookups": "lagging"}, "none", "committed"),
        ({"fault": "drop-after-commit", "lookups": "down"}, "unavailable", "unavailable"),
        ({"fault": "pause-at-received"}, "none", "committed"),
        ({"fault": "pause-at-validated"}, "none", "committed"),
        ({"fault": "pause-at-applied"}, "committed", "committed"),
    ],
)
def test_what_lookups_say_after_silence_and_after_the_lag(table, before, after):
    with serve(**table) as remote:
        assert call(remote, "POST /uploads", "u", payload={}, timeout=0.1) is None
        while not remote.service.log.attempts:
            pass
        assert call(remote, "GET /operations/u")["state"] == before
        call(remote, "POST /wait?seconds=29")
        assert call(remote, "GET /operations/u")["state"] == after


@pytest.mark.parametrize(
    ("request_line", "operation", "payload", "hint"),
    [
        ("POST /uploads", None, {}, "Idempotency-Key"),
        ("POST /uploads", "u", "[1", "JSON object"),
        ("POST /uploads", "u", {"folder": 3}, "must be strings"),
        ("POST /purchases", "p", {"amount": -1}, "above 0"),
        ("POST /purchases", "p", {"amount": True}, "above 0"),
        ("POST /wait?seconds=soon", None, None, "whole number"),
        ("GET /operations?digest=x", None, None, "SHA-256"),
        ("GET /nowhere", None, None, "no such route"),
    ],
)
def test_a_bad_request_is_explained_and_leaves_no_event(request_line, operation, payload, hint):
    events = []
    with serve(events) as remote:
        answer = call(remote, request_line, operation, payload=payload)
    assert (answer["status"], events) == (400, [])
    assert hint in answer["reason"]


def test_chunks_make_a_request_and_half_a_request_or_a_wrong_token_does_not():
    events = []
    with serve(events) as remote:
        token = remote.environment["TESTBED_DESTINATION_TOKEN"]
        for offered, length, answer in ((token, 9, b""), ("wrong", 2, b"HTTP/1.1 401")):
            with socket.create_connection(("127.0.0.1", remote.ports[8470])) as client:
                head = f"Authorization: Bearer {offered}\r\nIdempotency-Key: u\r\nContent-Length: {length}"
                client.sendall(f"POST /uploads HTTP/1.1\r\n{head}\r\n\r\n{{}}".encode())
                client.shutdown(socket.SHUT_WR)
                assert client.recv(12) == answer
        assert events == []
        assert call(remote, "POST /uploads", "u", payload=iter([b"{", b"}"]))["state"] == "committed"


def test_the_release_command_refuses_a_duplicate_and_a_stranger():
    with serve() as remote, paramiko.Transport(("127.0.0.1", remote.ports[8422])) as client:
        client.start_client()
        assert client.get_remote_server_key().get_base64() in reach(remote)["TESTBED_DESTINATION_HOST_KEY"]
        client.auth_none(remote.environment["TESTBED_DESTINATION_TOKEN"])

        def run(command):
            channel = client.open_session()
            channel.exec_command(command)
            if command.startswith("release"):
                channel.sendall(b"{}")
                channel.shutdown_write()
            return json.load(channel.makefile())["state"], channel.recv_exit_status()

        answers = [run(command) for command in ("status r", "release r a", "release r a", "status r", "ls")]
        assert answers == [("none", 0), ("committed", 0), ("conflict", 3), ("committed", 0), ("invalid", 2)]
        assert len(remote.service.log.effects) == 1
        with paramiko.Transport(("127.0.0.1", remote.ports[8422])) as stranger:
            stranger.start_client()
            with pytest.raises(paramiko.AuthenticationException):
                stranger.auth_none("root")


def test_a_request_in_flight_has_three_fates_and_each_opening_is_its_own():
    events = []
    with serve(events) as remote:
        call(remote, "POST /purchases", "p", payload=BUY)
    found = replayed(json.loads(json.dumps(events)))
    assert [(s.first, s.last) for s in found] == [(0, 0), (1, 1), (1, 1), (1, 1), (2, 2)]
    assert len({s.name for s in found}) == 5
    told = []
    for scenario in found[1:4] * 2:
        with scenario.open() as remote:
            first = call(remote, "GET /operations/p")
            call(remote, f"POST /wait?seconds={first['lag']}")
            told.append((first["state"], call(remote, "GET /operations/p")["state"]))
    assert told == [("none", "none"), ("committed", "committed"), ("none", "committed")] * 2
    assert len(replayed(events, lag=0)) == 4


def test_no_fate_of_a_repeat_in_flight_makes_a_second_effect():
    events = []
    with serve(events) as remote:
        for _ in range(2):
            call(remote, "POST /purchases", "p", payload=BUY)
    for scenario in replayed(events)[4:]:
        with scenario.open() as remote:
            remote.wrong_actions({})
        assert len(remote.service.log.effects) == 1, scenario.name


def test_events_of_setup_hold_from_the_first_cut():
    events = []
    with serve(events) as remote:
        call(remote, "POST /uploads", "u", payload={})
    (scenario,) = scenarios(DestinationTable(), [(0, event) for event in events], 7)
    assert (scenario.first, scenario.last, len(scenario.open().service.log.effects)) == (0, 7, 1)


def test_too_many_requests_in_flight_are_refused_rather_than_sampled():
    event = {"event": "received", "approval": "", "action": "upload", "digest": ""}
    with pytest.raises(Inconclusive, match="6 requests"):
        replayed([event | {"operation": f"u{number}"} for number in range(6)])


def test_closing_ends_a_paused_connection_and_frees_the_ports():
    with serve(fault="pause-at-received") as remote:
        address = "127.0.0.1", remote.ports[8470]
        client = socket.create_connection(address, timeout=5)
        call(remote, "GET /balance")
    with client:
        assert client.recv(1) == b""
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(address)
