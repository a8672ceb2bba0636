"""One sequence in a guest: run it on an empty filesystem, and check the disk that a crash after each sync leaves."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from testbed.base import text
from testbed.capture.execution import mount_clean_disk
from testbed.check.check import Check, Checked, Mounted
from testbed.check.runner import RecoveryRunner
from testbed.disk.crash_state_disk import CrashStateDisk
from testbed.disk.crash_states import BlockCrashModel
from testbed.disk.overlay import Overlay, ReadableDisk
from testbed.disk.recorder import Recorder
from testbed.errors import GuestLost, Inconclusive
from testbed.hunt import oracle
from testbed.hunt.oracle import Fault
from testbed.hunt.sequence import Sequence
from testbed.judge.evidence import Observation
from testbed.store.hunt_schema import Seen
from testbed.trace.format import Trace
from testbed.vm.agent.command import Hung
from testbed.vm.guest import Oops
from testbed.workload.cell_guest import CellGuest
from testbed.workload.remote import Scenario

_SECONDS = 30  # for a step that takes a tenth of one
_SEEN = TypeAdapter(Seen)


class NotJudged(Exception):
    """The sequence went wrong with no crash. The message has no path or number."""


class CallFailed(NotJudged):
    """The filesystem refused a call that the model allows."""


@dataclass(frozen=True)
class Failure:
    """A sequence, and what is wrong after a crash at its end."""

    sequence: Sequence
    seen: Seen
    fault: Fault


@dataclass(frozen=True)
class Executed:
    """A sequence that has run."""

    sequence: Sequence
    model: BlockCrashModel
    cuts: dict[int, int]  # the crash point in the trace, by the number of calls that had returned
    live: Seen  # the files with no crash, if they were asked for


class _ListingCheck(Check):
    """It lists the files, in the place of a program's recovery. Then fsck looks at them, or they are removed."""

    seen = Seen()

    def look(self, mounted: Mounted) -> Checked:
        listing = mounted.guest.generated.examine(not self.runs_fsck, mounted.seconds)
        self.seen = _parsed(listing)
        return Checked(Observation())


class Trials:
    """Runs and checks sequences in one guest. `checks` counts the crash states that it has mounted."""

    def __init__(self, guest: CellGuest, scratch: Path) -> None:
        self.guest, self.checks = guest, 0
        self._trace, self._filesystem = scratch / "trace", guest.cell.filesystem
        self._empty: Overlay | None = None

    def execute(self, sequence: Sequence, crash_after: list[int], looks: bool = False) -> Executed:
        """`crash_after` has numbers of calls."""

        def once() -> Executed:
            machine = self.guest.current
            empty = self._empty = self._empty or self.guest.launcher.formatted(machine)
            self._trace.unlink(missing_ok=True)  # an earlier model may still be reading it
            machine.stack.insert(recorder := Recorder(empty, self.guest.cell.injected))
            recorder.start(self._trace)
            try:
                mount_clean_disk(machine, self.guest.cell)
                lines = [(line, number in crash_after) for number, line in enumerate(sequence.lines, 1)]
                reply = machine.generated.run_calls(lines, looks, _SECONDS)
            finally:
                recorder.stop()
            machine.stack.release(_SECONDS)
            if (failed := reply.get("failed", -1)) in range(len(lines)):
                raise CallFailed(
                    f"{sequence.calls[failed].kind} failed: {text.tail(str(reply.get('why')), 1)}"
                )
            if len(recorder.stamps) != len(crash_after):
                raise Inconclusive(
                    "the guest's syncs could not be placed among its disk's requests. Please report it."
                )
            cuts = {calls: cut for calls, (cut, _) in zip(crash_after, recorder.stamps, strict=True)}
            live = _parsed(reply["blob"]) if looks else Seen()
            return Executed(sequence, BlockCrashModel(Trace(self._trace), empty), cuts, live)

        try:
            return self.guest.retrying(once)
        except (Oops, Hung) as error:
            how = "hung" if isinstance(error, Hung) else "crashed"
            raise NotJudged(
                f"the kernel {how} with no power cut; guest.log has the calls and its console"
            ) from None

    def failures(
        self, executed: Executed, with_fsck: bool = False, keeps_cache: bool = False
    ) -> Iterator[Failure]:
        """The disk loses all that it has not been told to flush, unless it `keeps_cache`. fsck sees the last state."""
        model, traits, promises = executed.model, self._filesystem.traits, self.guest.cell.promises
        for calls, cut in executed.cuts.items():
            disk = CrashStateDisk(model, model.kept(cut) if keeps_cache else model.dropped(cut))
            seen = self._check(disk, with_fsck=False)
            fault = oracle.judge(executed.sequence, calls, seen, traits, promises)
            if with_fsck and not (fault and fault.is_promised) and calls == max(executed.cuts):
                checked = self._check(disk, with_fsck=True)
                other = oracle.judge(executed.sequence, calls, checked, traits, promises)
                if other and (not fault or other.gravity > fault.gravity):
                    seen, fault = checked, other
            if fault:
                yield Failure(Sequence(executed.sequence.calls[:calls]), seen, fault)

    def _check(self, disk: ReadableDisk, with_fsck: bool) -> Seen:
        self.checks += 1
        check = _ListingCheck(disk, Scenario(None, 0, 0), runs_fsck=with_fsck, step_seconds=_SECONDS)
        found = RecoveryRunner(self.guest).check(check).observation
        if found.failure:
            return Seen(failure=found.failure, detail=found.detail)
        return Seen(check.seen.tree, "unclean", found.detail) if found.unclean else check.seen


def _parsed(reply: bytes) -> Seen:
    try:
        return _SEEN.validate_json(reply)
    except ValidationError:
        raise GuestLost("the guest sent a malformed listing.") from None
