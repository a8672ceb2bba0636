"""What a rule finds: a cause. docs/explanations.md has a table of their names."""

from dataclasses import dataclass

from testbed.explain.causes import sentences
from testbed.syscalls.strace import Syscall


@dataclass(frozen=True)
class CauseKind:
    """One kind of mistake, by the name that results give it."""

    name: str
    advice: str | None = None  # what `testbed try` tells the user to do about it


@dataclass(frozen=True)
class Cause:
    """Why one violation happened."""

    kind: CauseKind
    sentence: str
    call: Syscall | None = None  # the one to look at

    @property
    def source(self) -> str | None:
        """Where the program made that call."""
        return sentences.source_of(self.call) if self.call else None


def undecided(why: str) -> Cause:
    return Cause(CauseKind("undecided"), f"The cause is undecided: {why}")
