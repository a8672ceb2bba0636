"""Whether another common filesystem really does worse with the program's calls than the cell's own."""

import stat
from collections.abc import Iterator, Set
from functools import cached_property
from itertools import islice

from testbed.base.limits import MiB
from testbed.capture import directed
from testbed.check.check import Check
from testbed.check.runner import RecoveryRunner
from testbed.crash.session import CellSession
from testbed.disk.crash_state_disk import CrashStateDisk
from testbed.disk.crash_states import CrashState
from testbed.disk.overlay import Overlay
from testbed.explain import kernel_action
from testbed.explain.model_failures import Failure, failures, on_a_model, space_of
from testbed.plan.tables.filesystems import Filesystem
from testbed.spaces.followed import Followed
from testbed.store.cell_folder import CellFolder
from testbed.syscalls.patch import patch
from testbed.syscalls.tree import ROOT, Node, Tree
from testbed.vm.launcher import Launcher
from testbed.workload import remote
from testbed.workload.cell_guest import CellGuest

_FILESYSTEMS = ("xfs", "ext4", "btrfs")
_TRACE = "elsewhere"
_MOST_TRIES = 3  # on each
_LARGEST_TREE = 64 * MiB  # that is copied there


def notes(session: CellSession, followed: Followed, kinds: Set[str], folder: CellFolder) -> Iterator[str]:
    """For the first that breaks a promise in another way than these `kinds`."""
    cell = session.cell
    if cell.further_disks or session.guest.launcher.folders or cell.filesystem.devices > 1:
        return  # its files cannot simply be copied to one empty disk
    for filesystem in (Filesystem(type=name) for name in _FILESYSTEMS if name != cell.filesystem.type):
        if cell.disk.size < filesystem.traits.least_size:
            continue
        modelled = on_a_model(session, followed, [filesystem.orders], folder)
        other = cell.model_copy(update={"filesystem": filesystem, "faults": {}})
        launcher = Launcher(other, session.guest.launcher.archives, session.cancellation)
        with CellGuest(other, launcher, folder.log_path) as guest:
            trial = _Trial(modelled, guest)
            new = (one for one in failures(modelled) if one.anomaly.kind not in kinds)
            if seen := next(filter(None, map(trial.shows, islice(new, _MOST_TRIES))), None):
                how = "does worse" if kinds else "does not keep the data"
                yield f"With the same calls, a real {filesystem.type} {how}: {seen}."
                return


class _Trial:
    """The workload's calls, made again on the other filesystem."""

    def __init__(self, modelled: CellSession, guest: CellGuest) -> None:
        self._modelled = modelled
        self._guest = guest
        self._model = space_of(modelled).model
        self._recovery = RecoveryRunner(guest, modelled.prepared.recover_timeout)

    def shows(self, failure: Failure) -> str | None:
        """The anomaly in words, if a real disk gives it twice."""
        session, model = self._modelled, self._model
        folder, oracle = session.folder, session.oracle
        for directions in failure.suspect.ways(model) if self._start else ():
            assert self._start
            folder.drop_trace(_TRACE)
            source = model.states.calls, model.trace
            cut = directed.capture(self._guest, self._start, source, directions, folder, _TRACE)
            real, record = folder.crash_model(_TRACE), folder.record(_TRACE)
            oracle.add_trace(_TRACE, real.trace, session.prepared.baseline)
            scenario = remote.scenario_named(session.cell, real.trace, failure.scenario.name)
            check = Check(CrashStateDisk(real, CrashState(cut)), scenario, runs_fsck=False)
            seen = self._recovery.check(check).observation
            anomaly = oracle.find(failure.anomaly.subject, _TRACE, seen, cut)
            if anomaly and record and self._recovery.check(check).observation == seen:
                action = kernel_action.sentence("any-order", record, real.trace, cut)
                return ". ".join(filter(None, [oracle.describe(anomaly, _TRACE, seen, cut), action]))
        return None

    @cached_property
    def _start(self) -> Overlay | None:
        """With the files that `setup` left. None if they are too large, or if recovery sees a difference."""
        session = self._modelled
        with session.recovery.mounted(self._model.files_disk) as guest:
            listing = guest.files.whole(_LARGEST_TREE)
        if not listing:
            return None
        empty = self._guest.launcher.formatted(self._guest.current)
        before = Tree({ROOT: Node(stat.S_IFDIR)})
        if self._guest.cell.filesystem.type == "ext4":
            before.nodes[-1] = Node(stat.S_IFDIR)
            before.set_entry(ROOT, "lost+found", -1)
        disk = self._recovery.build(empty, patch(before, listing.tree))
        untouched = remote.Scenario(None, 0, 0, lambda: remote.fresh(session.cell))
        seen = self._recovery.check(Check(disk, untouched, runs_fsck=False)).observation
        return disk if seen == session.prepared.baseline.after_setup else None
