"""One combination of a plan's matrix, with everything about it settled."""

from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict

from testbed.plan.tables.crash import CrashTable, DiskTable
from testbed.plan.tables.destination import DestinationTable
from testbed.plan.tables.filesystems import Filesystem
from testbed.plan.tables.guest import GuestTable, KernelTable, Recipe
from testbed.plan.tables.workload import WorkloadTable
from testbed.results import Value, label


class Cell(BaseModel):
    model_config = ConfigDict(frozen=True)

    name: str
    params: dict[str, Value]
    folder: Path  # the plan's, which its paths are relative to
    guest: GuestTable
    recipe: Recipe
    kernel: KernelTable
    filesystem: Filesystem
    disk: DiskTable
    crash: CrashTable
    destination: DestinationTable | None = None
    workload: WorkloadTable  # with a journal's commands filled in
    journal: str | None = None
    environment: dict[str, str]
    promises: tuple[str, ...]
    coverage: Literal["basic", "exhaustive"]
    expected: Literal["pass", "fail"]
    expected_kinds: tuple[str, ...] | None = None

    @property
    def label(self) -> str:
        return label(self.params)

    @property
    def runs_fsck(self) -> bool:
        """The checker is slow, so it runs only where it is promised, or where all is to be reported."""
        return "clean" in self.promises or not self.promises
