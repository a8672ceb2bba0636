"""The one routine that makes a check in a guest: mount, look, unmount, fsck. It leaves the judging to the oracle."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from typing import TypeVar

from testbed.check import after_crash, fsck, native
from testbed.check.check import Check, Checked
from testbed.check.mount import mount_crash_state
from testbed.disk.overlay import Overlay, ReadableDisk
from testbed.errors import Inconclusive
from testbed.judge.evidence import Observation
from testbed.syscalls.patch import Step
from testbed.vm.agent.command import Hung
from testbed.vm.guest import STEP_SECONDS, Guest, Oops
from testbed.workload.cell_guest import CellGuest

T = TypeVar("T")

_BASELINE_SECONDS = 300  # for `recover`, until the baseline has shown how long it needs


class NotBuilt(Inconclusive):
    """The guest could not make a step's change to the files."""

    def __init__(self, error: str) -> None:
        super().__init__(
            f"a tree of files could not be built: {error}. If the disk is full, raise [disk] size."
        )
        self.error = error


class _Unmountable(Exception):
    """It has what the kernel said."""


class RecoveryRunner:
    """Makes checks in one guest."""

    def __init__(self, guest: CellGuest, timeout: float = _BASELINE_SECONDS) -> None:
        """`timeout` is for `recover`, where the plan sets none."""
        self.guest = guest
        self.cell = guest.cell
        self.timeout = self.cell.workload.timeout or timeout

    def step_seconds(self, timeout_factor: float = 1) -> float:
        """The time limit for a mount, an unmount or an fsck."""
        return max(STEP_SECONDS, self.timeout) * timeout_factor

    def check(self, check: Check) -> Checked:
        """Make a check, in a new guest if the first is lost."""
        return self.guest.retrying(lambda: self.check_once(check))

    def check_once(self, check: Check, is_mounted: bool = False) -> Checked:
        """With `is_mounted`, the guest has the disk already, along with its page cache."""
        mounted = _Mounted(self, self.guest.current, check)
        return self._observing_failure(mounted.look if is_mounted else mounted.mount_and_look)

    def build(self, start: Overlay, steps: Sequence[Step]) -> Overlay:
        """A sound disk after these steps, unmounted."""
        return self.build_and_look(start, steps, lambda guest: None)[0]

    def build_and_look(
        self, start: Overlay, steps: Sequence[Step], look: Callable[[Guest], T]
    ) -> tuple[Overlay, T]:
        def once() -> tuple[Overlay, T]:
            with self._mounted(disk := Overlay.over(start)) as guest:
                _change(guest, steps)
                return disk, look(guest)

        return self.guest.retrying(once)

    def copy_of(self, disk: ReadableDisk) -> native.Copy | None:
        """The files of a sound disk, for the host."""
        return self.build_and_look(Overlay.over(disk), [], native.copy_of)[1]

    def mounted(self, disk: ReadableDisk) -> AbstractContextManager[Guest]:
        """A guest with a sound disk on /data. What it writes is thrown away."""
        return self._mounted(Overlay.over(disk))

    @contextmanager
    def _mounted(self, disk: Overlay) -> Iterator[Guest]:
        guest = self.guest.current
        if failure := mount_crash_state(guest, disk, self.step_seconds()):
            raise Inconclusive(f"a disk that no crash has touched does not mount.\n{failure}")
        try:
            yield guest
        except Exception:
            self.guest.discard()  # its disk is still mounted
            raise
        guest.stack.release(self.step_seconds())

    def _observing_failure(self, check: Callable[[], Checked]) -> Checked:
        """A kernel that refuses the mount, crashes or hangs is an observation of that disk, and not an error."""
        try:
            return check()
        except _Unmountable as refusal:
            return Checked(Observation("unmountable", detail=str(refusal)))
        except (Oops, Hung) as crash:
            self.guest.discard()
            hung = isinstance(crash, Hung)
            return Checked(Observation("unmountable", timed_out=hung, detail=str(crash), kernel_failed=True))
        except Exception:
            self.guest.discard()  # its disk is still mounted, and the next check would see that one
            raise


class _Mounted:
    """One try at a check."""

    def __init__(self, runner: RecoveryRunner, guest: Guest, check: Check) -> None:
        self.guest = guest
        self.seconds = check.step_seconds or runner.step_seconds(check.timeout_factor)
        self._runner = runner
        self._check = check

    def mount_and_look(self) -> Checked:
        self._mount(self._check.reads_ahead)
        _change(self.guest, self._check.steps)
        return self.look()

    def look(self) -> Checked:
        check, cell = self._check, self._runner.cell
        checked = check.look(self)
        self.guest.stack.release(self.seconds)
        if not (cell.runs_fsck and check.runs_fsck):
            return checked
        output = fsck.damage(self.guest, self._runner.step_seconds(check.timeout_factor), check.degrades)
        if output is None:
            return checked
        detail = f"{checked.observation.detail}\n{output}".strip()
        return replace(checked, observation=replace(checked.observation, unclean=True, detail=detail))

    def recover(self) -> Checked:
        seconds = self._runner.timeout * self._check.timeout_factor
        return after_crash.run_all(self._runner.guest, self._check, seconds, self.guest)

    def recover_anywhere(self) -> Checked:
        runner, check = self._runner, self._check
        # fsck must see what recovery has written.
        may_move = runner.guest.native.is_on and not (runner.cell.runs_fsck and check.runs_fsck)
        copy = native.copy_of(self.guest) if may_move else None
        found = copy and native.recover(runner.guest, None, copy.steps, check.scenario, runner.timeout)
        if found and not native.is_unproven(runner.guest, found[1]):
            return found[0]
        checked = self.recover()
        if found:
            native.compare(runner.guest, found, checked)
        return checked

    def mount_again(self) -> None:
        self.guest.stack.release(self.seconds)
        self._mount(reads_ahead=False)

    def _mount(self, reads_ahead: bool) -> None:
        check = self._check
        failure = mount_crash_state(self.guest, check.device(), self.seconds, reads_ahead, check.degrades)
        check.after_mount(self.guest, has_mounted=not failure)
        if failure:
            raise _Unmountable(failure)


def _change(guest: Guest, steps: Sequence[Step]) -> None:
    if steps and (failure := guest.files.change(steps)):
        raise NotBuilt(failure)
