"""The agent's list of the files that a command has changed outside the test disk (images/agent/outside.py)."""

import io
from dataclasses import dataclass, field
from typing import Annotated, Literal

from pydantic import Field, TypeAdapter, ValidationError

from testbed.errors import GuestLost

Kind = Literal["file", "link", "removed", "sought"]  # the last is a watched path that it has looked for

_Path = Annotated[str, Field(pattern=r"^/[\x01-\xff]+$")]
_Size = Annotated[int, Field(ge=0, lt=1 << 63)]
_Entries = Annotated[list[tuple[_Path, Kind, _Size, bool]], Field(max_length=10_000)]
_ENTRIES: TypeAdapter[_Entries] = TypeAdapter(_Entries)


@dataclass(frozen=True)
class OutsideFile:
    """A regular file or a symbolic link that a command has written, or anything that it has removed."""

    path: str  # absolute; each character is a byte
    kind: Kind = "file"
    size: int = 0
    content: bytes | None = field(default=None, repr=False)  # only of a small regular file


def parse(entries: object, contents: bytes) -> tuple[OutsideFile, ...]:
    try:
        checked = _ENTRIES.validate_python(entries)
    except ValidationError:
        raise GuestLost("the guest sent a malformed list of files.") from None
    rest = io.BytesIO(contents)
    return tuple(
        OutsideFile(path, kind, size, rest.read(size) if is_sent else None)
        for path, kind, size, is_sent in checked
    )
