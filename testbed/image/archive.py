"""Images as one file, for a machine that cannot build them, or that must have the very same ones.

It is a tar file, perhaps gzipped: an index, named by its own digest, then each file that the index lists.
An archive is outside input. The digests show that it is whole; they cannot show who made it.
"""

import gzip
import hashlib
import io
import os
import re
import shutil
import tarfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from pydantic import BaseModel, ValidationError

from testbed.base import bundled
from testbed.base.cancellation import Cancellation
from testbed.base.limits import GiB, MiB
from testbed.errors import HostError, NewerFormat, UsageError
from testbed.image import cache

FORMAT = 1

_INDEX_BYTES = 4 * MiB
_TOTAL_BYTES = 64 * GiB
_MAX_GROWTH = 100  # gzip shrinks an image a few times, and zeroes a thousand times
_ENTRIES, _FILES = 500, 32
# These are made again with no network, and QEMU trusts a saved guest as it trusts itself.
_LOCAL_KINDS = ("saved", "disk", "bytecode")
_GZIP_MAGIC = b"\x1f\x8b"


class _Index(BaseModel):
    format: int = FORMAT
    entries: list[cache.Entry]


class _Bad(Exception):
    pass


def _members(entries: Sequence[cache.Entry]) -> dict[str, tuple[cache.Entry, str]]:
    return {f"{entry.kind}/{entry.name}/{name}": (entry, name) for entry in entries for name in entry.files}


def _index_name(index: bytes) -> str:
    return f"{hashlib.sha256(index).hexdigest()}.json"


def require_new(target: Path) -> None:
    if str(target) in bundled.named(bundled.PLANS):
        raise UsageError(f"{target} is a plan. Name a new file for the archive, after the plans.")
    if os.path.lexists(target):
        raise UsageError(f"{target} exists already. Name a new file for the archive, after the plans.")


def export(entries: Sequence[cache.Entry], target: Path, cancellation: Cancellation) -> None:
    if not 0 < len(entries) <= _ENTRIES:
        advice = (
            "Export fewer plans at a time." if entries else "A disk image of your own is copied as it is."
        )
        raise UsageError(
            f"these plans use {len(entries)} images, and an archive holds 1 to {_ENTRIES}. {advice}"
        )
    index = _Index(entries=list(entries)).model_dump_json(indent=1).encode()
    partial = target.with_name(f".{target.name}.{os.getpid()}.partial")
    try:
        with ExitStack() as stack:
            file: io.BufferedIOBase = stack.enter_context(partial.open("xb"))
            if target.suffix in (".gz", ".tgz"):
                file = stack.enter_context(gzip.GzipFile("", "wb", 1, file, mtime=0))
            file.write(_header(_index_name(index), len(index)) + index + _padding(len(index)))
            for member, (entry, name) in _members(entries).items():
                size = (entry.folder / name).stat().st_size
                file.write(_header(member, size))
                with (entry.folder / name).open("rb") as source:
                    file.writelines(_chunks(source, size, cancellation))
                file.write(_padding(size))
            file.write(bytes(2 * tarfile.BLOCKSIZE))
        partial.rename(target)
    except OSError as error:
        raise UsageError(f"cannot write {target}: {error.strerror}. Name another place.") from None
    finally:
        if os.path.lexists(partial):
            partial.unlink()


def _header(name: str, size: int) -> bytes:
    member = tarfile.TarInfo(name)
    member.size = size
    return member.tobuf(tarfile.GNU_FORMAT)


def _padding(size: int) -> bytes:
    return bytes(-size % tarfile.BLOCKSIZE)


def _chunks(file: io.BufferedIOBase, size: int, cancellation: Cancellation) -> Iterator[bytes]:
    while size:
        cancellation.check()
        if not (chunk := file.read(min(size, MiB))):
            raise _Bad("it ends early")
        size -= len(chunk)
        yield chunk


def import_(source: Path, cancellation: Cancellation) -> list[tuple[cache.Entry, str]]:
    """Each entry, and what became of it. The cache changes only once the whole archive has proved sound."""
    try:
        with _opened(source) as file, ExitStack() as stack:
            entries = _read_index(file, source, cancellation)
            staged = {}
            for entry in sorted(entries, key=lambda entry: entry.folder):  # one order, so no deadlock
                staged[entry.folder] = stack.enter_context(cache.staging(entry.folder, cancellation))
            _unpack(file, entries, staged, _most_bytes(source), cancellation)
            return list(zip(entries, cache.adopt(entries, staged), strict=True))
    except (_Bad, tarfile.HeaderError, gzip.BadGzipFile, zlib.error, EOFError) as error:
        raise UsageError(
            f"{source} is not a whole image archive ({error}); nothing was imported. "
            "Copy it again, or make one with `testbed image export`."
        ) from None


@contextmanager
def _opened(source: Path) -> Iterator[io.BufferedIOBase]:
    try:
        raw = source.open("rb")
    except OSError as error:
        raise UsageError(f"cannot read {source}: {error.strerror}. Check the path.") from None
    with raw:
        yield gzip.GzipFile(fileobj=raw) if raw.peek(2).startswith(_GZIP_MAGIC) else raw


def _most_bytes(source: Path) -> int:
    """A pipe has no size to go by."""
    return (
        min(_TOTAL_BYTES, 64 * MiB + _MAX_GROWTH * source.stat().st_size)
        if source.is_file()
        else _TOTAL_BYTES
    )


def _next_member(file: io.BufferedIOBase) -> tarfile.TarInfo | None:
    """`tarfile.open` would read an extended header of any size into memory. Our archives have none."""
    block = file.read(tarfile.BLOCKSIZE)
    if block == bytes(tarfile.BLOCKSIZE):
        return None
    if len(block) < tarfile.BLOCKSIZE:
        raise _Bad("it ends early")
    member = tarfile.TarInfo.frombuf(block, "utf-8", "replace")
    if member.type != tarfile.REGTYPE or member.size < 0:
        raise _Bad(f"{member.name!r} is not a plain file")
    return member


def _read_index(file: io.BufferedIOBase, source: Path, cancellation: Cancellation) -> list[cache.Entry]:
    member = _next_member(file)
    if member is None or not member.name.endswith(".json") or member.size > _INDEX_BYTES:
        raise _Bad("it does not start with an index")
    data = b"".join(_chunks(file, member.size, cancellation))
    file.read(len(_padding(member.size)))
    if member.name != _index_name(data):
        raise _Bad("its index does not match its digest")
    try:
        index = _Index.model_validate_json(data)
    except ValidationError:
        raise _Bad("its index is not one that this release can read") from None
    if index.format > FORMAT:
        raise NewerFormat(f"{source} has archive format {index.format}. Upgrade the testbed to import it.")
    entries = index.entries
    if not 0 < len(entries) <= _ENTRIES or len({(e.kind, e.name) for e in entries}) < len(entries):
        raise _Bad(f"its index must list from 1 to {_ENTRIES} distinct images")
    for entry in entries:
        _check_names(entry)
    return entries


def _check_names(entry: cache.Entry) -> None:
    """Every path that an import writes is made of these."""
    if entry.kind not in cache.KINDS or entry.kind in _LOCAL_KINDS:
        raise _Bad(f"{entry.kind!r} is not a kind of image")
    if not re.fullmatch("[0-9a-f]{20}", entry.name) or not 0 < len(entry.files) <= _FILES:
        raise _Bad(f"{entry.name!r} is not an image")
    for name in entry.files:
        if not re.fullmatch(r"\w[\w.+-]{0,63}", name, re.ASCII) or name == cache.DESCRIPTION:
            raise _Bad(f"{name!r} is not the name of an image's file")


def _unpack(
    file: io.BufferedIOBase,
    entries: Sequence[cache.Entry],
    staged: dict[Path, Path],
    most_bytes: int,
    cancellation: Cancellation,
) -> None:
    awaited, total = _members(entries), 0
    while member := _next_member(file):
        if member.name not in awaited:
            raise _Bad(f"its index does not list {member.name!r}, or it holds that twice")
        entry, name = awaited.pop(member.name)
        if (total := total + member.size) > most_bytes:
            raise _Bad(f"it would unpack to over {most_bytes >> 20:,} MiB")
        if member.size > shutil.disk_usage(cache.root()).free:
            raise HostError(
                f"{cache.root()} has no room for the {entry.label}. Free some, or set TESTBED_CACHE."
            )
        digest = hashlib.sha256()
        with (staged[entry.folder] / name).open("xb") as target:
            for chunk in _chunks(file, member.size, cancellation):
                digest.update(chunk)
                target.write(chunk)
        file.read(len(_padding(member.size)))
        if digest.hexdigest() != entry.files[name]:
            raise _Bad(f"{member.name} does not match its digest")
    if awaited:
        raise _Bad(f"it lacks {next(iter(awaited))}")
