"""The syncs to add, each after one place in the program, and which calls of an execution they follow."""

import posixpath
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from testbed.capture.added_syncs import AddedSync
from testbed.explain.causes.cause import MissingSync
from testbed.explain.explanation import Explanation
from testbed.explain.sources.locator import Locator, Source
from testbed.syscalls.record import Record, RecordedCall, inside


@dataclass(frozen=True)
class Fix:
    """One sync, after each call of one name from one place."""

    example: MissingSync
    source: Source
    only: str | None  # the one file for which it is made, where that place changes several
    is_for_several: bool = False

    @property
    def site(self) -> tuple[object, ...]:
        return self.source.place, self.example.after.call.name, self.example.name, self.example.folder_of

    def follows(self, call: RecordedCall) -> bool:
        """For a call that was made from its place."""
        return call.call.name == self.example.after.call.name and self.only in (None, _path(call))


def extended(fixes: Sequence[Fix], failures: Sequence[Explanation]) -> list[Fix]:
    """With the syncs that these violations lack. Where a place lacks one for a second file, it gets it for all."""
    by_site = {fix.site: fix for fix in fixes}
    for new in (fix for failure in failures for fix in _lacked(failure)):
        old = by_site.setdefault(new.site, new)
        if _path(old.example.after) != _path(new.example.after):
            by_site[new.site] = replace(old, only=None, is_for_several=True)
    return list(by_site.values())


def _lacked(failure: Explanation) -> Iterator[Fix]:
    for sync in failure.cause.missing_syncs if failure.cause else ():
        # The supervisor sees a store too late to put a sync after it.
        if (source := failure.sources.get(sync.after)) and not sync.after.call.is_store:
            alike = (
                c for c, s in failure.sources.items() if s == source and c.call.name == sync.after.call.name
            )
            yield Fix(sync, source, _path(sync.after) if len(set(map(_path, alike))) > 1 else None)


class Adder:
    """Says which syncs follow a call that has just returned. The workload is stopped meanwhile."""

    def __init__(self, fixes: Sequence[Fix], locator: Locator) -> None:
        self._fixes, self._locator = fixes, locator
        self._record: Record | None = None
        self._places: dict[tuple[int, int, int], str | None] = {}  # by the ids of one record

    def __call__(self, record: Record, one: RecordedCall) -> list[AddedSync]:
        fixes = [(number, fix) for number, fix in enumerate(self._fixes) if fix.follows(one)]
        if not fixes:
            return []
        if record is not self._record:
            self._record, self._places = record, {}
        call = one.call
        if (where := (0 if call.script else call.stack, call.script, call.started_at)) not in self._places:
            source = self._locator.locate(record, [one], None).get(one)
            self._places[where] = source.place if source else None
        return [
            AddedSync(number, fix.example.name, _folder(one, fix.example.folder_of))
            for number, fix in fixes
            if fix.source.place == self._places[where]
        ]


def _path(one: RecordedCall) -> str | None:
    return inside(one.call.file.path) if one.call.file else None


def _folder(one: RecordedCall, which: int | None) -> str | None:
    if which is None:
        return None
    file = one.call.files[which] if which < len(one.call.files) else None
    return posixpath.dirname(file.path) if file and file.path else "/data"
