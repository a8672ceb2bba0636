"""The state space `posix`: each tree of files that the standard allows a crash to leave of the workload's calls."""

from dataclasses import replace
from typing import Self

from testbed.check.check import Checked
from testbed.check.runner import RecoveryRunner
from testbed.check.tree_cache import TreeCache
from testbed.check.trees import TreeReader
from testbed.disk.crash_states import CrashState
from testbed.disk.overlay import Overlay
from testbed.judge.traits import SpaceTraits
from testbed.spaces.followed import Followed
from testbed.spaces.space import StateSpace
from testbed.spaces.tree_checks import TreeChecks
from testbed.store.cell_folder import CellFolder
from testbed.syscalls import posix_trace
from testbed.syscalls.model import CallModel
from testbed.syscalls.patch import patch
from testbed.syscalls.posix_trace import PosixCrashModel
from testbed.syscalls.record import Record
from testbed.vm.agent.files import Listing
from testbed.workload.remote import Scenario


class Posix(StateSpace):
    """The execution is captured on a real filesystem, whose trace is then replaced with that of an imaginary disk."""

    traits = SpaceTraits(
        "posix",
        has_disk=False,
        filesystem={"type": "ext4", "mkfs": "-b 4096 -O ^has_journal"},
        note="posix is a model. Its crash states are built from the program's calls: they are what the standard "
        "allows, and not what a kernel was seen to do.",
    )
    model: PosixCrashModel

    def __init__(self, model: PosixCrashModel, checks: TreeChecks) -> None:
        self.model = model
        self.checks = checks

    @classmethod
    def adopt(cls, recovery: RecoveryRunner, folder: CellFolder, trace: str, final: Overlay) -> None:
        followed = Followed(recovery, folder, trace, folder.base(trace))
        states = followed.states()
        followed.require_the_whole_story(final)
        record = states.calls.record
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
        followed = Followed(recovery, folder, trace, folder.files_disk(trace))
        return cls(followed.model_of(followed.states(), folder, trace), followed.checks)

    def disk(self, recovery: RecoveryRunner, state: CrashState) -> Overlay:
        steps = patch(self.model.states.calls.base, self.model.tree(state))
        return recovery.build(self.model.files_disk, steps)

    def infer(
        self, recovery: RecoveryRunner, state: CrashState, cut: int, scenario: Scenario, trees: TreeCache
    ) -> Checked:
        crashed = self.model.crashed(state)
        known = self.checks.known(crashed, scenario)
        view = known or self.checks.check(recovery, crashed, scenario, trees)
        reads = self.model.read_set(state, view.answers)
        is_free = bool(known) or view.is_borrowed
        return replace(view.checked, view=view, cached=is_free, has_mounted=not is_free, reads=reads)

    def as_a_model(self) -> Self:
        return self

    def record(self) -> Record:
        return self.model.states.calls.record

    def calls(self, reader: TreeReader) -> CallModel:
        return self.model.states.calls

    def listing(self, reader: TreeReader, state: CrashState) -> Listing:
        return Listing(self.model.tree(state), {})
