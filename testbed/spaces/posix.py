"""The state space `posix`: each tree of files that the standard allows a crash to leave of the workload's calls."""

from typing import Self

from testbed.base import limits, spans
from testbed.check.check import Checked
from testbed.check.runner import RecoveryRunner
from testbed.check.tree_cache import TreeCache
from testbed.check.trees import TreeReader
from testbed.disk.crash_states import CrashState
from testbed.disk.overlay import Overlay
from testbed.errors import Inconclusive
from testbed.judge.traits import SpaceTraits
from testbed.spaces.posix_check import PosixChecks
from testbed.spaces.space import StateSpace
from testbed.store.cell_folder import CellFolder
from testbed.syscalls import posix_trace
from testbed.syscalls.missing import Comparison
from testbed.syscalls.model import CallModel
from testbed.syscalls.patch import UnknownData, patch
from testbed.syscalls.posix import PosixStates
from testbed.syscalls.posix_trace import PosixCrashModel
from testbed.syscalls.record import Record
from testbed.syscalls.wording import decoded, describe, on_one_line
from testbed.vm.agent.files import Listing
from testbed.workload.remote import Scenario

_WAY_OUT = "Test this program on a real filesystem, such as ext4."


class Posix(StateSpace):
    """The execution is captured on a real filesystem, whose trace is then replaced with that of an imaginary disk."""

    traits = SpaceTraits(
        "posix",
        has_disk=False,
        # With a block for each inode, the blocks that recovery reads say which files it looked at.
        filesystem={
            "type": "ext4",
            "mkfs": "-b 4096 -I 4096 -i 32768 -O ^has_journal",
            "mount": "inode_readahead_blks=0",
        },
        note="posix is a model. Its crash states are built from the program's calls: they are what the standard "
        "allows, and not what a kernel was seen to do.",
    )
    model: PosixCrashModel

    def __init__(self, model: PosixCrashModel) -> None:
        self.model = model
        self._checks = PosixChecks(model)

    @classmethod
    def adopt(cls, recovery: RecoveryRunner, folder: CellFolder, trace: str, final: Overlay) -> None:
        record = require_calls(folder.record(trace))
        reader = TreeReader(recovery.mounted, record, folder.base(trace))
        states = recovery.guest.retrying(lambda: states_of(reader, recovery.cell.disk.sector))
        recovery.guest.retrying(lambda: _require_the_whole_story(reader, final))
        captured = folder.trace(trace)
        folder.base_path(trace).rename(folder.files_disk_path(trace))
        folder.trace_path(trace).unlink()
        posix_trace.write(states, record, captured, folder.trace_path(trace))
        posix_trace.empty_disk(states).save(folder.base_path(trace))
        with folder.new_record(trace) as file:
            file.writelines(record.encoded())

    @classmethod
    def load(cls, recovery: RecoveryRunner, folder: CellFolder, trace: str) -> Self:
        """The files on which it starts are read in a guest."""
        start = folder.files_disk(trace)
        reader = TreeReader(recovery.mounted, require_calls(folder.record(trace)), start)
        states = recovery.guest.retrying(lambda: states_of(reader, recovery.cell.disk.sector))
        try:
            return cls(PosixCrashModel(folder.trace(trace), states, start))
        except Inconclusive:  # its message is about the imaginary disk
            raise Inconclusive(
                "posix has too many states to hold: much stays unsynced, such as a log, across many syncs of other "
                "files. Test fewer records, or keep that file outside /data."
            ) from None

    def disk(self, recovery: RecoveryRunner, state: CrashState) -> Overlay:
        steps = patch(self.model.states.calls.base, self.model.tree(state))
        return recovery.build(self.model.files_disk, steps)[0]

    def infer(
        self, recovery: RecoveryRunner, state: CrashState, cut: int, scenario: Scenario, trees: TreeCache
    ) -> Checked:
        return self._checks.check(recovery, state, scenario)

    def record(self) -> Record:
        return self.model.states.calls.record

    def calls(self, reader: TreeReader) -> CallModel:
        return self.model.states.calls

    def listing(self, reader: TreeReader, state: CrashState) -> Listing:
        return Listing(self.model.tree(state), {})


def require_calls(record: Record | None) -> Record:
    if not record or not record.has_results:
        raise Inconclusive(
            f"posix is built from the results of the workload's calls, which the supervisor could not see. {_WAY_OUT}"
        )
    if len(record.calls) > limits.POSIX_CALLS:
        raise Inconclusive(
            f"posix takes at most {limits.POSIX_CALLS:,} calls. Move bulk work from run to setup."
        )
    return record


def states_of(reader: TreeReader, sector: int) -> PosixStates:
    if blind := reader.model.unfollowed_call:
        raise Inconclusive(
            f"posix is built from the calls, and after `{describe(blind)}` they do not tell what happens to the "
            f"files. {_WAY_OUT}"
        )
    if shift := next(iter(reader.model.shifted.values()), None):
        raise Inconclusive(
            f"posix has no rule for `{describe(shift)}`, which moves a file's data. {_WAY_OUT}"
        )
    try:
        return PosixStates(reader.model, sector)
    except UnknownData as error:
        raise Inconclusive(
            f"posix needs the data of every write, and that of {_shown(str(error))} is past the record's limit. "
            "Move bulk writes from run to setup."
        ) from None


def _require_the_whole_story(reader: TreeReader, final: Overlay) -> None:
    model = reader.model
    # A file that is never synced and then removed is only shared memory.
    lasting = {*model.final.paths(), *(sync.node for sync in model.syncs)}
    if mapping := next((one for one in model.unseen_mappings if one.node in lasting), None):
        raise Inconclusive(
            f"posix needs the stores after `{describe(mapping.call)}`, but the mapped files are past the limit up to "
            f"which those are recorded. Use smaller files, or fewer calls. {_WAY_OUT}"
        )
    if missing := Comparison(model, spans.NEVER, reader.crashed(final).tree).missing:
        raise Inconclusive(
            f"posix is built from the calls, and they do not explain what {_shown(missing[0].path)} holds after run. "
            + _WAY_OUT
        )


def _shown(path: str) -> str:
    return f"`{on_one_line(decoded(path))[-100:] or '/data'}`"
