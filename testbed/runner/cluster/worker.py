"""What a Dask worker does: it says what it lacks, takes that in, runs one cell, and returns the cell's folder.

It shares no filesystem with the client. What it is sent stays in Dask's own folder for the worker, named by
digest, and images move on from there into its cache.
"""

import hashlib
import os
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache as once
from pathlib import Path

from distributed import Worker, get_worker

from testbed.base import bundled, durable
from testbed.base.cancellation import Cancellation
from testbed.base.files import sha256
from testbed.base.progress import Progress
from testbed.base.slots import Slots
from testbed.errors import Cancelled, HostError
from testbed.hunt.shares import Share
from testbed.image import archive, cache
from testbed.runner.cell import run_cell
from testbed.runner.hunts.kind import Surroundings
from testbed.runner.hunts.registry import kind_of
from testbed.store.folder import RunFolder
from testbed.store.hunt_schema import Hunt
from testbed.store.job import Job
from testbed.vm.hypervisor import qemu
from testbed.vm.launcher import Launcher

_images_lock = threading.Lock()
_running = 0


@dataclass(frozen=True)
class Order:
    """A cell for a worker to run."""

    job: Job
    images: list[cache.Entry]
    code: str  # the client's `code_digest`
    deadline: float | None  # on the wall clock, the only one that two machines share
    share: Share | None = None  # of its sequences, in the place of the whole cell


@dataclass(frozen=True)
class Lacking:
    """A worker's answer when it must be sent these files first."""

    worker: str
    names: list[str]


@dataclass(frozen=True)
class Done:
    """A worker's answer when it has run the cell: the files of the cell's folder."""

    files: dict[str, bytes]
    qemu: str
    accelerator: str


@once
def code_digest() -> str:
    """Of all the source that has a say in a verdict. A version number would miss a changed checkout."""
    digest = hashlib.sha256()
    for folder in (bundled.PACKAGE, bundled.IMAGES):
        for path in sorted(folder.rglob("*.py")):
            if "_bundled" not in path.relative_to(folder).parts:
                digest.update(path.read_bytes())
    for path in sorted([*bundled.JOURNALS.glob("*.toml"), *bundled.IMAGES.rglob("*.[ch]")]):
        digest.update(path.read_bytes())
    return digest.hexdigest()


def image_name(entry: cache.Entry) -> str:
    """By content: two builds of one recipe have one name in the cache, and differ."""
    return f"{cache.name_of(entry.model_dump())}.image"


def receive(name: str, sender: str, chunk: bytes, dask_worker: Worker) -> None:
    """An empty chunk ends the file."""
    target = _inbox(dask_worker).archive(name)
    target.parent.mkdir(parents=True, exist_ok=True)
    partial = target.with_name(f".{name}.{sender}")
    with partial.open("ab") as file:
        file.write(chunk)
    if not chunk:
        partial.rename(target)


def work(order: Order) -> Lacking | Done:
    worker = get_worker()
    if order.code != code_digest():
        raise HostError(f"the worker {worker.address} has another testbed than this one. Install the same.")
    inbox, job, cancellation = _inbox(worker), order.job, _TaskCancellation(worker, order.deadline)
    lacking = [name for name in job.files if not _is_whole(inbox.archive(name))]
    with _using(order.images, inbox, cancellation) as missing:
        if lacking or missing:
            return Lacking(worker.address, [*lacking, *map(image_name, missing)])
        version, accelerator = qemu.version(), Launcher(job.cell, [], cancellation).accelerator
        with tempfile.TemporaryDirectory(dir=worker.local_directory) as scratch:
            folder = inbox.cell_elsewhere(Path(scratch) / "cell")
            if order.share:
                _search(job, order.share, Surroundings(inbox, folder, Slots(), cancellation, Progress()))
            else:
                run_cell(job, inbox, folder, Slots(), cancellation, Progress())
            return Done(
                {path.name: path.read_bytes() for path in folder.path.iterdir()}, version, accelerator
            )


def _search(job: Job, share: Share, around: Surroundings) -> None:
    """The one folder takes the log, any evidence, and what was found."""
    durable.make_folder(around.home.path)
    with kind_of(job).searching(around) as search:
        search(share, found := Hunt(), around.home)
    around.home.save_hunt(found)


class _TaskCancellation(Cancellation):
    """Dask cannot stop a running task. It only notes that nobody waits for it: the client stopped, or died."""

    def __init__(self, worker: Worker, deadline: float | None) -> None:
        super().__init__(None if deadline is None else deadline - time.time())
        self._task = worker.state.tasks[worker.get_current_task()]

    def check(self) -> None:
        super().check()
        if self._task.state == "cancelled":
            raise Cancelled("the client no longer waits for this cell.")


def _inbox(worker: Worker) -> RunFolder:
    return RunFolder(Path(worker.local_directory) / "testbed")


def _is_whole(path: Path) -> bool:
    return os.path.isfile(path) and sha256(path) == path.stem


@contextmanager
def _using(
    images: list[cache.Entry], inbox: RunFolder, cancellation: Cancellation
) -> Iterator[list[cache.Entry]]:
    """Import the images that were sent, and give those that are still missing."""
    global _running
    with _images_lock:
        for sent in (inbox.archive(image_name(entry)) for entry in images):
            if sent.exists():
                if not _running:
                    cache.let_go()  # an earlier run may have used another build, which must give way
                try:
                    archive.import_(sent, cancellation)
                finally:
                    sent.unlink()
        missing = [entry for entry in images if not cache.holds(entry)]
        _running += 1
    try:
        yield missing
    finally:
        with _images_lock:
            _running -= 1
