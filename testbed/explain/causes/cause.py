"""What a rule finds: a cause. docs/explanations.md has a table of their names."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from testbed.syscalls.record import RecordedCall


@dataclass(frozen=True)
class CauseKind:
    """One kind of mistake, by the name that results give it."""

    name: str
    advice: str | None = None  # what `testbed try` tells the user to do about it
    is_one_mistake: bool = False  # in a cell, whichever call shows it


UNDECIDED = CauseKind("undecided")


@dataclass(frozen=True)
class Cause:
    """Why one violation happened."""

    kind: CauseKind
    sentence: str
    call: RecordedCall | None = None  # the one to look at
    advice: str | None = None  # what to change in this program
    remarks: Mapping[RecordedCall, str] = field(
        default_factory=dict
    )  # the calls that matter, with a word on each
    promise: int | None = None  # the crash point of the mark by which they were to be safe
    paths: Collection[str] = ()  # the files that matter


def undecided(why: str) -> Cause:
    return Cause(UNDECIDED, f"The cause is undecided: {why}")
