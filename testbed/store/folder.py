"""The run folder. results/README.md describes it."""

import json
import os
import tempfile
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from itertools import count
from pathlib import Path
from typing import Annotated, TypeVar

from pydantic import BaseModel, Field, TypeAdapter, ValidationError

from testbed.base import durable
from testbed.base.files import sha256
from testbed.errors import NewerFormat, UsageError
from testbed.judge.evidence import Evidence
from testbed.plan.cell import Cell
from testbed.results import FORMAT, CellResult, RunResult

T = TypeVar("T")

RESULT, PLAN, CELL, EVIDENCE, LOG = "result.json", "plan.toml", "cell.json", "evidence.json", "guest.log"
REPORT, JUNIT, MANIFEST, AGENDA = "report.html", "junit.xml", "manifest.sha256", "agenda.json"
TOP_FILES = (RESULT, PLAN, REPORT, JUNIT, AGENDA)  # with cells/ and files/, what the manifest covers


class StoredCell(BaseModel):
    """All that is needed to start the cell's guest again, with the plan's own folder gone."""

    cell: Cell
    archives: list[Annotated[str, Field(pattern=r"^[0-9a-f]{64}\.tar$")]]  # under files/


def read_as(path: Path, shape: type[T]) -> T:
    try:
        data = path.read_bytes()
        fields = json.loads(data)
        version = fields.get("format", FORMAT)
        if isinstance(version, int) and version > FORMAT:
            raise NewerFormat(
                f"{path} has format {version}, and this release reads {FORMAT}. Upgrade the testbed."
            )
        if "error" in fields and not fields.get("cells"):  # what --json prints when a run cannot start
            raise UsageError(f"{path} is from a run that gave no results: {fields['error']}")
        return TypeAdapter(shape).validate_json(data)
    except OSError as error:
        raise UsageError(
            f"cannot read {path}: {error.strerror}. Give the folder of a finished run."
        ) from None
    except (ValueError, AttributeError, RecursionError) as error:
        cause = str(error)
        if isinstance(error, ValidationError):
            cause = "{}: {}".format(".".join(map(str, error.errors()[0]["loc"])), error.errors()[0]["msg"])
        raise UsageError(f"{path} is not as the testbed wrote it ({cause}). Copy it again.") from None


def read_result(path: str | os.PathLike[str]) -> RunResult:
    """From a run folder, or a result file."""
    path = Path(path)
    return read_as(path / RESULT if path.is_dir() else path, RunResult)


def folder_of(path: Path) -> Path | None:
    """The run folder that `read_result` read from. A result file that was copied away has none."""
    if not path.is_dir():
        return path.parent if path.name == RESULT and (path.parent / "cells").is_dir() else None
    # A command that names `latest` would mean another run tomorrow.
    return path.parent / path.readlink() if path.is_symlink() else path


def require_empty(out: Path) -> None:
    if os.path.lexists(out) and (not out.is_dir() or any(out.iterdir())):
        raise UsageError(f"--out {out} is not an empty folder. Name a new one.")


class CellFolder:
    def __init__(self, path: Path) -> None:
        self.path = path

    def begin(self, stored: StoredCell) -> None:
        durable.make_folder(self.path)
        durable.write_whole(self.path / CELL, stored.model_dump_json(indent=1).encode())

    def finish(self, evidence: Evidence, result: CellResult) -> None:
        """The result comes last: a cell that has one is finished."""
        (self.path / EVIDENCE).write_bytes(TypeAdapter(Evidence).dump_json(evidence, exclude_defaults=True))
        durable.write_last(self.path / RESULT, result.as_json().encode())

    def stored(self) -> StoredCell:
        return read_as(self.path / CELL, StoredCell)

    def evidence(self) -> Evidence:
        return read_as(self.path / EVIDENCE, Evidence)

    def result(self) -> CellResult:
        return read_as(self.path / RESULT, CellResult)


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path

    @classmethod
    def create(cls, plan: str, out: Path | None, started: datetime) -> "RunFolder":
        try:
            if out is None:
                return cls(_new_in(Path("results") / plan, started))
            require_empty(out)
            durable.make_folder(out)
            durable.make_folder(out / "cells", exist_ok=False)  # of two runs with one --out, one stops here
            return cls(out)
        except OSError as error:
            raise UsageError(
                f"cannot create {error.filename}: {error.strerror}. Name a new folder with --out."
            ) from None

    def cell(self, name: str) -> CellFolder:
        if not name or name.startswith(".") or "/" in name:
            raise UsageError(f"{self.path} names a cell outside itself, {name!r}. Copy it again.")
        return CellFolder(self.path / "cells" / name)

    def archive(self, name: str) -> Path:
        return self.path / "files" / name

    def add_archive(self, pack: Callable[[Path], object]) -> str:
        """`pack` writes a tar file, which is stored under its digest."""
        durable.make_folder(self.path / "files")
        with tempfile.TemporaryDirectory(dir=self.path / "files") as scratch:
            packed = Path(scratch) / "packed"
            pack(packed)
            name = f"{sha256(packed)}.tar"
            durable.move(packed, self.archive(name))
            return name

    def write(self, name: str, content: str) -> None:
        durable.write_whole(self.path / name, content.encode())


def _new_in(parent: Path, started: datetime) -> Path:
    for attempt in count(1):
        folder = parent / (started.strftime("%Y%m%dT%H%M%SZ") + (f"-{attempt}" if attempt > 1 else ""))
        try:
            durable.make_folder(folder, exist_ok=False)
            break
        except FileExistsError as error:
            if error.filename != str(folder):  # a parent is a dangling link
                raise
    link = parent / f".latest-{folder.name}"
    with suppress(OSError):  # some filesystems have no links
        link.symlink_to(folder.name)
        link.rename(parent / "latest")
    return folder
