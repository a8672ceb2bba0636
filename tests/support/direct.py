"""One guest, with no crash around it."""

from contextlib import contextmanager
from pathlib import Path

from testbed.base.cancellation import Cancellation
from testbed.runner import plans
from testbed.vm.agent.command import Command
from testbed.vm.launcher import Launcher


def cell_of(folder, guest, **tables):
    workload = {"run": "true", "recover": "true"}
    return plans.cells_of({"guest": guest, "workload": workload, **tables}, folder)[0]


@contextmanager
def started(folder, guest, **tables):
    launcher = Launcher(cell_of(folder, guest, **tables), [], Cancellation())
    with launcher.start() as running:
        yield launcher, running


def use(guest, filesystem, **options):
    """Have a running guest take its disk for another filesystem."""
    named = {"filesystems": {"own": {"type": filesystem, **options}}, "matrix": {"filesystem": "own"}}
    guest.stack.arrange(cell_of(Path(), {}, **named), [], guest.root.path)


def status_of(guest, line):
    running = guest.start(Command(line))
    assert running.wait(120)
    running.end()
    return running.status
