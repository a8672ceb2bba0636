"""One cell in this process: with the fake guest from start to end, or up to its baseline with any guest."""

import tempfile
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

from support.driving import with_no_restart
from support.fake_guest import FakeLauncher, read, save

from testbed.base.cancellation import Cancellation, CellCancellation
from testbed.base.progress import Progress
from testbed.base.slots import Slots
from testbed.capture import baseline
from testbed.crash.registry import method_named
from testbed.crash.session import CellSession
from testbed.crash.spare_guests import SpareGuests
from testbed.judge.oracle import Oracle
from testbed.runner import cell as runner
from testbed.runner import kept_guest
from testbed.runner.plans import cells_of
from testbed.store.cell_folder import CellFolder
from testbed.store.folder import RunFolder
from testbed.store.job import Job
from testbed.vm.launcher import Launcher
from testbed.workload.cell_guest import CellGuest

WORKLOAD = {"run": "run", "recover": "recover"}


def run_faked(folder, launcher=None, run=save, recover=read, cancellation=None, **tables):
    """Run a plan's one cell on fake guests. Returns its folder. With no `launcher` there is no supervisor."""
    if not launcher:
        tables["crash"] = {"schedules": "quiet", **tables.get("crash", {})}
    (cell,) = cells_of({"workload": WORKLOAD, **with_no_restart(tables)}, folder)
    launcher = launcher or FakeLauncher({"run": run, "recover": recover})
    parent = RunFolder(Path(tempfile.mkdtemp(dir=folder)))
    with mock.patch.object(kept_guest, "Launcher", lambda *_: launcher), mock.patch("os.fsync"):
        place = parent.cell(cell.name)
        runner.run_cell(Job(cell, []), parent, place, Slots(), cancellation or Cancellation(), Progress())
    return parent.cell(cell.name)


@contextmanager
def session_of(folder, tables, launcher=None):
    """A cell whose baseline is sound. By default its guests are real."""
    (cell,) = cells_of(with_no_restart(tables), folder)
    place, oracle = CellFolder(folder), Oracle(cell.gate, method_named(cell.crash.method).traits)
    with CellGuest(cell, launcher or Launcher(cell, [], Cancellation()), place.log_path) as guest:
        prepared = baseline.prepare(guest, place, oracle, lambda doing: None)
        assert not oracle.baseline_problem(prepared.baseline)
        spares = SpareGuests(guest, Slots())
        yield CellSession(
            guest, place, oracle, prepared, spares, CellCancellation(Cancellation()), Progress()
        )
