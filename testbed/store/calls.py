"""The workload's file system calls, as a run folder keeps them. Only a cell with a violation has any."""

from dataclasses import dataclass
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from testbed.errors import UsageError


@dataclass(frozen=True, slots=True)
class Call:
    cut: int  # where it returned: exact among the marks, and near among the writes and flushes
    name: str
    text: str
    source: str | None = None


_CALLS = TypeAdapter(list[Call])


def _path(cell_folder: Path, trace: str) -> Path:
    return cell_folder / f"{trace}.calls.json"


def save(cell_folder: Path, trace: str, calls: list[Call]) -> None:
    _path(cell_folder, trace).write_bytes(_CALLS.dump_json(calls))


def load(cell_folder: Path, trace: str) -> list[Call]:
    """In the order of their cuts; empty when there are none."""
    path = _path(cell_folder, trace)
    try:
        return _CALLS.validate_json(path.read_bytes())
    except FileNotFoundError:
        return []
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}. Copy it again.") from None
    except ValidationError:
        raise UsageError(f"{path} is not as the testbed wrote it. Copy it again.") from None
