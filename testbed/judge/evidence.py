"""What the judge is given: everything that the checks of one cell saw."""

from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

from testbed.base import limits, text
from testbed.base.spans import Span
from testbed.errors import Inconclusive
from testbed.trace.marks import split_word

Method = Literal["replay", "reset", "kill"]

OUTCOME_PREFIX = "outcome:"

_LINE_BYTES = 200  # what Python adds to a line that it holds


@dataclass(frozen=True)
class Observation:
    """What one check saw. `detail` is for people: it may hold times and addresses, so it is not compared."""

    failure: Literal["unmountable", "unrecoverable"] | None = None
    records: tuple[tuple[str, str], ...] = ()
    unclean: bool = False
    findings: tuple[tuple[str, str, str], ...] = ()  # at the destination: kind, key, explanation
    outcomes: tuple[tuple[str, str], ...] = ()  # what a gateway claims; they are not records
    timed_out: bool = False
    detail: str = field(default="", compare=False)

    @cached_property
    def held(self) -> dict[str, str]:
        return dict(self.records)

    @property
    def weight(self) -> int:
        """Roughly the bytes of memory that it takes."""
        lines = (*self.records, *self.outcomes, *self.findings, (self.detail,))
        return sum(sum(map(len, line), _LINE_BYTES) for line in lines)

    @cached_property
    def twice(self) -> set[str]:
        """The keys that were printed more than once."""
        if len(self.held) == len(self.records):
            return set()
        return {key for key, count in Counter(key for key, _ in self.records).items() if count > 1}


def parse_records(output: bytes) -> tuple[tuple[str, str], ...]:
    """The `KEY VALUE` lines that `recover` printed. Their order means nothing; a repeat is kept."""
    lines = text.decode(output).split("\n")
    return tuple(sorted(record for record in map(split_word, lines) if record[0]))


@dataclass(frozen=True)
class Sighting:
    """At every cut from `first` to `last`, some crash state gives this observation."""

    observation: int
    first: int
    last: int
    expected: int | None = None  # for a second check, the observation that it was to repeat


@dataclass
class Execution:
    """One run of the workload. Replay has one; `kill` and `reset` have one for each trial.

    Observations are named by their index in `Evidence.observations`.
    """

    trace: str
    sightings: list[Sighting] = field(default_factory=list)
    # What a disk that keeps every write it received gives, by cut.
    kept: list[Sighting] = field(default_factory=list)
    # What one that drops its whole cache gives. Only a live crash needs this apart from its sightings.
    dropped: list[Sighting] = field(default_factory=list)
    # Cuts at which every crash state was decided.
    decided: list[Span] = field(default_factory=list)
    # Second checks, in a fresh guest, of states that showed a violation.
    repeats: list[Sighting] = field(default_factory=list)


@dataclass
class Evidence:
    method: Method
    observations: list[Observation] = field(default_factory=list)
    base: Observation | None = None
    control: Observation | None = None
    control_trace: str | None = None
    run_output: str = ""
    imported: bool = False  # the trace is another tool's, which may have no marks
    executions: list[Execution] = field(default_factory=list)
    basic: bool = False  # every basic state, or every trial, was decided
    problem: str | None = None  # what stopped the cell early

    def __post_init__(self) -> None:
        self._numbers = {observation: number for number, observation in enumerate(self.observations)}
        self._weight = 0

    def number(self, observation: Observation) -> int:
        """The observation's index, which it gets now if it is new."""
        if (number := self._numbers.get(observation)) is None:
            self._weight += observation.weight
            if self._weight > limits.OBSERVED_BYTES:
                raise Inconclusive(
                    f"the different outputs of recover take over {limits.OBSERVED_BYTES >> 30} GiB in all. "
                    "Save fewer records, or print digests of values."
                )
            number = self._numbers[observation] = len(self.observations)
            self.observations.append(observation)
        return number
