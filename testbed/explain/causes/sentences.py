"""The causes, and their wording. docs/explanations.md has a table of them."""

import posixpath
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from testbed.base import text
from testbed.results import Dropped
from testbed.syscalls.changes import Change
from testbed.syscalls.strace import Syscall

Name = Literal[
    "not-written",
    "file-not-synced",
    "directory-not-synced",
    "rename-before-sync",
    "truncate-after-sync",
    "overwrite-in-place",
    "no-flush",
    "error-ignored",
    "second-crash",
    "filesystem",
    "undecided",
]

_LISTED = 3


@dataclass(frozen=True)
class Cause:
    name: Name
    sentence: str
    call: Syscall | None = None  # the one to look at


def undecided(why: str) -> Cause:
    return Cause("undecided", f"The evidence does not decide the cause: {why}")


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
    return " and ".join(filter(None, [", ".join(shown[:-1]), shown[-1]]))


def holding(part: Dropped) -> str:
    words = {"data": "file data", "metadata": "filesystem metadata", "unknown": "something unidentified"}
    return f"data of {file(part.path)}" if part.path else words[part.held]


def crash(sectors: int, dropped: Sequence[Dropped]) -> str:
    held = some(list(dict.fromkeys(map(holding, dropped))))
    return f"The crash drops {text.plural(sectors, 'sector')} from the disk's cache, holding {held}"
