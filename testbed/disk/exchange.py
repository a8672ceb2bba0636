"""Exporting and importing traces, as a dm-log-writes log and a raw image of the disk before it."""

import os
import shutil
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO

from testbed.base import limits
from testbed.base.files import next_data, read_exactly
from testbed.base.limits import valid_geometry
from testbed.disk.overlay import Overlay, write_image
from testbed.errors import Inconclusive, UsageError, suggest
from testbed.trace import log_doubts, logwrites
from testbed.trace.format import Note, Trace, TraceWriter
from testbed.trace.logwrites import Entry, Log

TRACE, LOG, IMAGE = "run.trace", "writes.log", "base.img"

_NOT_RAW = b"QFI\xfb", b"KDMV", b"vhdxfile", b"\x1f\x8b\x08"


FILES_DISK = ".files.disk"  # only a trace of the filesystem `posix` has this beside it


def find(path: Path) -> Path:
    """Return the trace file at this path: a file, a cell's folder, or the folder of a run with one cell."""
    if not os.path.isdir(path):
        if os.path.exists(path) and not os.path.isfile(path):
            raise UsageError(f"{path} is not a file. Give a trace file, or a cell's folder.")
        return path
    found = [*path.glob(TRACE), *sorted(path.glob(f"cells/*/{TRACE}"))]
    if len(found) != 1:
        choice = (
            f"Name one, such as {found[0].parent}." if found else "Give a trace file, or a cell's folder."
        )
        raise UsageError(f"{path} holds {len(found) or 'no'} traces. {choice}")
    return found[0]


def base_of(trace: Path) -> Path:
    return trace.with_suffix(".disk")


def _archives_of(trace: Path) -> Path:
    """The files/ of its run, if it lies in a cell's folder."""
    return trace.resolve().parent.parent.parent / "files"


def export(trace_path: Path, out: Path, disk: str | None = None) -> tuple[int, int]:
    """Write one disk's log and base image into `out`. Return the counts of entries and shortened marks."""
    if os.path.exists(trace_path.with_suffix(FILES_DISK)):
        raise UsageError(
            f"{trace_path} is of posix, which has no real disk. Export a cell of another filesystem."
        )
    trace, base = Trace(trace_path), Overlay.load(base_of(trace_path), _archives_of(trace_path))
    if trace.size != base.size:
        raise UsageError(f"{trace_path} was not captured on the base disk beside it: their sizes differ.")
    part = _part_named(trace, disk)
    own = (event for event in trace.events if event.mark or event.flushes(part.start) or event.offset in part)
    trace.events = [
        replace(event, offset=event.offset - part.start) if event.writes else event for event in own
    ]
    with _output_folder(out):
        with (out / IMAGE).open("wb") as image:
            write_image(base, base.used(range(base.size // base.sector)), part, image)
        return logwrites.write_log(trace, out / LOG)


def _part_named(trace: Trace, disk: str | None) -> range:
    layout = trace.layout
    parts = {
        one.name: range(at, at + one.size) for one, at in zip(layout.devices, layout.starts, strict=False)
    }
    if not parts and disk:
        raise UsageError(f"{trace.path} has only one disk. Leave out --disk.")
    if parts and disk not in parts:
        raise UsageError(
            f"a log holds one disk, and {trace.path} has several. Give --disk. {suggest(disk or '', parts)}"
        )
    return parts[disk] if disk else range(trace.size)


def import_log(
    log_path: Path, image_path: Path, out: Path, sector: int, start: str | None = None
) -> tuple[int, list[Note]]:
    """Convert a log and its base image to a trace in `out`. Return the number of events, and its notes.

    The entries up to the mark `start` are applied to the base disk, and left out of the trace.
    """
    with _open_input(log_path) as file, _open_input(image_path) as image:
        log = Log(file, _size_of(image, sector))
        entries = log.entries()
        before = _entries_up_to(start, log) if start is not None else 0
        with _output_folder(out):
            base = _read_image(image, sector)
            for _ in range(before):
                log.apply(next(entries), base)
            base.save(base_of(out / TRACE))
            notes = log_doubts.notes_on(log)
            return _write_trace(log, entries, notes, TraceWriter(out / TRACE, base.size, sector)), notes


def _write_trace(log: Log, entries: Iterator[Entry], notes: list[Note], trace: TraceWriter) -> int:
    try:
        for entry in entries:
            if mark := log.mark_of(entry):
                trace.mark(mark)
            log.apply(entry, trace)
        for note in notes:  # last, so that they renumber no crash point
            trace.note(note)
    finally:
        trace.close()
    return trace.events


def _entries_up_to(start: str, log: Log) -> int:
    others: set[str] = set()
    for number, entry in enumerate(log.entries(), 1):
        if entry.mark:
            if entry.text == start:
                return number
            if len(others) < 20:
                others.add(entry.text[:60])
    raise UsageError(f"the log has no mark {start!r}. {suggest(start, others) or 'It has no marks at all.'}")


def _open_input(path: Path) -> BinaryIO:
    try:
        mode = path.stat().st_mode
        if not (stat.S_ISREG(mode) or stat.S_ISBLK(mode)):  # a pipe might never end
            raise UsageError(f"{path} is neither a file nor a block device. Save it as a file.")
        return path.open("rb", buffering=0)
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}. Check the path.") from None


def _size_of(image: BinaryIO, sector: int) -> int:
    start, size = image.read(8), image.seek(0, os.SEEK_END)
    if start.startswith(_NOT_RAW):
        raise UsageError(f"{image.name} is not a raw image. Unpack it, or use `qemu-img convert -O raw`.")
    if not valid_geometry(size, sector):
        raise UsageError(
            f"{image.name} has {size:,} bytes. Give a raw image of whole {sector}-byte sectors, up to 1 TiB."
        )
    return size


def _read_image(image: BinaryIO, sector: int) -> Overlay:
    overlay, offset = Overlay(image.seek(0, os.SEEK_END), sector), 0
    while (offset := next_data(image.fileno(), offset, overlay.size) // sector * sector) < overlay.size:
        data = read_exactly(image.fileno(), offset, min(limits.MiB, overlay.size - offset))
        if data.count(0) != len(data):
            overlay.write(offset, data)
        offset += limits.MiB
    return overlay


@contextmanager
def _output_folder(out: Path) -> Iterator[None]:
    """Create the output folder, or accept an empty one. If the work fails, remove what it wrote."""
    existed = os.path.lexists(out)
    try:
        if existed and (not out.is_dir() or any(out.iterdir())):
            raise UsageError(f"--out {out} is not an empty folder. Name a new one.")
        out.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UsageError(f"cannot create {out}: {error.strerror}. Name another folder with --out.") from None
    try:
        yield
    except BaseException as error:
        for path in out.iterdir():
            path.unlink()
        if not existed:
            shutil.rmtree(out)
        if isinstance(error, Inconclusive):  # a limit on the size of traces and disks
            raise UsageError(f"the log or its base disk is too large: {error}") from None
        raise
