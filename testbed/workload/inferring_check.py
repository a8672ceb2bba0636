"""A check that decides as many crash states as it can: it keeps its read set small, and may skip `recover`."""

import math
from collections.abc import Mapping, Sized
from dataclasses import dataclass, replace

from testbed.disk.crash_states import CrashStateDisk
from testbed.disk.overlay import Overlay
from testbed.judge.evidence import Observation
from testbed.vm.agent.files import TreeDigest
from testbed.vm.guest import Guest
from testbed.workload import read_ahead, tree_cache
from testbed.workload.mount import mount_crash_state
from testbed.workload.recovery import Checked, RecoveryRunner
from testbed.workload.remote import Scenario
from testbed.workload.tree_cache import TreeCache

_WORTH_A_SECOND_MOUNT = 4  # times as many states that the check may then decide


@dataclass
class InferringCheck:
    """One check that keeps its read set small, and skips `recover` on a known tree.

    `unflushed` has the sectors in which the states of its epoch differ, each with its contents.
    """

    recovery: RecoveryRunner
    disk: CrashStateDisk
    unflushed: Mapping[int, Sized]
    scenario: Scenario
    trees: TreeCache
    _lacks_probe: bool = False

    def run(self) -> Checked:
        """Afterwards the disk has the read set."""
        return replace(self.recovery.attempt(self._check), lacks_probe=self._lacks_probe)

    def _check(self, guest: Guest) -> Checked:
        if not self.trees.worth_trying():
            return self._mount(guest, reads_ahead=not self.trees.are_small) or self._recover(guest, None)
        if unmountable := self._mount(guest, reads_ahead=True):
            return unmountable
        before, seconds = self._unflushed_reads(), self.recovery.step_seconds()
        digest = guest.files.digest(tree_cache.MAX_ENTRIES, tree_cache.MAX_BYTES, seconds)
        seen, for_the_digest = self.trees.lookup(self.scenario.name, digest), self._unflushed_reads() - before
        # On a known tree, running `recover` is the slower way, so it must be known to pay.
        saved = for_the_digest & self.trees.unread_sectors if seen else for_the_digest
        if digest and math.prod(len(self.unflushed[sector]) for sector in saved) >= _WORTH_A_SECOND_MOUNT:
            guest.stack.release(seconds)  # or `recover` would find in the cache all that the digest has read
            self.disk.reads.clear()
            checked = self._mount(guest, reads_ahead=False) or self._recover(guest, digest)
            read = self._unflushed_reads()
            self.trees.unread_sectors = (self.trees.unread_sectors | for_the_digest) - read
            return checked
        if seen:
            return self.recovery.unmount(guest, Checked(seen, cached=True, tree=digest))
        return self._recover(guest, digest)

    def _mount(self, guest: Guest, reads_ahead: bool) -> Checked | None:
        """Returns the check's result if the disk does not mount."""
        filesystem, seconds = self.recovery.cell.filesystem, self.recovery.step_seconds()
        failure = mount_crash_state(guest, Overlay.over(self.disk), filesystem, seconds, reads_ahead)
        self._lacks_probe = not read_ahead.leave_out(guest, self.disk, filesystem)
        return Checked(Observation("unmountable", detail=failure)) if failure else None

    def _recover(self, guest: Guest, digest: TreeDigest | None) -> Checked:
        checked = replace(self.recovery.recover(guest, self.scenario), tree=digest)
        if (
            digest
            and not checked.no_inference
            and not self.trees.add(self.scenario.name, digest, checked.observation)
        ):
            checked = replace(checked, contradicts_its_tree=True)
        return self.recovery.unmount(guest, checked)

    def _unflushed_reads(self) -> set[int]:
        # A copy, since the disk's thread adds to it.
        return self.disk.reads.copy().keys() & self.unflushed.keys()
