"""The cache: things that are slow to make, each named by a digest of all that went into it.

An entry is built in a folder of its own under a lock, and renamed into place when whole.
"""

import hashlib
import json
import logging
import os
import shutil
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO, Any

import platformdirs
from pydantic import BaseModel

from testbed.base import locks
from testbed.base.cancellation import Cancellation
from testbed.base.files import sha256
from testbed.errors import HostError

_log = logging.getLogger(__name__)

DESCRIPTION = "entry.json"
KINDS = ("root", "container", "kernel", "pip", "supervisor", "saved", "disk", "bytecode")


class Entry(BaseModel):
    """One thing in the cache, as its entry.json describes it. `facts` is what its build learned."""

    kind: str
    name: str
    label: str
    files: dict[str, str]  # SHA-256 by file name
    facts: dict[str, Any]

    @property
    def folder(self) -> Path:
        return root() / self.kind / self.name

    @property
    def size(self) -> int:
        return sum(path.stat().st_size for path in self.folder.iterdir())

    @property
    def last_used(self) -> float:
        return (self.folder / DESCRIPTION).stat().st_mtime


# The entries that this process has verified. Their open descriptions hold a shared lock against `remove`.
_held: dict[Path, tuple[Entry, IO[bytes]]] = {}
_held_lock = threading.Lock()


def root() -> Path:
    return Path(
        os.environ.get("TESTBED_CACHE") or platformdirs.user_cache_dir("powerloss-testbed")
    ).absolute()


def name_of(key: Mapping[str, Any]) -> str:
    return hashlib.sha256(json.dumps(key, sort_keys=True).encode()).hexdigest()[:20]


def obtain(
    kind: str,
    key: Mapping[str, Any],
    label: str,
    build: Callable[[Path], dict[str, Any]],
    cancellation: Cancellation,
) -> Entry:
    """The entry for this key. If it is missing or damaged, `build` fills a folder and returns its facts."""
    folder = root() / kind / name_of(key)
    if held := _held.get(folder):
        return held[0]
    with locked(folder, cancellation):
        if entry := _hold(folder):
            return entry
        if folder.exists():
            _log.info(f"the cached {label} is damaged; making it again")
        building = folder.with_suffix(".building")
        for stale in (folder, building):
            shutil.rmtree(stale, ignore_errors=True)
        building.mkdir()
        try:
            facts = build(building)
            files = {path.name: sha256(path) for path in sorted(building.iterdir())}
            entry = Entry(kind=kind, name=folder.name, label=label, files=files, facts=facts)
            (building / DESCRIPTION).write_text(entry.model_dump_json(indent=1), "utf-8")
            building.rename(folder)
        finally:
            shutil.rmtree(building, ignore_errors=True)
        return _hold(folder, verify=False) or entry


@contextmanager
def staging(folder: Path, cancellation: Cancellation) -> Iterator[Path]:
    """Under the entry's lock, an empty folder for `adopt`. What is left of it goes with this block."""
    staged = folder.with_suffix(".building")
    with locked(folder, cancellation):
        shutil.rmtree(staged, ignore_errors=True)
        staged.mkdir()
        try:
            yield staged
        finally:
            shutil.rmtree(staged, ignore_errors=True)


def adopt(entries: Sequence[Entry], staged: Mapping[Path, Path]) -> list[str]:
    """Move entries that were made elsewhere into place, and say what became of each.

    Two builds of one recipe differ, so one that is here under the same name gives way; unless a run uses it.
    """
    fates = []
    for entry in entries:
        (staged[entry.folder] / DESCRIPTION).write_text(entry.model_dump_json(indent=1), "utf-8")
        present = _read(entry.folder)
        fates.append("imported" if present is None else "present" if present == entry else "replaced")
        if fates[-1] == "replaced" and _in_use(entry.folder):
            raise HostError(f"a run is using another {entry.label}; nothing was imported. Wait for its end.")
    for entry, fate in zip(entries, fates, strict=True):
        if fate != "present":
            shutil.rmtree(entry.folder, ignore_errors=True)
            staged[entry.folder].rename(entry.folder)
    return fates


@contextmanager
def locked(folder: Path, cancellation: Cancellation) -> Iterator[None]:
    with ExitStack() as stack:
        try:
            folder.parent.mkdir(parents=True, exist_ok=True)
            lock = stack.enter_context(_lock_file(folder))
            while not locks.take(lock):
                cancellation.check()
                time.sleep(0.05)
        except OSError as error:
            raise HostError(f"cannot use the cache {root()}: {error.strerror}. Set TESTBED_CACHE.") from None
        yield


def _lock_file(folder: Path) -> IO[bytes]:
    """It is never deleted: one who waits would then lock a file that the next to come cannot see."""
    return folder.with_suffix(".lock").open("ab")


def _read(folder: Path, verify: bool = True) -> Entry | None:
    """None if the entry is missing or damaged."""
    try:
        entry = Entry.model_validate_json((folder / DESCRIPTION).read_bytes())
        damaged = verify and any(sha256(folder / name) != digest for name, digest in entry.files.items())
    except (OSError, ValueError):
        return None
    return None if damaged or entry.folder != folder else entry


def _hold(folder: Path, verify: bool = True) -> Entry | None:
    if held := _held.get(folder):
        return held[0]
    if (entry := _read(folder, verify)) is None:
        return None
    description = (folder / DESCRIPTION).open("rb")
    locks.share(description)
    with suppress(OSError):
        os.utime(folder / DESCRIPTION)
    with _held_lock:
        _held[folder] = entry, description
    return entry


def holds(entry: Entry) -> bool:
    """Whether this very build is here, and whole. If so, this process now uses it."""
    if entry.folder not in _held and _read(entry.folder, verify=False) != entry:
        return False
    held = _hold(entry.folder)
    return held is not None and held == entry


def let_go() -> None:
    """For a process that outlives a run, at a moment when it has no guest."""
    with _held_lock:
        while _held:
            _held.popitem()[1][1].close()


def entries() -> list[Entry]:
    paths = (path for kind in KINDS for path in sorted((root() / kind).glob(f"*/{DESCRIPTION}")))
    return [entry for path in paths if (entry := _read(path.parent, verify=False))]


def _in_use(folder: Path) -> bool:
    with suppress(FileNotFoundError), (folder / DESCRIPTION).open("rb") as description:
        return not locks.take(description)
    return False


def remove(folder: Path) -> bool:
    """Delete an entry, whole or not, unless a run is building or using it."""
    with _lock_file(folder) as lock:
        if not locks.take(lock) or _in_use(folder):
            return False
        shutil.rmtree(folder)
    return True


def leftovers() -> list[Path]:
    """Folders of interrupted builds and damaged entries."""
    whole = {entry.folder for entry in entries()}
    return [
        path for kind in KINDS for path in (root() / kind).glob("*") if path.is_dir() and path not in whole
    ]
