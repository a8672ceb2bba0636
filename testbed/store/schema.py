"""The JSON files of a run folder, field by field, in the newest format. `testbed/results.py` has `result.json`.

These classes are the format: docs/formats.md says which changes need a new `FORMAT` and a step in `upgrade.py`.
They only hold data. `convert.py` turns them into the classes that the rest of the code uses, which are free to change.
"""

from dataclasses import dataclass, field
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, JsonValue

from testbed.results import (
    FORMAT,
    Crash,
    RestartName,
    RestartStatus,
    RunContext,
    ScheduleName,
    ScheduleStatus,
    StopReason,
    Sweep,
    Value,
)
from testbed.store.shared_lines import Run

ArchiveName = Annotated[str, Field(pattern=r"^[0-9a-f]{64}\.tar$")]  # under files/


class _Table(BaseModel):
    """A setting that is not listed can be neither stored nor read, so none is lost in silence."""

    model_config = ConfigDict(extra="forbid")


class _Ssh(_Table):
    user: str
    key: str
    host_key: str


class _Guest(_Table):
    image: str
    ssh: _Ssh | None
    packages: list[str]
    pip: list[str]
    files: list[str]
    memory: int
    cpus: int
    hypervisor: str
    uri: str | None


class _Recipe(_Table):
    suite: str
    sources: list[str]
    packages: list[str]
    python: str
    kernels: dict[str, str]


class _Kernel(_Table):
    package: str | None
    image: str | None
    modules: str | None


class _Filesystem(_Table):
    type: str
    mkfs: str
    mount: str
    repair: bool
    layers: list[str] = []
    degraded: bool = False
    overlay: bool = False
    format: str | None = None
    attach: str | None = None
    detach: str | None = None


class _Disk(_Table):
    name: str = "data"
    path: str  # where it is mounted
    paths: list[str] | None = []  # further folders on it. None stands for those of a container image
    size: int
    sector: int
    filesystem: _Filesystem


class _Fault(_Table):
    name: str
    value: JsonValue


class _Space(_Table):
    name: str
    has_disk: bool


class _Crash(_Table):
    method: str
    budget: float | None
    checks: int | None
    settle: float
    after: str | None
    seed: int
    at: str
    trials: int | None
    lose_cache: bool
    schedules: list[str] | None
    restart: bool
    disks: int | None = None
    sequences: int | None = None


class _Destination(_Table):
    budget: int
    lag: int
    lookups: str
    keys: str
    fault: str


class _Workload(_Table):
    setup: str | None
    run: str | list[str] | None
    start: str | None = None
    operations: dict[str, str] | None = None
    resume: str | None = None
    recover: str | None
    check: str | None = None
    state: str | None = None
    data: str | None = None
    generate: str | None = None
    journal: str | None
    trace: str | None
    timeout: float | None
    run_timeout: float | None
    ack_pattern: str | None


class Settings(_Table):
    """Every setting of one cell, with the defaults filled in."""

    name: str
    params: dict[str, Value]
    folder: str
    guest: _Guest
    recipe: _Recipe
    kernel: _Kernel
    disks: list[_Disk]
    space: _Space
    crash: _Crash
    faults: list[_Fault]
    destination: _Destination | None
    workload: _Workload
    journal: str | None
    exit_point: str | None
    environment: dict[str, str]
    promises: list[str]
    checkers: list[str]
    coverage: str
    expected: str
    expected_kinds: list[str] | None
    schedules: list[str]
    notes: list[str]
    crashed_steps: list[int] | None = None


class CellFile(BaseModel):
    """`cell.json`: all that is needed to start the cell's guest again, with the plan's own folder gone."""

    cell: Settings
    archives: list[ArchiveName]
    data: ArchiveName | None = None


class AgendaEntry(CellFile):
    """A cell that is to be run. `trace` is the archive of its imported trace."""

    trace: ArchiveName | None = None


class AgendaFile(BaseModel):
    """`agenda.json`."""

    format: int = FORMAT
    context: RunContext
    cells: list[AgendaEntry]


# `evidence.json` leaves out each field that has its default, so these defaults are part of the format too.

Text = str | tuple[str | Run, ...]  # whole, or as its lines. `shared_lines.py` says what a run is


@dataclass
class Observation:
    """What one check saw."""

    failure: Literal["unmountable", "unrecoverable"] | None = None
    records: tuple[tuple[str, str] | Run, ...] = ()
    unclean: bool = False
    findings: tuple[tuple[str, str, str], ...] = ()
    outcomes: tuple[tuple[str, str], ...] = ()
    timed_out: bool = False
    detail: str = ""
    failed: Literal["check", "state"] | None = None
    state: Text | None = None
    stuck: bool = False
    like: int | None = None  # the observation to which its runs refer


@dataclass
class Range:
    """The crash points at which one observation was made."""

    observation: int
    first: int
    last: int
    expected: int | None = None


@dataclass
class Execution:
    """What was observed in the crash states of one trace."""

    trace: str
    sightings: list[Range] = field(default_factory=list)
    kept: list[Range] = field(default_factory=list)
    dropped: list[Range] = field(default_factory=list)
    decided: list[tuple[int, int]] = field(default_factory=list)
    repeats: list[Range] = field(default_factory=list)
    schedule: ScheduleName | None = None
    basic: bool = False
    directed: bool = False
    restart: RestartName | None = None
    first_crash: Crash | None = None


@dataclass
class Schedule:
    """What became of one of the cell's schedules."""

    status: ScheduleStatus
    reason: str | None = None


@dataclass
class Restart:
    """What became of one continuation after a restart."""

    status: RestartStatus
    reason: str | None = None
    lives: int = 0
    exhaustive: bool = True


@dataclass
class Stop:
    """Why the cell ended before all was done."""

    reason: StopReason
    message: str


@dataclass
class EvidenceFile:
    """`evidence.json`."""

    method: str
    observations: list[Observation] = field(default_factory=list)
    base: Observation | None = None
    control: Observation | None = None
    control_trace: str | None = None
    run_output: str = ""
    imported: bool = False
    executions: list[Execution] = field(default_factory=list)
    stop: Stop | None = None
    schedules: dict[ScheduleName, Schedule] = field(default_factory=dict)
    restarts: dict[RestartName, Restart] = field(default_factory=dict)
    nondeterministic: bool = False
    states: tuple[Text, ...] = ()  # the runs of each refer to the one before it
    has_steps: bool = False
    steps: int = 0
    blind_spots: list[str] = field(default_factory=list)
    sweep: Sweep | None = None


@dataclass(frozen=True, slots=True)
class Call:
    """One entry of `TRACE.calls.json`: a system call, as reports show it."""

    cut: int  # where it returned; without the supervisor, that is exact only among the marks
    name: str
    text: str
    source: str | None = None
