"""The supervisor's calls in the form that `changes` follows, and in words."""

import errno
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from testbed.base import text
from testbed.syscalls.record import Call, File, Record, RecordedCall
from testbed.syscalls.strace import OPENS, Syscall, inside

# The guest's values, which are those of x86-64 whatever the host is.
_ACCESS_MODES = {1: "O_WRONLY", 2: "O_RDWR"}
_OPEN_FLAGS = {
    "O_CREAT": 0o100,
    "O_EXCL": 0o200,
    "O_TRUNC": 0o1000,
    "O_APPEND": 0o2000,
    "O_DSYNC": 0o10000,
    "O_SYNC": 0o4010000,
    "O_DIRECT": 0o40000,
    "O_TMPFILE": 0o20200000,
}
# By call: the flags that matter, each with its argument and its bits.
_FLAGS = {
    "mmap": {"PROT_WRITE": (2, 2), "MAP_SHARED": (3, 1)},
    "msync": {"MS_ASYNC": (2, 1), "MS_SYNC": (2, 4)},
    "pwritev2": {"RWF_DSYNC": (5, 2), "RWF_SYNC": (5, 4)},
    "renameat2": {"RENAME_NOREPLACE": (4, 1), "RENAME_EXCHANGE": (4, 2)},
}
_IOCTLS = {0x40049409: "FICLONE", 0x4020940D: "FICLONERANGE"}
_SHOWN_NUMBERS = {
    "truncate": (1,),
    "ftruncate": (1,),
    "fallocate": (1, 2, 3),
}  # by their places among the arguments


@dataclass(slots=True)
class PlacedSyscall(Syscall):
    """A call of the judged execution. It began at the crash point `began`, and returned at `position`."""

    began: int = 0
    description: str = ""

    @property
    def text(self) -> str:
        return self.description


def syscalls(record: Record) -> list[PlacedSyscall]:
    """The calls whose results are known, in the order in which they returned."""
    return [_converted(record.calls[number]) for number in record.return_order]


def describe(one: RecordedCall) -> str:
    """A call as a person would write it, such as `pwrite64(log, 4096 bytes at 0)`."""
    call, result = one.call, one.returned.result if one.returned else None
    parts = [*filter(None, [_decoded(call.text)]), *map(_name, call.files), "|".join(_flags(call))]
    parts += (str(call.arguments[place]) for place in _SHOWN_NUMBERS.get(call.name, ()))
    if call.offset is not None and call.effect == "contents" and result is not None and result >= 0:
        parts.append(f"{text.plural(result, 'byte').replace(',', '')} at {call.offset}")
    outcome = f" = {error}" if (error := _error(result)) else ""
    return text.printable(f"{call.name}({', '.join(filter(None, parts))[:300]}){outcome}").replace(
        "\n", "\\n"
    )


def add_sources(calls: Sequence[Syscall], traced: Sequence[Syscall]) -> None:
    """Give each call the source line of the same call in another execution: the Nth of its name on its files."""
    comparable = [call for call in traced if call.is_comparable]
    shared = {path for call in calls for path in call.paths} & {
        path for call in comparable for path in call.paths
    }
    sources = dict(zip(_identities(comparable, shared), (call.source for call in comparable), strict=True))
    for call, identity in zip(calls, _identities(calls, shared), strict=True):
        call.source = sources.get(identity)


def _identities(calls: Sequence[Syscall], shared: set[str | None]) -> Iterator[tuple[object, ...]]:
    """A name that only one execution has is a random one, and goes by the order in which such names came up."""
    random_names: dict[str | None, int] = {}
    counts: Counter[tuple[object, ...]] = Counter()
    for call in calls:
        paths = () if call.name == "msync" else filter(None, call.paths)
        names = (
            path if path in shared else random_names.setdefault(path, len(random_names)) for path in paths
        )
        counts[kind := (call.name, *names)] += 1
        yield *kind, counts[kind]


def _converted(one: RecordedCall) -> PlacedSyscall:
    call, returned = one.call, one.returned
    assert returned
    files = [returned.file] if returned.file else call.files
    return PlacedSyscall(
        position=returned.cut,
        returned=0,
        name=call.name,
        arguments=[*(b"%d" % number for number in call.arguments), " ".join(_flags(call)).encode()],
        result=max(-1, returned.result),
        paths=[inside(_decoded(file.path)) if file and file.path else None for file in files],
        error=_error(returned.result),
        offset=call.offset,
        began=call.cut,
        description=describe(one),
    )


def _flags(call: Call) -> list[str]:
    if call.name in OPENS and call.flags is not None:
        found = [name for name, bits in _OPEN_FLAGS.items() if call.flags & bits == bits]
        found = [name for name in found if name != "O_DSYNC" or "O_SYNC" not in found]
        return [_ACCESS_MODES.get(call.flags & os.O_ACCMODE, "O_RDONLY"), *found]
    if call.name == "ioctl":
        return [_IOCTLS.get(request := call.arguments[1] & 0xFFFFFFFF, hex(request))]
    return [name for name, (index, bits) in _FLAGS.get(call.name, {}).items() if call.arguments[index] & bits]


def _error(result: int | None) -> str | None:
    return errno.errorcode.get(-result, "interrupted") if result is not None and result < 0 else None


def _name(file: File | None) -> str:
    if file is None or file.path is None:
        return "a file elsewhere" if file is None else "a file with no name"
    path = _decoded(file.path)
    return path if inside(path) in (None, ".") else str(inside(path))


def _decoded(name: str) -> str:
    return text.decode(name.encode("latin-1"))
