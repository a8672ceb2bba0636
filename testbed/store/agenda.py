"""What lets a run go on after it was stopped: its agenda, and knowing which cells are finished."""

import fcntl
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated

from pydantic import BaseModel, Field

from testbed.base import durable
from testbed.base.files import sha256
from testbed.errors import UsageError
from testbed.results import FORMAT, CellResult, RunContext
from testbed.store import folder as store
from testbed.store.folder import AGENDA, CellFolder, RunFolder, StoredCell

UNFINISHED = "unfinished"


class Job(StoredCell):
    """A cell, and what it needs from the run folder's files/."""

    trace: Annotated[str, Field(pattern=r"^[0-9a-f]{64}\.tar$")] | None = None  # imported, with its base

    @property
    def files(self) -> list[str]:
        return [*self.archives, self.trace] if self.trace else self.archives


class Agenda(BaseModel):
    """Every cell of the run, settled before the first starts, so that the plan is never read again."""

    format: int = FORMAT
    context: RunContext
    cells: list[Job]

    def save(self, folder: RunFolder) -> None:
        folder.write(AGENDA, self.model_dump_json())


def read_agenda(folder: RunFolder) -> Agenda:
    if not os.path.isfile(folder.path / AGENDA):
        raise UsageError(f"{folder.path} has no {AGENDA}. Give --resume the folder of a run.")
    agenda = store.read_as(folder.path / AGENDA, Agenda)
    for name in {name for job in agenda.cells for name in job.files}:
        path = folder.archive(name)
        if not path.is_file() or sha256(path) != path.stem:
            raise UsageError(f"{path} is missing or was changed. Copy it again, or run the plan anew.")
    return agenda


@contextmanager
def exclusively(folder: RunFolder) -> Iterator[None]:
    """A run that is resumed while it still goes on would lose the cells that are in flight."""
    try:
        handle = os.open(folder.path, os.O_RDONLY | os.O_DIRECTORY)
    except OSError as error:
        raise UsageError(f"cannot open {folder.path}: {error.strerror}. Give the folder of a run.") from None
    try:
        try:
            fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise UsageError(f"another run is writing to {folder.path}. Wait for it, or stop it.") from None
        except OSError:
            pass  # NFS cannot lock a folder
        yield
    finally:
        os.close(handle)


def mark_unfinished(folder: CellFolder) -> None:
    """Before its result is written: that result is worth reporting, but not worth keeping."""
    (folder.path / UNFINISHED).write_bytes(b"`testbed run --resume` runs this cell again.\n")


def is_finished(folder: CellFolder) -> bool:
    return (folder.path / store.RESULT).exists() and not (folder.path / UNFINISHED).exists()


def kept_result(folder: CellFolder) -> CellResult | None:
    return folder.result() if is_finished(folder) else None


def clear(folder: CellFolder) -> None:
    """The result goes first: without its marker, a half-cleared cell would look finished."""
    if folder.path.exists():
        durable.remove(folder.path / store.RESULT)
        shutil.rmtree(folder.path)
