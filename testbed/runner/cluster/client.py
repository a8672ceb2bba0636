"""The run's side of a cluster. Dask places each cell, and places it again if its worker dies."""

import asyncio
import logging
import tempfile
import threading
import time
import uuid
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import CancelledError
from contextlib import ExitStack, nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import Any, Self

from distributed import Client, KilledWorker, Security
from distributed.comm.core import connect
from pydantic import TypeAdapter

from testbed.base import text
from testbed.base.cancellation import Cancellation
from testbed.base.limits import MiB
from testbed.base.progress import Progress
from testbed.base.slots import Slots
from testbed.base.text import plural
from testbed.errors import Cancelled, HostError, TestbedError, UsageError
from testbed.hunt.shares import Hunters, Share
from testbed.image import archive, cache
from testbed.plan.cell import Cell
from testbed.plan.tables.guest import GuestKind
from testbed.results import CellResult
from testbed.runner.cell import give_up
from testbed.runner.cluster import worker
from testbed.runner.cluster.worker import Done, Lacking, Order
from testbed.runner.hunts.registry import kind_of
from testbed.store.cell_folder import HUNT, LOG, RESULT, CellFolder
from testbed.store.folder import RunFolder
from testbed.store.hunt_schema import Hunt
from testbed.store.job import Job
from testbed.vm import systems
from testbed.workload.cell_guest import append_to_log

_log = logging.getLogger(__name__)

_MAX_CELLS_AT_ONCE = 256  # each waits in a thread here; the workers' own threads decide how many run
_CONNECT_SECONDS = 15
_NO_WORKER_SECONDS = 120
_CHUNK_BYTES = 8 * MiB
_SHARE_SIZE = 50  # sequences: enough to be worth a guest's start
_MAX_SENDINGS = 10  # for one cell: a worker may die, or be busy, just after it was supplied


def _require_portable(cells: Sequence[Cell]) -> None:
    for cell in cells:
        if cell.guest.kind is not GuestKind.RECIPE or cell.kernel.image:
            raise UsageError(
                f"the cell {cell.label} boots files of this machine: its root, a container or disk image, or a "
                "kernel tree. Only recipes and kernel packages travel to workers. Run it without --cluster."
            )


class Cluster:
    """An `Executor` that sends each cell to a Dask worker, with the files and images that the worker lacks."""

    def __init__(self, address: str, cancellation: Cancellation, progress: Progress) -> None:
        self._address = address
        self._cancellation = cancellation
        self.progress = progress
        self.hosts: set[tuple[str, str]] = set()  # of the workers that ran a cell
        self._cleanup = ExitStack()
        self._client = self._cleanup.enter_context(_connected(address))
        self._scratch = Path(self._cleanup.enter_context(tempfile.TemporaryDirectory()))
        self._locks: dict[str, threading.Lock] = defaultdict(threading.Lock)  # by worker, and by image
        self._sent: dict[tuple[str, str], float] = {}
        self._watch_lock = threading.Lock()
        self._looked = self._saw_a_worker = time.monotonic()
        threads = self._client.nthreads()
        _log.info(
            f"{address} has {plural(len(threads), 'worker')}, for {plural(sum(threads.values()), 'guest')}"
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def get_ready(self, cells: Sequence[Cell], native: bool) -> None:
        """A worker that cannot have `--native` uses guests, and its cells say so."""
        _require_portable(cells)
        for cell in cells:
            systems.images(cell, self._cancellation)

    def default_jobs(self, cells: Sequence[Cell]) -> int:
        return _MAX_CELLS_AT_ONCE

    def run_cell(self, job: Job, run: RunFolder, slots: Slots) -> CellResult:
        folder = run.cell(job.cell.name)
        try:
            done = self._done(job, run)
            folder.replace_files(done.files)
            self.hosts.add((done.qemu, done.accelerator))
            return folder.result()
        except Exception as error:
            return give_up(job, folder, error).result

    def hunters(self, job: Job, run: RunFolder, slots: Slots) -> Hunters:
        guests = Slots(max(1, sum(self._client.nthreads().values())) - 1)
        return Hunters(lambda _: nullcontext(partial(self._search, job, run)), guests, _SHARE_SIZE)

    def _search(self, job: Job, run: RunFolder, share: Share, found: Hunt, evidence: CellFolder) -> None:
        done = self._done(job, run, share)
        self.hosts.add((done.qemu, done.accelerator))
        if RESULT in done.files:
            evidence.replace_files(done.files)
        kind_of(job).merge(found, TypeAdapter(Hunt).validate_json(done.files[HUNT]))
        append_to_log(run.cell(job.cell.name).log_path, text.decode(done.files.get(LOG, b"")))

    def _done(self, job: Job, run: RunFolder, share: Share | None = None) -> Done:
        self._cancellation.check()
        images, deadline = systems.images(job.cell, self._cancellation), self._cancellation.deadline
        wall_deadline = None if deadline is None else time.time() + deadline - time.monotonic()
        order = Order(job, images, worker.code_digest(), wall_deadline, share)
        sources: dict[str, Callable[[], Path]] = {name: partial(run.archive, name) for name in job.files}
        sources |= {worker.image_name(entry): partial(self._packed, entry) for entry in images}
        supplied = None
        for _ in range(_MAX_SENDINGS):
            asked = time.monotonic()
            if isinstance(answer := self._ask(order, supplied), Done):
                if any("/" in name for name in answer.files):
                    raise HostError(
                        "a worker sent a file from outside the cell's folder. Check what runs on it."
                    )
                return answer
            supplied = answer.worker
            self._supply(supplied, {name: sources[name] for name in answer.names}, asked)
        raise HostError(
            f"the worker {supplied} did not take in the cell's files. Check its log and its disk."
        )

    def _ask(self, order: Order, preferred: str | None) -> Lacking | Done:
        placing = {"workers": [preferred], "allow_other_workers": True} if preferred else {}
        future = None
        try:
            key = f"testbed-{uuid.uuid4().hex}"
            # Bound beforehand, since Dask would take a dataclass among the arguments apart.
            future = self._client.submit(partial(worker.work, order), key=key, **placing)
            while not future.done():
                self._watch()
                with suppress(TimeoutError):
                    future.exception(timeout=0.25)
            answer: Lacking | Done = future.result()
            return answer
        except (TestbedError, Cancelled):
            raise
        except KilledWorker:
            raise HostError("each worker that took this cell died. Check their logs and memory.") from None
        except CancelledError:
            raise HostError(
                f"the scheduler at {self._address} was lost. Start it again, and resume the run."
            ) from None
        except Exception as error:
            raise HostError(
                f"the cluster failed: {error!r}. Check that its scheduler and workers run, and have the testbed."
            ) from None
        finally:
            if future is not None:
                future.release()  # if it still runs, this is what stops it

    def _watch(self) -> None:
        self._cancellation.check()
        with self._watch_lock:
            if time.monotonic() > self._looked + 2:
                self._looked = time.monotonic()
                if self._client.status == "running" and self._client.nthreads():
                    self._saw_a_worker = self._looked
            if self._looked > self._saw_a_worker + _NO_WORKER_SECONDS:
                raise HostError(f"{self._address} had no worker for {_NO_WORKER_SECONDS} s. Start one.")

    def _supply(self, address: str, sources: Mapping[str, Callable[[], Path]], asked: float) -> None:
        with self._locks[address]:
            for name, source in sources.items():
                # Several cells may have heard that the worker lacks it, before the first of them sent it.
                if self._sent.get((address, name), 0) < asked:
                    with source().open("rb") as file:
                        if not self._send(address, name, partial(file.read, _CHUNK_BYTES)):
                            return
                    self._sent[address, name] = time.monotonic()

    def _send(self, address: str, name: str, read: Callable[[], bytes]) -> bool:
        """False if the worker is gone. The next one to take the cell will say what it lacks."""
        sender = uuid.uuid4().hex
        while True:
            self._cancellation.check()
            chunk = read()
            try:
                self._client.run(worker.receive, name, sender, chunk, workers=[address])
            except Exception:
                return False
            if not chunk:
                return True

    def _packed(self, entry: cache.Entry) -> Path:
        path = self._scratch / worker.image_name(entry)
        with self._locks[path.name]:
            if not path.exists():
                _log.info(f"sending the {entry.label} to workers that lack it")
                archive.export([entry], path, self._cancellation)
        return path


def _connected(address: str) -> Any:
    if not address.strip():
        raise UsageError("--cluster needs a scheduler's address, such as tcp://127.0.0.1:8786.")
    _quieten_dask()
    try:
        asyncio.run(_knock(address))
        return Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)  # type: ignore[no-untyped-call]
    except (ValueError, TypeError) as error:
        raise UsageError(
            f"cannot use --cluster {address}: {error}. Give tcp://HOST:PORT, or tls://HOST:PORT with Dask's "
            "TLS settings."
        ) from None
    except (OSError, RuntimeError) as error:
        raise HostError(
            f"cannot reach a Dask scheduler at {address}: {error}. Check that it runs, and whether it wants tls://."
        ) from None


async def _knock(address: str) -> None:
    """A `Client` that fails on its address or its TLS settings hangs for 30 s as it is collected."""
    security = Security()  # type: ignore[no-untyped-call]
    arguments = security.get_connection_args("client")  # type: ignore[no-untyped-call]
    link = await connect(address, _CONNECT_SECONDS, **arguments)  # type: ignore[no-untyped-call]
    await link.close()


def _quieten_dask() -> None:
    """It logs tracebacks of the failures that are reported here in a sentence."""
    logger = logging.getLogger("distributed")
    logger.handlers, logger.propagate = [logging.NullHandler()], False
