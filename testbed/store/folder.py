"""The run folder. results/README.md describes it."""

import os
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from functools import cached_property
from itertools import count
from pathlib import Path

from testbed.base import durable, locks
from testbed.base.files import sha256
from testbed.errors import UsageError
from testbed.results import FORMAT, RunResult
from testbed.store import upgrade
from testbed.store.cell_folder import CellFolder

RESULT, PLAN = "result.json", "plan.toml"
REPORT, JUNIT, MANIFEST, AGENDA = "report.html", "junit.xml", "manifest.sha256", "agenda.json"
TOP_FILES = (RESULT, PLAN, REPORT, JUNIT, AGENDA)  # with cells/ and files/, what the manifest covers


def read_result(path: str | os.PathLike[str]) -> RunResult:
    """From a run folder, or a result file."""
    path = Path(path)
    return upgrade.read(path / RESULT if path.is_dir() else path, RunResult)


def folder_of(path: Path) -> Path | None:
    """The run folder that `read_result` read from. A result file that was copied away has none."""
    if not path.is_dir():
        return path.parent if path.name == RESULT and (path.parent / "cells").is_dir() else None
    # A command that names `latest` would mean another run tomorrow.
    return path.parent / path.readlink() if path.is_symlink() else path


def require_empty(out: Path) -> None:
    if os.path.lexists(out) and (not out.is_dir() or any(out.iterdir())):
        raise UsageError(f"--out {out} is not an empty folder. Name a new one.")


class RunFolder:
    """The folder of one run: its top files, a folder for each cell, and the archives that cells share."""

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

    @cached_property
    def format(self) -> int:
        """The format in which its cells are stored. A folder that has only just been made has the newest."""
        named = next(
            (path for path in (self.path / RESULT, self.path / AGENDA) if os.path.isfile(path)), None
        )
        return upgrade.format_of(named) if named else FORMAT

    def cell(self, name: str) -> CellFolder:
        if not name or name.startswith(".") or "/" in name:
            raise UsageError(f"{self.path} names a cell outside itself, {name!r}. Copy it again.")
        return CellFolder(self.path / "cells" / name, self.format, self.path / "files")

    def cell_elsewhere(self, path: Path) -> CellFolder:
        """A folder outside this one, for a cell that uses this run's archives."""
        return CellFolder(path, archives=self.path / "files")

    def archive(self, name: str) -> Path:
        return self.path / "files" / name

    def require_archives(self, names: Iterable[str]) -> None:
        for archive in map(self.archive, names):
            if not archive.is_file():
                raise UsageError(f"{archive} is missing. Copy the whole run folder.")

    def add_archive(self, pack: Callable[[Path], object]) -> str:
        """`pack` writes a tar file, which is stored under its digest."""
        durable.make_folder(self.path / "files")
        with tempfile.TemporaryDirectory(dir=self.path / "files") as scratch:
            packed = Path(scratch) / "packed"
            pack(packed)
            name = f"{sha256(packed)}.tar"
            durable.move(packed, self.archive(name))
            return name

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keep other runs out. Resuming a run that still goes on would lose the cells that are in flight."""
        try:
            handle = os.open(self.path, os.O_RDONLY | os.O_DIRECTORY)
        except OSError as error:
            raise UsageError(
                f"cannot open {self.path}: {error.strerror}. Give the folder of a run."
            ) from None
        try:
            with suppress(OSError):  # NFS cannot lock a folder
                if not locks.take(handle):
                    raise UsageError(f"another run is writing to {self.path}. Wait for it, or stop it.")
            yield
        finally:
            os.close(handle)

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
    durable.make_folder(folder / "cells")  # by which a plan's `data` knows to leave this folder out
    link = parent / f".latest-{folder.name}"
    with suppress(OSError):  # some filesystems have no links
        link.symlink_to(folder.name)
        link.rename(parent / "latest")
    return folder
