"""A check: mount one disk in a guest, run `recover` on it, and say what was seen."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self, TypeVar

from testbed.base import limits, text
from testbed.disk.overlay import Overlay, ReadableDisk
from testbed.disk.recorder import Recorder
from testbed.errors import GuestLost, Inconclusive
from testbed.judge.accountable import contradictions
from testbed.judge.evidence import OUTCOME_PREFIX, Observation, parse_records
from testbed.plan.cell import Cell
from testbed.vm.agent.command import Command, Hung, Running
from testbed.vm.guest import STEP_SECONDS, Guest, Oops
from testbed.vm.launcher import Launcher
from testbed.workload import fsck, tree_cache, writeback
from testbed.workload.remote import Peer, Scenario

T = TypeVar("T")

CONTROL_SECONDS = 300  # for `recover`, until the control has shown how long it needs
_ATTEMPTS = 3
_LONGEST_LOG = 4 * limits.MiB


@dataclass(frozen=True)
class Checked:
    observation: Observation
    alone: bool = False  # it hung or crashed, so what it read says nothing of other states
    cached: bool = False  # `recover` did not run: an equal tree had been seen
    seconds: float = 0


class Checker:
    """One guest at a time, replaced whenever it may no longer be clean."""

    def __init__(self, cell: Cell, launcher: Launcher, log: Path) -> None:
        self.cell, self.launcher = cell, launcher
        self.timeout = cell.workload.timeout or CONTROL_SECONDS
        self._log = log
        self._guest: Guest | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.discard_guest()

    def another(self) -> "Checker":
        twin = Checker(self.cell, self.launcher, self._log)
        twin.timeout = self.timeout
        return twin

    @property
    def guest(self) -> Guest:
        self._guest = self._guest or self.launcher.start()
        return self._guest

    def discard_guest(self) -> None:
        guest, self._guest = self._guest, None
        if guest:
            guest.close()
            self.log("console", guest.console.text)

    def log(self, title: str, output: str) -> None:
        if output.strip():
            with self._log.open("a", encoding="utf-8") as file:
                if file.tell() < _LONGEST_LOG:
                    file.write(f"--- {title}\n{text.printable(output).strip()}\n")

    def retrying(self, step: Callable[[], T]) -> T:
        """Take a step again, in a new guest, if the guest is lost under it."""
        attempts = 0
        while True:
            try:
                return step()
            except GuestLost as loss:
                self.log("the guest was lost", str(loss))
                self.discard_guest()
                attempts += 1
                if attempts == _ATTEMPTS or isinstance(loss, Oops | Hung):
                    raise

    def check(
        self,
        disk: ReadableDisk,
        scenario: Scenario,
        known: tree_cache.TreeCache | None = None,
        timeout_factor: float = 1,
    ) -> Checked:
        """The disk itself is never written to. `timeout_factor` multiplies every time limit."""

        def attempt() -> Checked:
            guest = self.guest
            guest.insert(Overlay.over(disk))
            return self._blaming_the_disk(lambda: self._check(guest, scenario, known, timeout_factor))

        return self.retrying(attempt)

    def check_recorded(self, recorder: Recorder, scenario: Scenario) -> Checked:
        """A check whose writes go into a trace. A commit or write-back is provoked in it, as in `run`."""
        guest, steps = self.guest, self.cell.crash.provoke
        guest.insert(recorder)
        return self._blaming_the_disk(lambda: self._check(guest, scenario, None, 1, steps))

    def check_mounted(self, scenario: Scenario) -> Checked:
        """Recover on the disk that is mounted now, with its page cache."""
        guest = self.guest
        return self._blaming_the_disk(lambda: self._finish(guest, self._recover(guest, scenario, 1), 1))

    def _blaming_the_disk(self, check: Callable[[], Checked]) -> Checked:
        try:
            return check()
        except (Oops, Hung) as crash:
            self.discard_guest()
            seen = Observation("unmountable", timed_out=isinstance(crash, Hung), detail=str(crash))
            return Checked(seen, alone=True)
        except Exception:
            self.discard_guest()  # its disk is still mounted, and the next check would see that one
            raise

    def _check(
        self,
        guest: Guest,
        scenario: Scenario,
        known: tree_cache.TreeCache | None,
        timeout_factor: float,
        provoked: Sequence[str] = (),
    ) -> Checked:
        filesystem, seconds = self.cell.filesystem, self._step_seconds(timeout_factor)
        if filesystem.repair:
            fsck.repair(guest, filesystem, seconds)
        if failure := guest.mount(filesystem, seconds):
            guest.release(seconds)
            return Checked(Observation("unmountable", detail=failure))
        digest = None
        if known and known.worth_trying():
            digest = guest.digest(tree_cache.MAX_ENTRIES, tree_cache.MAX_BYTES, seconds)
            if seen := known.recall(scenario.name, digest):
                return self._finish(guest, Checked(seen, cached=True), timeout_factor)
        checked = self._recover(guest, scenario, timeout_factor, provoked)
        if known and digest and not checked.alone:
            known.remember(scenario.name, digest, checked.observation)
        return self._finish(guest, checked, timeout_factor)

    def _recover(
        self, guest: Guest, scenario: Scenario, timeout_factor: float, provoked: Sequence[str] = ()
    ) -> Checked:
        printed = bytearray()

        def collect(data: bytes) -> None:
            printed.extend(data)
            if len(printed) > limits.OUTPUT_BYTES:
                raise Inconclusive(
                    f"recover printed over {limits.OUTPUT_BYTES >> 20} MiB. Print digests of values."
                )

        with scenario.open() as peer:
            started = time.monotonic()
            command = replace(self.command(str(self.cell.workload.recover), peer), on_stdout=collect)
            running: Running = guest.start(replace(command, on_mark=lambda _: running.provoke(provoked)))
            in_time = running.wait(self.timeout * timeout_factor)
            seconds = time.monotonic() - started
            writeback.at_the_end(running, provoked)
            running.end(kill=not in_time)
            guest.check_health()
            if running.out_of_memory:
                raise Inconclusive("the guest ran out of memory during recover. Raise [guest] memory.")
            if running.status == 0:
                return Checked(_observed(bytes(printed), running.errors, peer), seconds=seconds)
        how = f"exited with status {running.status}" if in_time else f"did not finish in {seconds:.0f} s"
        seen = Observation(
            "unrecoverable", timed_out=not in_time, detail=f"recover {how}.\n{running.output}".strip()
        )
        return Checked(seen, alone=not in_time)

    def _finish(self, guest: Guest, checked: Checked, timeout_factor: float) -> Checked:
        seconds = self._step_seconds(timeout_factor)
        guest.release(seconds)
        if not self.cell.runs_fsck or (output := fsck.damage(guest, self.cell.filesystem, seconds)) is None:
            return checked
        seen = checked.observation
        return replace(
            checked, observation=replace(seen, unclean=True, detail=f"{seen.detail}\n{output}".strip())
        )

    def _step_seconds(self, timeout_factor: float) -> float:
        return max(STEP_SECONDS, self.timeout) * timeout_factor

    def command(self, line: str, peer: Peer | None) -> Command:
        """One of the workload's commands, with its variables and what it may reach."""
        environment = {**self.cell.environment, **(peer.environment if peer else {})}
        return Command(line, environment, peer.ports if peer else {})


def _observed(printed: bytes, errors: str, peer: Peer | None) -> Observation:
    lines = parse_records(printed)
    if peer is None:
        return Observation(records=lines, detail=errors)
    outcomes = tuple(line for line in lines if line[0].startswith(OUTCOME_PREFIX))
    return Observation(
        records=tuple(line for line in lines if not line[0].startswith(OUTCOME_PREFIX)),
        outcomes=outcomes,
        findings=tuple(sorted([*peer.findings(dict(lines)), *contradictions(outcomes)])),
        detail=errors,
    )
