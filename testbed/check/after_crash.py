"""Running `recover`, `check` and `state` on a mounted disk, and making an observation of what they did."""

import time
from dataclasses import dataclass, replace
from typing import Literal

from testbed.base import limits, text
from testbed.check.check import Check, Checked
from testbed.errors import Inconclusive
from testbed.judge import steps
from testbed.judge.accountable import contradictions
from testbed.judge.evidence import OUTCOME_PREFIX, Observation, parse_records
from testbed.vm.agent.command import Command, Hung, Running
from testbed.vm.guest import Guest
from testbed.vm.host_sandbox import HostSandbox
from testbed.workload.cell_guest import CellGuest
from testbed.workload.remote import Peer

_FAILED: dict[str, Literal["check", "state"]] = {"check": "check", "state": "state"}


@dataclass(frozen=True)
class Ran:
    """One run of `recover`, `check` or `state`, once it has ended."""

    name: str
    status: int | None  # None if it did not finish in time
    seconds: float
    printed: bytes
    errors: str  # the end of its standard error
    output: str  # the end of both streams

    @property
    def complaint(self) -> str:
        how = (
            f"did not finish in {self.seconds:.0f} s"
            if self.status is None
            else f"exited with status {self.status}"
        )
        return f"{self.name} {how}.\n{self.output}".strip()


def run_all(guest: CellGuest, check: Check, limit: float, machine: Guest | HostSandbox) -> Checked:
    """Each command may take `limit` seconds."""
    seen = Observation()
    seconds = 0.0
    with check.scenario.open() as peer:
        for name in guest.cell.workload.after_a_crash:
            command = check.adapt(guest.command(guest.cell.workload.after_a_crash[name], peer))
            ran, running = run_one(machine, name, command, limit)
            check.after_command(running)
            seen = add(seen, ran, peer)
            seconds = max(seconds, ran.seconds)
            if check.stops_at_a_failure and (seen.failure or seen.timed_out):
                break
    return Checked(seen, seconds=seconds)


def run_one(machine: Guest | HostSandbox, name: str, command: Command, limit: float) -> tuple[Ran, Running]:
    printed = bytearray()

    def collect(data: bytes) -> None:
        printed.extend(data)
        if len(printed) > limits.OUTPUT_BYTES:
            raise Inconclusive(
                f"{name} printed over {limits.OUTPUT_BYTES >> 20} MiB. Print digests of values."
            )

    started = time.monotonic()
    running = machine.start(command if name == "check" else replace(command, on_stdout=collect))
    in_time = running.wait(limit)
    seconds = time.monotonic() - started
    try:
        running.end(kill=not in_time)
    except Hung as error:
        if in_time:
            raise
        raise Hung(f"{name} did not finish in {seconds:.0f} s, and {error}") from None
    machine.check_health()
    if running.out_of_memory:
        raise Inconclusive(f"the guest ran out of memory during {name}. Raise [guest] memory.")
    status = running.status if in_time else None
    return Ran(name, status, seconds, bytes(printed), running.errors, running.output), running


def add(seen: Observation, ran: Ran, peer: Peer | None) -> Observation:
    """`seen` is what the commands before this one gave."""
    if ran.name == "recover" and ran.status == 0:
        return _records(ran, peer)
    if ran.name == "check" and ran.status == 0:
        return seen
    if ran.name == "state" and ran.status is not None:
        return _with_state(seen, ran)
    if ran.name == "check" and ran.status is not None:
        return replace(seen, failed="check", detail=ran.complaint)
    failed = _FAILED.get(ran.name)
    return Observation("unrecoverable", timed_out=ran.status is None, failed=failed, detail=ran.complaint)


def _with_state(seen: Observation, ran: Ran) -> Observation:
    """A failure is a state too: a file may be missing before a step. Its message tells it from other failures."""
    state = text.decode(ran.printed.replace(b"\\x", b"\\x5cx"))  # so that no two outputs decode alike
    if ran.status:
        state += f"{steps.STATE_FAILED}{ran.status})\n{ran.errors}\n"
    return replace(seen, records=(*seen.records, (steps.STATE_KEY, steps.value_of(state))), state=state)


def _records(ran: Ran, peer: Peer | None) -> Observation:
    lines = parse_records(ran.printed)
    if peer is None:
        return Observation(records=lines, detail=ran.errors)
    outcomes = tuple(line for line in lines if line[0].startswith(OUTCOME_PREFIX))
    return Observation(
        records=tuple(line for line in lines if not line[0].startswith(OUTCOME_PREFIX)),
        outcomes=outcomes,
        wrong_actions=tuple(sorted([*peer.wrong_actions(dict(lines)), *contradictions(outcomes)])),
        detail=ran.errors,
    )
