"""A check: mount one disk in a guest, run `recover` on it, and say what was seen."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from testbed.base import limits
from testbed.disk.crash_states import BlockCrashModel, CrashState, CrashStateDisk
from testbed.disk.nbd import Device
from testbed.disk.overlay import Overlay, ReadableDisk
from testbed.disk.recorder import Recorder
from testbed.errors import Inconclusive
from testbed.judge.accountable import contradictions
from testbed.judge.evidence import OUTCOME_PREFIX, Observation, parse_records
from testbed.results import Witness
from testbed.vm.agent.command import Hung
from testbed.vm.guest import STEP_SECONDS, Guest, Oops, TreeDigest
from testbed.workload import fsck, remote, writeback
from testbed.workload.cell_guest import CellGuest
from testbed.workload.mount import mount_crash_state
from testbed.workload.remote import Peer, Scenario

_BASELINE_SECONDS = 300  # for `recover`, until the baseline has shown how long it needs


@dataclass(frozen=True)
class Checked:
    """The result of one check."""

    observation: Observation
    no_inference: bool = False  # it hung or crashed, so its read set says nothing of other states
    cached: bool = False  # `recover` did not run, since an equal tree had been seen
    seconds: float = 0  # that `recover` took
    tree: TreeDigest | None = None  # of the mounted files, if one was taken
    contradicts_its_tree: bool = False  # `recover` has given something else on an equal tree
    lacks_probe: bool = False  # the guest could not tell which blocks of ext4's journal it had used


def witness_of(state: CrashState, scenario: Scenario) -> Witness:
    return Witness(upto=state.upto, changes=dict(state.changes), scenario=scenario.name)


def state_of(witness: Witness) -> CrashState:
    return CrashState(witness.upto, witness.changes)


class RecoveryRunner:
    """Makes checks in one guest. It observes, and leaves the judging to the oracle."""

    def __init__(self, guest: CellGuest, timeout: float = _BASELINE_SECONDS) -> None:
        """`timeout` is for `recover`, where the plan sets none."""
        self.guest, self.cell = guest, guest.cell
        self.timeout = self.cell.workload.timeout or timeout

    def step_seconds(self, timeout_factor: float = 1) -> float:
        """The time limit for a mount, an unmount or an fsck."""
        return max(STEP_SECONDS, self.timeout) * timeout_factor

    def check(self, disk: ReadableDisk, scenario: Scenario, timeout_factor: float = 1) -> Checked:
        """Really check a disk, without writing to it."""
        return self.attempt(lambda guest: self._check(guest, Overlay.over(disk), scenario, timeout_factor))

    def check_witness(
        self, model: BlockCrashModel, witness: Witness, timeout_factor: float = 1
    ) -> Observation:
        """Really check one crash state, with no inference."""
        scenario = remote.scenario_named(self.cell, model.trace, witness.scenario)
        disk = CrashStateDisk(model, state_of(witness))
        return self.check(disk, scenario, timeout_factor=timeout_factor).observation

    def check_recorded(self, recorder: Recorder, scenario: Scenario) -> Checked:
        """A check whose writes go into a trace. A commit or write-back is provoked in it, as in `run`."""
        guest, steps = self.guest.current, self.cell.crash.provoke
        return self._observing_failure(lambda: self._check(guest, recorder, scenario, 1, steps))

    def check_mounted(self, scenario: Scenario) -> Checked:
        """Recover on the disk that is mounted now, with its page cache."""
        guest = self.guest.current
        return self._observing_failure(lambda: self.unmount(guest, self.recover(guest, scenario)))

    def attempt(self, check: Callable[[Guest], Checked]) -> Checked:
        """Make a check, in a new guest if the first is lost."""

        def once() -> Checked:
            guest = self.guest.current
            return self._observing_failure(lambda: check(guest))

        return self.guest.retrying(once)

    def _observing_failure(self, check: Callable[[], Checked]) -> Checked:
        """A kernel that crashes or hangs during a check is an observation of that disk, and not an error."""
        try:
            return check()
        except (Oops, Hung) as crash:
            self.guest.discard()
            hung = isinstance(crash, Hung)
            seen = Observation("unmountable", timed_out=hung, detail=str(crash), kernel_failed=True)
            return Checked(seen, no_inference=True)
        except Exception:
            self.guest.discard()  # its disk is still mounted, and the next check would see that one
            raise

    def _check(
        self,
        guest: Guest,
        disk: Device,
        scenario: Scenario,
        timeout_factor: float,
        provoked: Sequence[str] = (),
    ) -> Checked:
        seconds = self.step_seconds(timeout_factor)
        if failure := mount_crash_state(guest, disk, self.cell.filesystem, seconds):
            return Checked(Observation("unmountable", detail=failure))
        return self.unmount(guest, self.recover(guest, scenario, timeout_factor, provoked), timeout_factor)

    def recover(
        self, guest: Guest, scenario: Scenario, timeout_factor: float = 1, provoked: Sequence[str] = ()
    ) -> Checked:
        """Run `recover` on the disk that is mounted."""
        printed = bytearray()

        def collect(data: bytes) -> None:
            printed.extend(data)
            if len(printed) > limits.OUTPUT_BYTES:
                raise Inconclusive(
                    f"recover printed over {limits.OUTPUT_BYTES >> 20} MiB. Print digests of values."
                )

        def provoke(_mark: object) -> None:
            running.provoke(provoked)

        with scenario.open() as peer:
            started = time.monotonic()
            command = self.guest.command(str(self.cell.workload.recover), peer)
            running = guest.start(replace(command, on_stdout=collect, on_mark=provoke))
            in_time = running.wait(self.timeout * timeout_factor)
            seconds = time.monotonic() - started
            writeback.provoke_at_the_end(running, provoked)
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
        return Checked(seen, no_inference=not in_time)

    def unmount(self, guest: Guest, checked: Checked, timeout_factor: float = 1) -> Checked:
        """Unmount, and add what fsck finds if the cell runs it."""
        seconds = self.step_seconds(timeout_factor)
        guest.release(seconds)
        if not self.cell.runs_fsck or (output := fsck.damage(guest, self.cell.filesystem, seconds)) is None:
            return checked
        seen = checked.observation
        return replace(
            checked, observation=replace(seen, unclean=True, detail=f"{seen.detail}\n{output}".strip())
        )


def _observed(printed: bytes, errors: str, peer: Peer | None) -> Observation:
    lines = parse_records(printed)
    if peer is None:
        return Observation(records=lines, detail=errors)
    outcomes = tuple(line for line in lines if line[0].startswith(OUTCOME_PREFIX))
    return Observation(
        records=tuple(line for line in lines if not line[0].startswith(OUTCOME_PREFIX)),
        outcomes=outcomes,
        wrong_actions=tuple(sorted([*peer.wrong_actions(dict(lines)), *contradictions(outcomes)])),
        detail=errors,
    )
