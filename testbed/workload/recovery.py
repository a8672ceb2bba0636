"""A check: mount one disk in a guest, run `recover` on it, and say what was seen."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace

from testbed.base import limits
from testbed.disk.crash_states import BlockCrashModel, CrashState, CrashStateDisk
from testbed.disk.nbd import Device
from testbed.disk.overlay import Overlay, ReadableDisk
from testbed.disk.recorder import Recorder
from testbed.errors import Inconclusive
from testbed.judge.evidence import Observation
from testbed.results import Witness
from testbed.syscalls.patch import Step, patch
from testbed.syscalls.posix_trace import PosixCrashModel
from testbed.vm.agent.command import Hung
from testbed.vm.agent.files import TreeDigest
from testbed.vm.guest import STEP_SECONDS, Guest, Oops
from testbed.workload import after_crash, fsck, remote, writeback
from testbed.workload.after_crash import Ran
from testbed.workload.cell_guest import CellGuest
from testbed.workload.mount import mount_crash_state
from testbed.workload.remote import Peer, Scenario

_BASELINE_SECONDS = 300  # for `recover`, until the baseline has shown how long it needs
_DIGEST_ENTRIES, _DIGEST_BYTES = 10_000, 64 * limits.MiB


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
        return self.check(self.disk_of(model, state_of(witness)), scenario, timeout_factor).observation

    def disk_of(self, model: BlockCrashModel, state: CrashState) -> ReadableDisk:
        """A crash state, to mount. That of `posix` is a tree, which is built first."""
        if not isinstance(model, PosixCrashModel):
            return CrashStateDisk(model, state)
        return self.build(model.files_disk, patch(model.states.calls.base, model.tree(state)))[0]

    def build(
        self, start: Overlay, steps: Sequence[Step], paths: Sequence[str] = ()
    ) -> tuple[Overlay, list[int]]:
        """A sound disk after these steps, unmounted; and the inodes of these paths on it."""

        def once() -> tuple[Overlay, list[int]]:
            with self._mounted(disk := Overlay.over(start)) as guest:
                _change(guest, steps)
                return disk, guest.files.inodes(paths)

        return self.guest.retrying(once)

    def check_changed(self, disk: ReadableDisk, steps: Sequence[Step], scenario: Scenario) -> Observation:
        """Recover on a sound disk, after these steps."""
        with self.mounted(disk) as guest:
            _change(guest, steps)
            return self.recover(guest, scenario).observation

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
        """Run `recover`, `check` and `state`, as far as the plan has them, on the disk that is mounted."""
        seen, seconds = Observation(), 0.0
        with scenario.open() as peer:
            for name, line in self.cell.workload.after_a_crash.items():
                ran = self._run(guest, name, line, peer, timeout_factor, provoked)
                seen, seconds = after_crash.add(seen, ran, peer), max(seconds, ran.seconds)
                if seen.failure or seen.timed_out:
                    break
        return Checked(seen, no_inference=seen.timed_out, seconds=seconds)

    def passes_check(self, disk: ReadableDisk, scenario: Scenario) -> bool:
        """Whether `check` alone passes on a sound disk."""
        with self.mounted(disk) as guest, scenario.open() as peer:
            return self._run(guest, "check", str(self.cell.workload.check), peer).status == 0

    def digest(self, disk: ReadableDisk) -> TreeDigest | None:
        """Of the files on a sound disk. None if there are too many."""
        with self.mounted(disk) as guest:
            return guest.files.digest(_DIGEST_ENTRIES, _DIGEST_BYTES, self.step_seconds())

    def mounted(self, disk: ReadableDisk) -> AbstractContextManager[Guest]:
        """A guest with a sound disk on /data. What it writes is thrown away."""
        return self._mounted(Overlay.over(disk))

    @contextmanager
    def _mounted(self, disk: Overlay) -> Iterator[Guest]:
        guest = self.guest.current
        if failure := mount_crash_state(guest, disk, self.cell.filesystem, self.step_seconds()):
            raise Inconclusive(f"a disk that no crash has touched does not mount.\n{failure}")
        try:
            yield guest
        except Exception:
            self.guest.discard()  # its disk is still mounted
            raise
        guest.stack.release(self.step_seconds())

    def _run(
        self,
        guest: Guest,
        name: str,
        line: str,
        peer: Peer | None,
        timeout_factor: float = 1,
        provoked: Sequence[str] = (),
    ) -> Ran:
        printed = bytearray()

        def collect(data: bytes) -> None:
            printed.extend(data)
            if len(printed) > limits.OUTPUT_BYTES:
                raise Inconclusive(
                    f"{name} printed over {limits.OUTPUT_BYTES >> 20} MiB. Print digests of values."
                )

        def provoke(_mark: object) -> None:
            running.provoke(provoked)

        started, command = time.monotonic(), replace(self.guest.command(line, peer), on_mark=provoke)
        running = guest.start(command if name == "check" else replace(command, on_stdout=collect))
        in_time = running.wait(self.timeout * timeout_factor)
        seconds = time.monotonic() - started
        writeback.provoke_at_the_end(running, provoked)
        try:
            running.end(kill=not in_time)
        except Hung as error:
            if in_time:
                raise
            raise Hung(f"{name} did not finish in {seconds:.0f} s, and {error}") from None
        guest.check_health()
        if running.out_of_memory:
            raise Inconclusive(f"the guest ran out of memory during {name}. Raise [guest] memory.")
        status = running.status if in_time else None
        return Ran(name, status, seconds, bytes(printed), running.errors, running.output)

    def unmount(self, guest: Guest, checked: Checked, timeout_factor: float = 1) -> Checked:
        """Unmount, and add what fsck finds if the cell runs it."""
        seconds = self.step_seconds(timeout_factor)
        guest.stack.release(seconds)
        if not self.cell.runs_fsck or (output := fsck.damage(guest, self.cell.filesystem, seconds)) is None:
            return checked
        seen = checked.observation
        return replace(
            checked, observation=replace(seen, unclean=True, detail=f"{seen.detail}\n{output}".strip())
        )


def _change(guest: Guest, steps: Sequence[Step]) -> None:
    if failure := guest.files.change(steps):
        raise Inconclusive(
            f"a tree of posix could not be built: {failure}. If the disk is full, raise [disk] size."
        )
