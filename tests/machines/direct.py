"""One guest, with no crash around it."""

from contextlib import contextmanager

from testbed.guest.command import Command
from testbed.guest.launcher import Launcher
from testbed.plan import loader
from testbed.progress import Progress


def cell_of(folder, guest, **tables):
    workload = {"run": "true", "recover": "true"}
    return loader.cells_of({"guest": guest, "workload": workload, **tables}, folder)[0]


@contextmanager
def started(folder, guest, **tables):
    launcher = Launcher(cell_of(folder, guest, **tables), [], Progress())
    with launcher.start() as running:
        yield launcher, running


def status_of(guest, line):
    running = guest.start(Command(line))
    assert running.wait(120)
    running.end()
    return running.status
