"""The interface of a crash method: it is given a `CellSession`, and returns a `CrashResult`."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from decimal import Decimal
from typing import ClassVar

from testbed.crash.audit import Audit
from testbed.crash.session import CellSession
from testbed.disk.crash_states import CrashState
from testbed.judge.evidence import EarlyStop, Evidence, Observation
from testbed.judge.traits import MethodTraits
from testbed.judge.violations import LocatedAnomaly
from testbed.results import Coverage, ScheduleName, Trial, Value, Witness, decimal
from testbed.spaces.followed import Followed
from testbed.spaces.posix import Posix
from testbed.workload.remote import Scenario

Lookup = Callable[[Witness, int], int | None]  # the observation of a state at a crash point, if it is decided


@dataclass(frozen=True)
class Recovered:
    """A crash state whose tree has been recovered."""

    trace: str
    state: CrashState
    cut: int
    scenario: Scenario
    seen: Observation


@dataclass
class CrashResult:
    """What a crash method found."""

    evidence: Evidence
    coverage: Coverage = field(default_factory=Coverage)
    # Each is part of `coverage`.
    schedule_coverage: dict[ScheduleName, Coverage] = field(default_factory=dict)
    audit: Audit | None = None  # only the first life has one
    trials: list[Trial] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    # The state that each second check mounted: by execution, crash point and observation.
    witnesses: dict[tuple[int, int, int], Witness] = field(default_factory=dict)
    # By execution, what its exploration decided. Shrinking asks this before it spends a check.
    lookups: dict[int, Lookup] = field(default_factory=dict)
    followed: Followed | None = None  # the execution from which `any-order` has built its model
    model: tuple[str, Posix] | None = None  # that model, or the cell's own; with the name of its trace
    recovered: dict[Hashable, Recovered] = field(default_factory=dict)  # by tree, on real disks
    held_changes: frozenset[int] = frozenset()  # their call sites, under `slow`
    model_suffices: bool = False  # the fixed schedules can leave no tree that it lacks
    recovery_seconds: float = 0  # that the search has spent on the trees of a model
    lacks_probe: bool = False  # see `Checked.lacks_probe`

    def witness(self, located: LocatedAnomaly) -> Witness | None:
        return self.witnesses.get((located.execution, located.cut, located.observation))

    def count(self, part: Coverage, schedule: ScheduleName | None, before: Coverage | None = None) -> None:
        """Add one exploration to `coverage`, and to its schedule's, in the place of what it counted `before`."""
        totals = [self.coverage]
        if schedule:
            totals.append(own := self.schedule_coverage.setdefault(schedule, Coverage(exhaustive=True)))
            own.exhaustive &= part.exhaustive
        for total in totals:
            if before:
                _add(total, before, -1)
            _add(total, part)

    def uncount(self, schedule: ScheduleName) -> None:
        """Its executions have left the evidence. The checks that they took still count."""
        if part := self.schedule_coverage.pop(schedule, None):
            _add(self.coverage, part.model_copy(update={"checks": 0, "audited": 0}), -1)


def _add(total: Coverage, part: Coverage, sign: int = 1) -> None:
    for count in ("states", "decided", "violating"):
        # Through Decimal, since `int` refuses a string of over 4,300 digits.
        before, more = (int(Decimal(getattr(one, count))) for one in (total, part))
        setattr(total, count, decimal(before + sign * more))
    total.checks += sign * part.checks
    total.audited += sign * part.audited
    if total.inference != "discarded":
        total.inference = part.inference


class CrashMethod(ABC):
    """One way to crash a workload. A subclass gives its `traits`, and fills in `result` in `crash`."""

    traits: ClassVar[MethodTraits]

    def __init__(self, session: CellSession) -> None:
        self.session = session
        self.result = CrashResult(Evidence(self.traits.name, session.prepared.baseline))

    def run(self) -> CrashResult:
        """Crash the workload, and return what was found. An error ends the work, and is part of the result."""
        try:
            self.crash()
        except Exception as error:
            self.result.evidence.stop = EarlyStop.of(error)
        return self.result

    @abstractmethod
    def crash(self) -> None:
        """Make crash states, check them, and confirm each violation with a second check."""

    @classmethod
    def label(cls, settings: Mapping[str, Value]) -> str:
        """A heading for this way of crashing. `settings` are those of `traits.settings` that the matrix gives."""
        return cls.traits.name
