"""Recovering a tree on the host. Whatever does not go smoothly there is left to a guest."""

import stat
from collections.abc import Sequence
from dataclasses import dataclass, replace

from testbed.base.limits import MiB
from testbed.check import after_crash
from testbed.check.check import Check, Checked, StartOver
from testbed.disk.overlay import Overlay
from testbed.errors import HostError, Inconclusive
from testbed.syscalls.patch import Step, patch
from testbed.syscalls.tree import ROOT, Node, Tree
from testbed.vm.guest import Guest
from testbed.vm.host_sandbox import Accesses, HostSandbox
from testbed.workload.cell_guest import CellGuest
from testbed.workload.remote import Scenario

LARGEST_TREE = 256 * MiB  # it is copied for each check

_NO_DISK = Overlay(0, 512)
_EMPTY = Tree({ROOT: Node(stat.S_IFDIR)})


@dataclass(frozen=True, eq=False)
class Copy:
    """The steps that make a tree in an empty directory."""

    steps: Sequence[Step]


class HostDisagrees(StartOver):
    """A guest has made something else of a tree than the host did."""


class _NotLaidOut(Inconclusive):
    """The message is part of a sentence."""


def copy_of(guest: Guest) -> Copy | None:
    """Of the mounted tree. None if it is too large, or cannot be read."""
    listing = guest.files.whole(LARGEST_TREE)
    if not listing or listing.unreadable:
        return None
    times = (Step(("utime", path, time, time)) for path, time in listing.modified_ns.items())
    return Copy([*patch(_EMPTY, listing.tree), *times])


def recover(
    guest: CellGuest, start: Copy | None, steps: Sequence[Step], scenario: Scenario, seconds: float
) -> tuple[Checked, Accesses] | None:
    """The tree is `start`, or an empty one, after these steps. Returns None if a guest must do it."""
    try:
        sandbox = guest.on_the_host
        _lay_out(sandbox, start, steps)
        sandbox.watch()
        checked = after_crash.run_all(guest, Check(_NO_DISK, scenario), seconds, sandbox)
        accesses = sandbox.accesses()
    except (HostError, Inconclusive) as error:
        guest.discard_the_sandbox()
        guest.native.count_a_mishap(f"on the host, {str(error).splitlines()[0].rstrip('.')}")
        return None
    except BaseException:
        guest.discard_the_sandbox()
        raise
    if checked.is_erratic:
        guest.native.count_a_mishap("on the host, recovery did not finish in time")
        return None
    guest.native.recoveries += 1
    return replace(checked, is_from_the_host=True), accesses


def is_unproven(guest: CellGuest, accesses: Accesses) -> bool:
    """Whether a guest has yet to `compare` a recovery that makes such calls. Only few trees may lead to those."""
    return accesses.behaviour not in guest.native.compared


def compare(guest: CellGuest, on_the_host: tuple[Checked, Accesses], in_a_guest: Checked) -> None:
    if on_the_host[0].observation != in_a_guest.observation:
        raise HostDisagrees
    guest.native.compared.add(on_the_host[1].behaviour)


def _lay_out(sandbox: HostSandbox, start: Copy | None, steps: Sequence[Step]) -> None:
    if start and sandbox.kept is not start:
        _lay_out(sandbox, None, start.steps)
        sandbox.keep(start)
    if (start and sandbox.kept is not start) or not sandbox.lay_out(as_kept=bool(start)):
        raise _NotLaidOut("the files cannot be copied")
    if failure := sandbox.files.change(steps):
        raise _NotLaidOut(f"the files cannot be made ({failure})")
