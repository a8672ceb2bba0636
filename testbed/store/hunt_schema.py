"""`hunt.json`: all that a cell which tries many sequences has done and found. These classes are a stored format."""

from dataclasses import dataclass, field
from typing import Annotated, Literal

from pydantic import Field

from testbed.results import CellContext, ChangePlace, Count, RestartResult, ScheduleResult, StopReason

Naming = Literal["create", "mkdir", "symlink", "mkfifo", "link", "unlink", "rmdir", "rename", "exchange"]
Holding = Literal["open", "tmpfile", "close"]
Writing = Literal["write", "write-direct", "write-dsync", "store", "store-msync"]
Allocating = Literal[
    "allocate", "allocate-keep-size", "punch", "zero", "zero-keep-size", "collapse", "insert"
]
Setting = Literal["truncate", "reflink", "setxattr", "removexattr", "chmod"]
Syncing = Literal["fsync", "fdatasync", "sync"]
Kind = Literal[Naming, Holding, Writing, Allocating, Setting, Syncing]

_Character = Annotated[str, Field(pattern=r"^[\x00-\xff]$")]
_Size = Annotated[int, Field(ge=0, le=1 << 20)]


@dataclass(frozen=True)
class Call:
    """One step of a sequence. A held descriptor, such as `fd1`, may stand in the place of a path."""

    kind: Kind
    path: str = ""
    other: str = ""  # a second path, the descriptor that is opened, or an attribute's name
    offset: _Size = 0
    length: _Size = 0


@dataclass
class Entry:
    """What is at one path, as `tree` in images/agent/calls.py gives it."""

    mode: Annotated[str, Field(pattern="^[0-7]{1,6}$")] = "0"
    target: str = ""
    data: Annotated[list[tuple[_Character, _Size]], Field(max_length=201)] = field(default_factory=list)
    xattrs: dict[str, Annotated[str, Field(pattern="^([0-9a-f]{2})*$")]] = field(default_factory=dict)
    links: int = 1
    error: str | None = None


@dataclass
class Seen:
    """What one check saw."""

    tree: dict[str, Entry] | None = None  # None if it could not be listed
    failure: Literal["unmountable", "unrecoverable", "unclean"] | None = None
    detail: str = ""


@dataclass
class Finding:
    """A shrunk sequence, and what a crash after its last call left."""

    calls: list[Call]
    seen: Seen
    sequence: int  # the number of the one that it was shrunk from
    confirmed: bool = False
    needs_cache_loss: bool = False  # all is well if the disk keeps each write that it was sent
    seen_with_cache: Seen | None = None  # what is left then, if that is wrong too, but not the same


@dataclass(frozen=True)
class Operation:
    """One of `[workload.operations]`, with what its `$KEY` and its `$VALUE` are made from."""

    name: str
    key: int
    serial: int  # no other in its sequence has the same
    size: _Size


@dataclass
class Ending:
    """The sequence that has ended a search: it failed, or it could not be judged."""

    sequence: int
    has_failed: bool
    operations: list[Operation]
    crashed: int  # the index of the one in which it failed
    checks: int = 0  # of the whole search, until then
    first_length: int = 0  # before it was shrunk
    needs_a_restart: bool = False
    needs_a_hold: bool = False
    is_shrunk: bool = False
    fails_as_a_plan: bool = False  # its evidence is that of the reproducer itself
    folder: Annotated[str, Field(pattern=r"^(\.share-\w+)?$")] = ""  # has that evidence, until the cell ends


@dataclass
class OperationCounts:
    """How one operation has fared with no crash."""

    worked: int = 0
    failed: int = 0
    complaint: str = ""


@dataclass
class Operations:
    """What the sequences of operations add up to."""

    counts: dict[str, OperationCounts] = field(default_factory=dict)
    crashed: int = 0
    places: dict[str, ChangePlace] = field(default_factory=dict)  # by digest
    features: dict[str, int] = field(default_factory=dict)  # by digest: the first sequence that crashed it
    states: Count = "0"
    decided: Count = "0"
    audited: int = 0
    # For each, the least that any sequence has covered.
    schedules: list[ScheduleResult] = field(default_factory=list)
    restarts: list[RestartResult] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    native_recoveries: int = 0
    why_not_native: str | None = None
    ending: Ending | None = None


@dataclass
class Hunt:
    """The work on some ranges of sequences: one worker's share, or a cell's so far."""

    done: list[tuple[int, int]] = field(default_factory=list)  # the first and the last number of each range
    sequences: int = 0
    checks: int = 0
    seconds: float = 0
    findings: list[Finding] = field(default_factory=list)
    symptoms: dict[str, int] = field(default_factory=dict)  # how many sequences showed each
    unsupported: list[Kind] = field(default_factory=list)
    unjudged: dict[str, int] = field(default_factory=dict)  # how many sequences, for each reason
    operations: Operations = field(default_factory=Operations)
    context: CellContext | None = None
    stopped: StopReason | None = None  # why it ended early
    problem: str | None = None  # the same, in words
