"""One cell's folder: its settings, its traces, its evidence and its result."""

import gzip
import os
import shutil
import uuid
import zlib
from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import IO, cast

from pydantic import TypeAdapter

from testbed.base import durable, limits
from testbed.disk.crash_states import BlockCrashModel
from testbed.disk.exchange import FILES_DISK
from testbed.disk.overlay import Overlay
from testbed.errors import UsageError
from testbed.judge.evidence import Evidence
from testbed.results import FORMAT, CellResult
from testbed.store import convert, schema, upgrade
from testbed.store.hunt_schema import Hunt
from testbed.store.job import Job
from testbed.syscalls.record import Record
from testbed.trace.format import Trace

CELL, EVIDENCE, RESULT, LOG, UNFINISHED = (
    "cell.json",
    "evidence.json",
    "result.json",
    "guest.log",
    "unfinished",
)
HUNT = "hunt.json"
_SHARE = ".share-"
_RECORD = ".syscalls.gz"
_OF_A_TRACE = ".trace", ".disk", FILES_DISK, _RECORD
BASELINE_TRACE = "run"  # the whole execution, with no crash and no swept fault


class CellFolder:
    """Reads and writes the files of one cell. The result is written last, so a cell that has one is whole."""

    def __init__(self, path: Path, run_format: int = FORMAT, archives: Path | None = None) -> None:
        """`archives` is the run's files/, where its disks find the plan's `data`."""
        self.path = path
        self.format = run_format
        self._archives = archives
        self.log_path = path / LOG

    def elsewhere(self, path: Path) -> "CellFolder":
        """A folder for further traces of this cell, which may not be kept."""
        return CellFolder(path, self.format, self._archives)

    def begin(self, job: Job) -> None:
        stored = schema.CellFile(
            cell=convert.store_cell(job.cell), archives=list(job.archives), data=job.data
        )
        durable.make_folder(self.path)
        durable.write_whole(self.path / CELL, stored.model_dump_json(indent=1).encode())

    def finish(self, evidence: Evidence, result: CellResult, unfinished: bool = False) -> None:
        """The result of an `unfinished` cell is reported, but `--resume` runs the cell again."""
        stored = TypeAdapter(schema.EvidenceFile).dump_json(
            convert.store_evidence(evidence), exclude_defaults=True
        )
        (self.path / EVIDENCE).write_bytes(stored)
        self._write_result(result, unfinished)

    def resume_hunt(self, job: Job) -> Hunt:
        """In the place of `begin`, for a cell with many sequences. Returns the work that an earlier run has saved."""
        hunt = self.hunt() if os.path.exists(self.path / HUNT) else Hunt()
        self.begin(job)
        durable.remove(self.path / RESULT)
        for path in self.path.iterdir():
            if path.name not in (CELL, HUNT, LOG) and not path.is_dir():  # such as a reproducer's results
                path.unlink()
        return replace(hunt, stopped=None, problem=None)

    def save_hunt(self, hunt: Hunt) -> None:
        durable.write_whole(self.path / HUNT, TypeAdapter(Hunt).dump_json(hunt, exclude_defaults=True))

    def new_share(self) -> "CellFolder":
        """A folder within this one, for the evidence of some of its sequences. It is not made yet."""
        return self.share(f"{_SHARE}{uuid.uuid4().hex}")

    def share(self, name: str) -> "CellFolder":
        return self.elsewhere(self.path / name)

    def finish_hunt(
        self, hunt: Hunt, reproducers: Mapping[str, str], result: CellResult, unfinished: bool
    ) -> None:
        """If one sequence has ended the hunt, this becomes the folder of that sequence's own cell."""
        self.save_hunt(hunt)
        if ending := hunt.operations.ending:
            self.take_files(self.share(ending.folder), leave_out=(RESULT, UNFINISHED, HUNT, LOG))
        for name, text in reproducers.items():
            (self.path / name).write_text(text, "utf-8")
        self._write_result(result, unfinished)
        for path in self.path.glob(f"{_SHARE}*") if not unfinished else ():
            shutil.rmtree(path)

    def take_files(self, source: "CellFolder", leave_out: Collection[str] = ()) -> None:
        """Copy them durably."""
        durable.make_folder(self.path)
        for path in source.path.iterdir():
            if path.name not in leave_out:
                shutil.copyfile(path, self.path / path.name)
                durable.sync(self.path / path.name)
        durable.sync(self.path)

    def hunt(self) -> Hunt:
        return upgrade.read(self.path / HUNT, Hunt, self.format)

    def _write_result(self, result: CellResult, unfinished: bool) -> None:
        if unfinished:
            (self.path / UNFINISHED).write_bytes(b"`testbed run --resume` runs this cell again.\n")
        durable.write_last(self.path / RESULT, result.as_json().encode())

    def replace_files(self, files: Mapping[str, bytes]) -> None:
        """Become a copy of a cell's folder that was written elsewhere."""
        self.clear()
        durable.make_folder(self.path)
        for name in files.keys() - {RESULT}:
            (self.path / name).write_bytes(files[name])
        durable.write_last(self.path / RESULT, files[RESULT])

    def clear(self) -> None:
        """The result goes first: without the file `unfinished`, a half-cleared cell would look finished."""
        if self.path.exists():
            durable.remove(self.path / RESULT)
            shutil.rmtree(self.path)

    @property
    def is_finished(self) -> bool:
        return (self.path / RESULT).exists() and not (self.path / UNFINISHED).exists()

    def job(self) -> Job:
        stored = upgrade.read(self.path / CELL, schema.CellFile, self.format)
        with upgrade.reading(self.path / CELL):
            return Job(convert.load_cell(stored.cell), stored.archives, data=stored.data)

    def evidence(self) -> Evidence:
        stored = upgrade.read(self.path / EVIDENCE, schema.EvidenceFile, self.format)
        with upgrade.reading(self.path / EVIDENCE):
            return convert.load_evidence(stored)

    def result(self) -> CellResult:
        return upgrade.read(self.path / RESULT, CellResult, self.format)

    def trace_path(self, trace: str) -> Path:
        return self._file_of(trace, ".trace")

    def base_path(self, trace: str) -> Path:
        """The saved disk on which a trace starts."""
        return self._file_of(trace, ".disk")

    def files_disk_path(self, trace: str) -> Path:
        """For a model, whose trace is of an imaginary disk: the real one on which `run` started."""
        return self._file_of(trace, FILES_DISK)

    def base(self, trace: str) -> Overlay:
        return Overlay.load(self.base_path(trace), self._archives)

    def files_disk(self, trace: str) -> Overlay:
        return Overlay.load(self.files_disk_path(trace), self._archives)

    def trace(self, trace: str) -> Trace:
        return Trace(self.trace_path(trace))

    def crash_model(self, trace: str) -> BlockCrashModel:
        return BlockCrashModel(self.trace(trace), self.base(trace))

    def share_base(self, source: str, path: Path) -> None:
        """Give the disk on which a trace starts a further path."""
        try:
            os.link(self.base_path(source), path)
        except OSError:  # some filesystems have no links
            shutil.copyfile(self.base_path(source), path)

    def new_record(self, trace: str) -> IO[bytes]:
        """The file for the supervisor's record of this trace."""
        return cast(IO[bytes], gzip.open(self._file_of(trace, _RECORD), "wb", compresslevel=1))

    def drop_record(self, trace: str) -> None:
        self._file_of(trace, _RECORD).unlink(missing_ok=True)

    def drop_trace(self, trace: str) -> None:
        """Remove the files of an execution that is not judged."""
        for suffix in _OF_A_TRACE:
            self._file_of(trace, suffix).unlink(missing_ok=True)

    def drop_traces_but(self, kept: str) -> None:
        for path in list(self.path.glob("*.trace")):
            if path.stem != kept:
                self.drop_trace(path.stem)

    def take_trace(self, source: "CellFolder", trace: str, name: str) -> None:
        """Copy the files of another folder's execution."""
        for suffix in _OF_A_TRACE:
            if (path := source._file_of(trace, suffix)).exists():
                shutil.copyfile(path, self._file_of(name, suffix))

    def record(self, trace: str) -> Record | None:
        """None if the trace was not made under the supervisor."""
        if not os.path.exists(path := self._file_of(trace, _RECORD)):
            return None
        with upgrade.reading(path), gzip.open(path) as file:
            try:
                return Record.of(iter(partial(file.read, limits.MiB), b""))
            except (EOFError, zlib.error, gzip.BadGzipFile) as error:
                raise ValueError(error) from None

    def save_calls(self, trace: str, calls: list[schema.Call]) -> None:
        self._file_of(trace, ".calls.json").write_bytes(TypeAdapter(list[schema.Call]).dump_json(calls))

    def calls(self, trace: str) -> list[schema.Call]:
        """The workload's system calls, in order. Only a trace with a violation has any."""
        path = self._file_of(trace, ".calls.json")
        return upgrade.read(path, list[schema.Call], self.format) if os.path.exists(path) else []

    def _file_of(self, trace: str, suffix: str) -> Path:
        if not trace or "/" in trace or trace.startswith("."):
            raise UsageError(f"{self.path} names a trace outside itself, {trace!r}. Copy it again.")
        return self.path / f"{trace}{suffix}"
