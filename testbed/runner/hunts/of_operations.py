"""A cell with `[workload.operations]`: its sequences are the user's commands, and each runs as an ordinary cell."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from testbed.base import spans
from testbed.errors import BadSetting
from testbed.hunt.shares import Search
from testbed.operations import account, result, steps
from testbed.operations.sequences import BASIC_SEQUENCES
from testbed.plan import matrix, written
from testbed.plan.cell import Cell
from testbed.results import CellResult
from testbed.runner import plans
from testbed.runner.hunts.kind import HuntKind, Surroundings, first_free
from testbed.runner.hunts.sequence_search import SequenceSearch, first_of_its_wave
from testbed.runner.kept_guest import KeptGuest
from testbed.store.cell_folder import CellFolder
from testbed.store.hunt_schema import Ending, Hunt


class OfOperations(HuntKind):
    @staticmethod
    def takes(cell: Cell) -> bool:
        return bool(cell.workload.operations)

    @contextmanager
    def searching(self, around: Surroundings) -> Iterator[Search]:
        with KeptGuest(self.job, around.run, around.home.log_path, around.cancellation) as kept:
            yield SequenceSearch(self.job, around, kept).search

    def next_numbers(self, hunt: Hunt, taken: Sequence[range], share_size: int) -> range | None:
        """A share is one sequence. The one with no number shrinks the failure."""
        if ending := hunt.operations.ending:
            is_wanted = ending.has_failed and not ending.is_shrunk and self.job.seconds_if_failed > 0
            return range(0) if is_wanted and range(0) not in taken else None
        number = first_free(hunt, taken)[0]
        is_basic = number < (self.cell.crash.sequences or BASIC_SEQUENCES)
        has_a_budget = not self.cell.crash.sequences and self.cell.coverage != "sample"
        if not is_basic and not (has_a_budget and min(self.left(hunt)) > 0):
            return None
        waits = any(one.start < first_of_its_wave(number) for one in taken)
        return None if waits else range(number, number + 1)

    def merge(self, whole: Hunt, share: Hunt) -> None:
        if (ending := share.operations.ending) and not ending.is_shrunk:
            ending.checks += whole.checks
        whole.done = spans.union([*whole.done, *share.done])
        whole.sequences += share.sequences
        whole.checks += share.checks
        whole.context = share.context or whole.context
        account.merge(whole.operations, share.operations)

    def result_of(self, hunt: Hunt, folder: CellFolder) -> tuple[CellResult, dict[str, str]]:
        if not (ending := hunt.operations.ending):
            return result.of_the_search(self.cell, hunt), {}
        whole = result.of_the_ending(self.cell, hunt, folder.share(ending.folder).result())
        return whole, {result.REPRODUCER: _reproducer(self.cell, ending), **written.files_beside(self.cell)}


def _reproducer(cell: Cell, ending: Ending) -> str:
    own = steps.as_a_plan(cell, ending.operations, ending.crashed)
    tables = written.machine_tables(own) | written.program_tables(own)
    tables["matrix"] |= {axis: [value] for axis, value in cell.params.items() if axis not in matrix.BUILT_IN}
    # An axis that only a template used would now be refused, if it is named like a setting.
    while axis := _refused_axis(tables):
        del tables["matrix"][axis]
    heading = f"# Sequence {ending.sequence + 1} of a plan's operations, as a plan of its own.\n\n"
    return heading + written.text_of(tables)


def _refused_axis(tables: written.Tables) -> str | None:
    try:
        plans.cells_of(tables | {"guest": {"files": tables["guest"].get("files", [])}}, Path())
    except BadSetting as refusal:
        return next(
            (axis for axis in tables["matrix"].keys() - matrix.BUILT_IN if refusal.key == f"matrix.{axis}"),
            None,
        )
    return None
