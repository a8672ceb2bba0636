"""The places in a program that change the disk. Each has the same name in every sequence.

A place is a call, its stack, and the kinds of file that it names. In a stripped program the stack is a list of
offsets. In most interpreters it is the same for the whole script, and only the files tell places apart.
"""

import hashlib
import posixpath
from collections import defaultdict
from collections.abc import Hashable
from typing import NamedTuple

from testbed.syscalls import flags
from testbed.syscalls.file_kinds import kinds_of_file
from testbed.syscalls.record import File, Record, RecordedCall, inside
from testbed.syscalls.wording import call_and_file

_LONGEST_ENDING = 5  # with its dot. Any longer one may be the random part of a name


class Placed(NamedTuple):
    """One call that changes or syncs a file."""

    call: RecordedCall
    place: str  # a digest
    kind_of_file: str

    @property
    def what(self) -> str:
        return call_and_file(self.call, self.kind_of_file)

    @property
    def overwrites(self) -> bool:
        call = self.call.call
        return bool(self.call.data and call.file and (call.offset or 0) < call.file.size)


def digest(*parts: Hashable) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


def placed(record: Record) -> list[Placed]:
    """In the order of the calls."""
    calls = [
        one
        for one in record.calls.values()
        if (one.call.effect != "none" or one.call.syncs) and not one.has_failed
    ]
    made_up = {_path(one.call.file) for one in calls if _makes_up_a_name(one)}

    def name(file: File | None) -> str:
        path = _path(file)
        return _by_its_ending(path) if path in made_up else path

    sites = {one: (one.call.name, one.call.native_site, record.lines_of(one.call)) for one in calls}
    names = defaultdict[Hashable, set[str]](set)
    for one in calls:
        names[sites[one]].update(map(name, [*one.call.files, one.call.file]))
    kinds = {site: kinds_of_file(own) for site, own in names.items()}
    return [
        Placed(
            one,
            digest(sites[one], *(kinds[sites[one]][name(file)] for file in one.call.files)),
            kinds[sites[one]][name(one.call.file)],
        )
        for one in calls
    ]


def _path(file: File | None) -> str:
    return inside(file.path if file else None) or ""


def _makes_up_a_name(one: RecordedCall) -> bool:
    """As `mkstemp` does."""
    return one.call.name in flags.OPENS and bool((one.call.flags or 0) & flags.O_EXCL)


def _by_its_ending(path: str) -> str:
    ending = posixpath.splitext(path)[1]
    return posixpath.join(posixpath.dirname(path), "*" + (ending if len(ending) <= _LONGEST_ENDING else ""))
