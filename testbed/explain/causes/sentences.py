"""The phrases of which explanations are made."""

import posixpath
from collections.abc import Sequence

from testbed.base import text
from testbed.results import Dropped
from testbed.syscalls.changes import Change
from testbed.syscalls.strace import Syscall

_LISTED = 3


def file(path: str) -> str:
    shown = "/data" if path == "." else text.printable(path).replace("\n", "\\n")
    return f"`{shown if len(shown) <= 100 else '…' + shown[-99:]}`"


def folder_of(path: str) -> str:
    folder = posixpath.dirname(path)
    return f"its directory {file(folder)}" if folder else "its directory"


def done(change: Change) -> str:
    if change.what == "rename":
        return f"{file(change.old_path or '')} was renamed to {file(change.path)}"
    verb = {
        "write": "was written with O_DIRECT" if change.direct else "was written",
        "truncate": "was truncated" if change.replaces else "was extended",
        "attributes": "had its attributes set",
        "create": "was created",
        "unlink": "was moved away" if change.old_path else "was unlinked",
    }
    return f"{file(change.path)} {verb[change.what]}"


def some(items: Sequence[str]) -> str:
    shown = [*items[:_LISTED], *([f"{len(items) - _LISTED:,} more"] if len(items) > _LISTED else [])]
    return text.listing(shown)


def left(size: int, whole: int) -> str:
    return f"the crash left it with {size:,} of its {whole:,} bytes" if size else "the crash left it empty"


def source_of(call: Syscall) -> str | None:
    """Where the program made a call, on one short line."""
    return text.printable(call.source).replace("\n", " ")[-200:] if call.source else None


def holding(part: Dropped) -> str:
    words = {"data": "file data", "metadata": "filesystem metadata", "unknown": "something unidentified"}
    return f"data of {file(part.path)}" if part.path else words[part.held]


def crash(sectors: int, dropped: Sequence[Dropped]) -> str:
    held = some(list(dict.fromkeys(map(holding, dropped))))
    return f"The crash drops {text.plural(sectors, 'sector')} from the disk's cache, holding {held}"
