"""The interface of a state space: the crash states of one trace, and how to check each."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, ClassVar, Self

from testbed.check.check import Check, Checked
from testbed.check.runner import RecoveryRunner
from testbed.check.tree_cache import TreeCache
from testbed.check.trees import TreeReader
from testbed.disk.crash_states import BlockCrashModel, CrashState
from testbed.disk.overlay import Overlay, ReadableDisk
from testbed.judge.evidence import Observation
from testbed.judge.traits import SpaceTraits
from testbed.results import Witness
from testbed.store.cell_folder import CellFolder
from testbed.syscalls.model import CallModel
from testbed.syscalls.record import Record
from testbed.vm.agent.files import Listing
from testbed.workload import remote
from testbed.workload.remote import Scenario

if TYPE_CHECKING:
    from testbed.spaces.posix import Posix


class StateSpace(ABC):
    """Every space gives its states as a `BlockCrashModel`, so that one search serves them all."""

    traits: ClassVar[SpaceTraits]
    model: BlockCrashModel

    @classmethod  # noqa: B027 (most spaces take the trace as it is)
    def adopt(cls, recovery: RecoveryRunner, folder: CellFolder, trace: str, final: Overlay) -> None:
        """Make a trace that has just been captured into this space's. `final` is the disk after the whole run."""

    @classmethod
    @abstractmethod
    def load(cls, recovery: RecoveryRunner, folder: CellFolder, trace: str) -> Self: ...

    @abstractmethod
    def disk(self, recovery: RecoveryRunner, state: CrashState) -> ReadableDisk:
        """A crash state, to mount."""

    @abstractmethod
    def infer(
        self, recovery: RecoveryRunner, state: CrashState, cut: int, scenario: Scenario, trees: TreeCache
    ) -> Checked:
        """A check with as small a read set as may be. It may skip `recover` on a known tree. Any thread may call it."""

    @abstractmethod
    def record(self) -> Record | None:
        """The workload's calls, if they were recorded."""

    @abstractmethod
    def calls(self, reader: TreeReader) -> CallModel:
        """What those calls did to the files."""

    @abstractmethod
    def listing(self, reader: TreeReader, state: CrashState) -> Listing:
        """The files of a crash state."""

    def as_a_model(self) -> "Posix | None":
        """Itself, if its states are trees that are built from the calls."""
        return None

    def check(self, recovery: RecoveryRunner, witness: Witness, timeout_factor: float = 1) -> Observation:
        """Really check one crash state, with no inference."""
        scenario = remote.scenario_named(recovery.cell, self.model.trace, witness.scenario)
        disk = self.disk(recovery, state_of(witness))
        return recovery.check(Check(disk, scenario, timeout_factor=timeout_factor)).observation


def witness_of(state: CrashState, scenario: Scenario) -> Witness:
    return Witness(upto=state.upto, changes=dict(state.changes), scenario=scenario.name)


def state_of(witness: Witness) -> CrashState:
    return CrashState(witness.upto, witness.changes)
