"""One crash state as a disk that a guest can read, and the sectors that it has read."""

from collections.abc import Callable, Iterable
from itertools import groupby

from testbed.base.spans import Span
from testbed.disk.archive_disk import ArchiveDisk
from testbed.disk.crash_states import BlockCrashModel, CrashState


class CrashStateDisk:
    """A crash state as a read-only disk. `reads` is its read set: the trace's sectors read, in order."""

    def __init__(self, model: BlockCrashModel, state: CrashState) -> None:
        self.size, self.sector = model.base.size, model.sector
        self.reads: dict[int, int] = {}
        self._model, self._state = model, state
        self._watched: set[int] | None = None

    def read(self, offset: int, length: int) -> bytes:
        """Read whole sectors. The overlay on top asks for nothing smaller."""
        assert offset % self.sector == length % self.sector == 0, "a part of a sector would miss the read set"
        model = self._model
        parts = []
        wanted = range(offset // self.sector, (offset + length) // self.sector)
        for written, run in groupby(wanted, model.written.__contains__):
            numbers = list(run)
            if not written:
                parts.append(model.base.read(numbers[0] * self.sector, len(numbers) * self.sector))
                continue
            if self._watched is not None:
                self._watched.update(numbers)
            for sector in numbers:
                self.reads[sector] = content = model.content(self._state, sector)
                parts.append(model.data(sector, content))
        return b"".join(parts)

    def changes(self) -> tuple[ArchiveDisk | None, set[int]]:
        bottom, changed = self._model.base.changes()
        return bottom, changed | set(self._model.written)

    def read_during(self, action: Callable[[], None]) -> set[int]:
        """Those of the trace's sectors that are read meanwhile, for the first time or again."""
        watched = self._watched = set()
        try:
            action()
        finally:
            self._watched = None
        return watched

    def forget(self, unused: Iterable[Span]) -> None:
        """Take the sectors that lie wholly in these bytes out of the read set."""
        for first, last in unused:
            for sector in range(-(-first // self.sector), (last + 1) // self.sector):
                self.reads.pop(sector, None)
