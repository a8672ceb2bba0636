"""Calls and paths, in words."""

import errno

from testbed.base import text
from testbed.syscalls import flags
from testbed.syscalls.record import OUTSIDE, Call, File, RecordedCall, inside

_ACCESS_MODES = {1: "O_WRONLY", 2: "O_RDWR"}
_OPEN_FLAGS = {
    name: getattr(flags, name)
    for name in ("O_CREAT", "O_EXCL", "O_TRUNC", "O_APPEND", "O_DSYNC", "O_SYNC", "O_DIRECT", "O_TMPFILE")
}
# By call: the flags that matter, each with its argument and its bits.
_FLAGS = {
    "mmap": {"PROT_WRITE": (2, flags.PROT_WRITE), "MAP_SHARED": (3, 1)},
    "msync": {"MS_ASYNC": (2, 1), "MS_SYNC": (2, 4)},
    "pwritev2": {"RWF_DSYNC": (5, flags.RWF_DSYNC), "RWF_SYNC": (5, flags.RWF_SYNC)},
    "renameat2": {
        "RENAME_NOREPLACE": (4, flags.RENAME_NOREPLACE),
        "RENAME_EXCHANGE": (4, flags.RENAME_EXCHANGE),
    },
}
# By their places among the arguments.
_SHOWN_NUMBERS = {"truncate": (1,), "ftruncate": (1,), "fallocate": (1, 2, 3)}


def describe(one: RecordedCall) -> str:
    """A call as a person would write it, such as `pwrite64(log, 4096 bytes at 0)`."""
    call, result = one.call, one.returned.result if one.returned else None
    if call.is_store:
        return on_one_line(f"stores to the mapping of {_name(call.file)[:300]}, from byte {call.offset}")
    parts = [*filter(None, [decoded(call.text)]), *map(_name, call.files), "|".join(_flags(call))]
    parts += (str(call.arguments[place]) for place in _SHOWN_NUMBERS.get(call.name, ()))
    if call.offset is not None and call.effect == "contents" and result is not None and result >= 0:
        parts.append(f"{text.plural(result, 'byte').replace(',', '')} at {call.offset}")
    outcome = f" = {error_of(one)}" if one.has_failed else ""
    return on_one_line(f"{call.name}({', '.join(filter(None, parts))[:300]}){outcome}")


def call_and_file(one: RecordedCall, pattern: str | None = None) -> str:
    """Such as "the fsync of `log`". A `pattern` takes the place of the file's name."""
    call = one.call
    if not call.files:
        return f"the {call.name}"
    name = decoded(pattern) if pattern else _name(call.file)
    word = "to" if "write" in call.name or len(call.files) > 1 else "of"
    return f"the {call.name} {word} `{on_one_line(name)[-200:]}`"


def error_of(one: RecordedCall) -> str | None:
    return (
        errno.errorcode.get(-one.returned.result, "interrupted") if one.returned and one.has_failed else None
    )


def decoded(name: str) -> str:
    """A name from the record or from a tree, as text. A path outside /data is given as commands know it."""
    shown = name.removeprefix(OUTSIDE) if name.startswith(f"{OUTSIDE}/") else name
    return text.decode(shown.encode("latin-1"))


def on_one_line(said: str) -> str:
    return text.printable(said).replace("\n", "\\n")


def _flags(call: Call) -> list[str]:
    if call.name in flags.OPENS and call.flags is not None:
        found = [name for name, bits in _OPEN_FLAGS.items() if call.flags & bits == bits]
        found = [name for name in found if name != "O_DSYNC" or "O_SYNC" not in found]
        return [_ACCESS_MODES.get(call.flags & flags.O_ACCMODE, "O_RDONLY"), *found]
    if call.name == "ioctl":
        return [flags.IOCTLS.get(request := call.arguments[1] & 0xFFFFFFFF, hex(request))]
    return [name for name, (index, bits) in _FLAGS.get(call.name, {}).items() if call.arguments[index] & bits]


def _name(file: File | None) -> str:
    if file is None or file.path is None:
        return "a file elsewhere" if file is None else "a file with no name"
    return decoded(inside(file.path) or file.path)
