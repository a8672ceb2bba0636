"""An execution whose calls tell all that happened to its files, and the models that can be built from them."""

from collections.abc import Sequence

from testbed.base import limits, spans
from testbed.check.runner import RecoveryRunner
from testbed.check.trees import TreeReader
from testbed.disk.overlay import Overlay, ReadableDisk
from testbed.errors import Inconclusive
from testbed.spaces.tree_checks import TreeChecks
from testbed.store.cell_folder import CellFolder
from testbed.syscalls import posix_trace
from testbed.syscalls.missing import Comparison
from testbed.syscalls.model import CallModel
from testbed.syscalls.ordered import OrderedStates
from testbed.syscalls.orders import Orders
from testbed.syscalls.patch import UnknownData
from testbed.syscalls.posix import PosixStates
from testbed.syscalls.posix_trace import PosixCrashModel
from testbed.syscalls.record import Record
from testbed.syscalls.wording import decoded, describe, on_one_line
from testbed.trace.layout import Outage


class CannotFollow(Inconclusive):
    """No model can be built from these calls. `why` is part of a sentence."""

    def __init__(self, why: str, step: str = "Test this program on a real filesystem, such as ext4.") -> None:
        super().__init__(f"posix is built from the workload's calls, but {why}. {step}")
        self.why = why


class Followed:
    """One trace of a folder, with its record. Raises `CannotFollow`."""

    def __init__(self, recovery: RecoveryRunner, folder: CellFolder, trace: str, start: Overlay) -> None:
        """`start` is the real disk on which it began."""
        self.trace = trace
        self.checks = TreeChecks(start)
        self._recovery = recovery
        self._folder = folder
        self._reader = TreeReader(recovery.mounted, self._record(), start)
        self.calls = recovery.guest.retrying(lambda: self._reader.model)
        if blind := self.calls.unfollowed_call:
            raise CannotFollow(f"after `{describe(blind)}` the calls do not tell what happens to the files")
        if shift := next(iter(self.calls.shifted.values()), None):
            raise CannotFollow(f"the model has no rule for `{describe(shift)}`, which moves a file's data")

    def require_the_whole_story(self, final: ReadableDisk) -> None:
        """`final` is the disk after the whole execution."""
        lasting = lasting_nodes(self.calls)
        if mapping := next((one for one in self.calls.unseen_mappings if one.node in lasting), None):
            raise CannotFollow(
                f"the stores after `{describe(mapping.call)}` are past the limit up to which they are recorded",
                "Use smaller files or fewer calls, or test this program on a real filesystem, such as ext4.",
            )
        seen = self._recovery.guest.retrying(lambda: self._reader.crashed(final))
        keeps_inodes = self._recovery.cell.keeps_inodes
        if missing := Comparison(self.calls, spans.NEVER, seen.tree, keeps_inodes).missing:
            raise CannotFollow(f"the calls do not explain what {_shown(missing[0].path)} holds after run")

    def states(self, orders: Sequence[Orders] = (), outage: Outage | None = None) -> PosixStates:
        """`orders` has those of each volume; with none, the states are those of `posix`.

        Each has a record of its own, since it gives the calls their places. By default the outage is the trace's.
        """
        calls = CallModel(self._reader.start, self._record())
        try:
            states = (
                OrderedStates(calls, orders)
                if orders
                else PosixStates(calls, self._recovery.cell.disk.sector)
            )
        except UnknownData as error:
            raise CannotFollow(
                f"the data of {_shown(str(error))} is past the record's limit",
                "Move bulk writes from run to setup.",
            ) from None
        states.limit_to(outage or self._folder.trace(self.trace).layout.outage)
        return states

    def model(
        self, orders: Sequence[Orders], folder: CellFolder, trace: str, outage: Outage | None = None
    ) -> PosixCrashModel:
        """Its imaginary trace goes into `folder`."""
        states = self.states(orders, outage)
        posix_trace.write(
            states, states.calls.record, self._folder.trace(self.trace), folder.trace_path(trace)
        )
        return self.model_of(states, folder, trace)

    def model_of(self, states: PosixStates, folder: CellFolder, trace: str) -> PosixCrashModel:
        try:
            return PosixCrashModel(folder.trace(trace), states, self.checks.start)
        except Inconclusive:  # its message is about the imaginary disk
            raise CannotFollow(
                "too much stays unsynced across syncs of other files",
                "Test fewer records, or keep such a file outside /data.",
            ) from None

    def _record(self) -> Record:
        record = self._folder.record(self.trace)
        if not record or not record.has_results:
            raise CannotFollow("the supervisor could not see the results of the calls")
        if len(record.calls) > limits.POSIX_CALLS:
            raise CannotFollow(
                f"there are over {limits.POSIX_CALLS:,} calls", "Move bulk work from run to setup."
            )
        return record


def lasting_nodes(calls: CallModel) -> set[int | None]:
    """A mapped file that is never synced, and is then removed, is only shared memory."""
    return {*calls.final.paths(), *(sync.node for sync in calls.syncs)}


def _shown(path: str) -> str:
    return f"`{on_one_line(decoded(path))[-100:] or '/data'}`"
