"""Runs the journals on the host, in a temporary folder, against a real destination."""

import http.client
import json
import os
import socket
import subprocess
import sys
import tempfile
import threading
import tomllib
from contextlib import contextmanager
from pathlib import Path

from testbed.destination import Destination, scenarios
from testbed.plan.tables.destination import DestinationTable

ROOT = Path(__file__).parents[2]
JOURNALS = ROOT / "journals"
sys.path.insert(0, str(JOURNALS))


def reach(destination):
    """The destination's environment, with the host's ports where a guest would have its own."""
    environment = dict(destination.environment)
    for guest, host in destination.ports.items():
        environment = {name: value.replace(f":{guest}", f":{host}") for name, value in environment.items()}
    return environment


def call(destination, request, operation=None, approval=None, payload=None, timeout=10):
    """One HTTP request, by the standard library's client. None if no answer came."""
    environment = reach(destination)
    headers = {"Authorization": f"Bearer {environment['TESTBED_DESTINATION_TOKEN']}"}
    headers |= {k: v for k, v in (("Idempotency-Key", operation), ("Approval", approval)) if v is not None}
    client = http.client.HTTPConnection(environment["TESTBED_DESTINATION"][7:], timeout=timeout)
    try:
        body = json.dumps(payload) if isinstance(payload, dict) else payload
        client.request(*request.split(), body, headers)
        response = client.getresponse()
        return {"status": response.status, **json.load(response)}
    except (http.client.RemoteDisconnected, TimeoutError):
        return None
    finally:
        client.close()


@contextmanager
def mark_socket(on_mark):
    with tempfile.TemporaryDirectory() as folder, socket.socket(socket.AF_UNIX) as server:
        server.bind(f"{folder}/marks")
        server.listen()

        def serve():
            while True:
                try:
                    client, _ = server.accept()
                except OSError:
                    return
                with client:
                    on_mark(client.recv(4096).decode().strip())
                    client.sendall(b"ok\n")

        thread = threading.Thread(target=serve)
        thread.start()
        try:
            yield f"{folder}/marks"
        finally:
            server.shutdown(socket.SHUT_RDWR)
            thread.join()


def journal(name, step, folder, environment=None, on_mark=lambda line: None, check=True, **axes):
    """Run one step of a bundled journal, as its descriptor says."""
    descriptor = tomllib.loads((JOURNALS / f"{name}.toml").read_text())
    axes = {axis: table["default"] for axis, table in descriptor["axes"].items()} | axes
    line = [sys.executable, *descriptor[step].replace("/journals", str(JOURNALS)).split()[1:]]
    with mark_socket(on_mark) as path:
        variables = {"PATH": os.environ["PATH"], "TESTBED_MARKS": path, **(environment or {})}
        variables |= {axis.upper(): str(value) for axis, value in axes.items()}
        done = subprocess.run(line, cwd=folder, env=variables, capture_output=True, text=True, timeout=60)
    assert not check or done.returncode == 0, done.stderr
    return done


def pairs(done):
    return dict(line.split(" ", 1) for line in done.stdout.splitlines())


class Capture:
    """One run of the gateway. A cut follows each mark and each event, with the log as it then stood."""

    def __init__(self, folder, table=None, **axes):
        self.folder, self.axes = folder, axes
        self.table = DestinationTable(**(table or {}))
        self.log = folder / "audit.log"
        self.events, self.marks, self.logs = [], [], [b""]
        with Destination(self.table, lambda event: self._note(self.events, event)) as destination:
            self.environment = reach(destination)
            journal("gateway", "setup", folder, self.environment, **axes)
            run = journal("gateway", "run", folder, self.environment, self._mark, **axes)
        self.receipts = [json.loads(line) for line in run.stdout.splitlines()]
        self.logs.append(self.log.read_bytes())
        self.end = len(self.logs) - 1
        self.scenarios = scenarios(self.table, self.events, self.end)

    def _mark(self, line):
        self._note(self.marks, line)

    def _note(self, where, what):
        where.append((len(self.logs), what))
        self.logs.append(self.log.read_bytes())

    def cut(self, what):
        """The first cut after a mark with this text, or an event with this name."""
        named = self.marks + [(cut, event["event"]) for cut, event in self.events]
        return min(cut for cut, name in named if name == what)

    def recover(self, scenario, log, **axes):
        """The outcome lines, the kinds found, and the destination's dealings."""
        self.log.write_bytes(log)
        with scenario.open() as destination:
            printed = pairs(
                journal("gateway", "recover", self.folder, reach(destination), **self.axes | axes)
            )
            self.wrong_actions = destination.wrong_actions(printed)
        outcomes = [value for key, value in printed.items() if key.startswith("outcome:")]
        return outcomes, {kind for kind, _, _ in self.wrong_actions}, destination.service.log

    def at(self, cut, fate=""):
        (scenario,) = [s for s in self.scenarios if s.first <= cut <= s.last and s.name.endswith(fate)]
        return self.recover(scenario, self.logs[cut])

    def everywhere(self):
        for scenario in self.scenarios:
            for log in dict.fromkeys(self.logs[scenario.first : scenario.last + 1]):
                yield self.recover(scenario, log)
