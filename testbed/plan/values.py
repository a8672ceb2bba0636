"""The kinds of value in a plan, each read in the ways that people write it."""

import re
from collections.abc import Iterable
from decimal import Decimal
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict

from testbed.errors import suggest

T = TypeVar("T")

_NUMBER = r"(\d{1,20}(?:\.\d{1,20})?)"
_SIZE = re.compile(rf"{_NUMBER}\s*(?:([kmgt])(i?b?)|b|bytes?)?")
_DURATION_PART = re.compile(rf"{_NUMBER}\s*([a-z]*)\s*")
_SECONDS = {
    name: seconds
    for names, seconds in [
        ("ms msec", 0.001),
        ("s sec secs second seconds", 1),
        ("m min mins minute minutes", 60),
        ("h hr hour hours", 3600),
    ]
    for name in names.split()
}


class Table(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class Written(str):
    """A TOML float, kept as it was written: the version 1.10 is not 1.1."""


def size(value: object) -> int:
    match = _SIZE.fullmatch(str(value).strip().lower())
    if not match:
        raise ValueError(f"{value!r} is not a size. Write it like '512MiB' or '1G'.")
    number, prefix, rest = match.groups()
    if prefix and rest == "b":
        binary = f"{number}{prefix.upper()}iB"
        raise ValueError(
            f"{value!r} may mean powers of 1000 or of 1024. Write {binary!r}, or a number of bytes."
        )
    return int(Decimal(number) * 1024 ** (" kmgt".index(prefix) if prefix else 0))


def duration(value: object) -> float:
    written = str(value).strip().lower()
    parts = _DURATION_PART.findall(written)
    if len(parts) == 1 and not parts[0][1]:
        parts = [(parts[0][0], "s")]
    if not parts or _DURATION_PART.sub("", written) or any(unit not in _SECONDS for _, unit in parts):
        raise ValueError(f"{value!r} is not a duration. Write it like '90s', '1m30s' or '500ms'.")
    return float(sum(float(number) * _SECONDS[unit] for number, unit in parts))


def whole(value: object) -> int:
    if isinstance(value, bool) or not re.fullmatch(r"-?\d{1,30}(\.0+)?", str(value).strip()):
        raise ValueError(f"{value!r} is not a whole number.")
    return int(Decimal(str(value).strip()))


def choice(value: object, choices: Iterable[str]) -> str:
    known = list(choices)
    word = str(value).strip().lower()
    for spelling in (word, word.replace("_", "-")):
        if spelling in known:
            return spelling
    raise ValueError(f"{value!r} is not known. {suggest(word, known)}")


def one_of(choices: Iterable[str]) -> BeforeValidator:
    return BeforeValidator(lambda value: choice(value, choices))


def listed(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def _command(value: Any) -> Any:
    if isinstance(value, Written):
        raise ValueError("expected a shell command, in quotes.")
    if not isinstance(value, str):
        return value
    if not value.strip() or "\0" in value:
        raise ValueError("expected a shell command, with no NUL in it.")
    return value


Size = Annotated[int, BeforeValidator(size)]
Duration = Annotated[float, BeforeValidator(duration)]
Whole = Annotated[int, BeforeValidator(whole)]
Many = Annotated[tuple[T, ...], BeforeValidator(listed)]
ShellCommand = Annotated[str, BeforeValidator(_command)]
