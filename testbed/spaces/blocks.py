"""The state space of a real filesystem: each disk that a volatile cache could have left of the kernel's requests."""

import math
from collections.abc import Mapping, Sized
from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property
from typing import Self

from testbed.base import spans
from testbed.base.spans import Span
from testbed.check import read_ahead, tree_cache
from testbed.check.check import Check, Checked, Mounted
from testbed.check.runner import RecoveryRunner
from testbed.check.tree_cache import TreeCache
from testbed.check.trees import TreeReader
from testbed.disk.crash_state_disk import CrashStateDisk
from testbed.disk.crash_states import CrashState
from testbed.disk.overlay import Overlay, ReadableDisk
from testbed.disk.unreadable import Unreadable
from testbed.judge.traits import SpaceTraits
from testbed.plan.cell import Cell
from testbed.spaces.space import StateSpace
from testbed.store.cell_folder import CellFolder
from testbed.syscalls.model import CallModel
from testbed.syscalls.record import Record
from testbed.trace import strike as strikes
from testbed.vm.agent.files import Listing, TreeDigest, Written
from testbed.vm.guest import Guest
from testbed.workload.remote import Scenario

_WORTH_A_SECOND_MOUNT = 4  # times as many states that the check may then decide


class Blocks(StateSpace):
    traits = SpaceTraits("blocks")

    def __init__(self, folder: CellFolder, trace: str) -> None:
        self.model = folder.crash_model(trace)
        self._folder = folder
        self._trace = trace

    @classmethod
    def load(cls, recovery: RecoveryRunner, folder: CellFolder, trace: str) -> Self:
        return cls(folder, trace)

    def disk(self, recovery: RecoveryRunner, state: CrashState) -> ReadableDisk:
        disk, strike = CrashStateDisk(self.model, state), self._strike
        if strike and strike.damage and strike.damage.is_unreadable and state.upto == strike.at:
            return Unreadable(disk, strike.damage.sector)
        return disk

    @cached_property
    def _strike(self) -> strikes.Strike | None:
        return strikes.of(self.model.trace)

    def infer(
        self, recovery: RecoveryRunner, state: CrashState, cut: int, scenario: Scenario, trees: TreeCache
    ) -> Checked:
        takes_digest = trees.worth_trying()
        check = _InferringCheck(
            CrashStateDisk(self.model, state),
            scenario,
            reads_ahead=takes_digest or not trees.are_small,
            takes_digest=takes_digest,
            unflushed=self.model.epoch_at(cut).choices,
            trees=trees,
            cell=recovery.cell,
            space=self,
        )
        return replace(recovery.check(check), reads=check.disk.reads, lacks_probe=check.lacks_probe)

    def written(self, mounted: Overlay) -> Written:
        """By the trace, or by the mount of this state. All traces of one folder start on the same files."""
        size, sectors = self.model.sector, spans.union([*self._written_sectors, *mounted.own])
        return Written(str(self._folder.path), [(a * size, (b + 1) * size - 1) for a, b in sectors])

    @cached_property
    def _written_sectors(self) -> list[Span]:
        return spans.union((number, number) for number in self.model.written)

    def record(self) -> Record | None:
        return self._folder.record(self._trace)

    def calls(self, reader: TreeReader) -> CallModel:
        return reader.model

    def listing(self, reader: TreeReader, state: CrashState) -> Listing:
        return reader.crashed(CrashStateDisk(self.model, state))


@dataclass
class _InferringCheck(Check):
    """It keeps the disk's read set small, and skips `recover` on a known tree."""

    disk: CrashStateDisk
    _: KW_ONLY
    takes_digest: bool
    unflushed: Mapping[
        int, Sized
    ]  # the sectors in which the states of its epoch differ, each with its contents
    trees: TreeCache
    cell: Cell
    space: Blocks
    lacks_probe: bool = False

    def device(self) -> Overlay:
        self._device = Overlay.over(self.disk)
        return self._device

    def after_mount(self, guest: Guest, has_mounted: bool) -> None:
        # Otherwise some volumes may not even have been tried, and the layers are gone.
        if has_mounted or not (self.cell.further_disks or self.cell.filesystem.layers):
            self.lacks_probe = not read_ahead.leave_out(guest, self.disk, self.cell)

    def look(self, mounted: Mounted) -> Checked:
        if not self.takes_digest:
            return mounted.recover()
        before = self._unflushed_reads()
        digest = self._digest(mounted)
        seen = self.trees.lookup(self.scenario.name, digest) if digest else None
        self.trees.count_a_try(digest, was_known=bool(seen))
        for_the_digest = self._unflushed_reads() - before
        # On a known tree, running `recover` is the slower way, so it must be known to pay.
        saved = for_the_digest & self.trees.unread_sectors if seen else for_the_digest
        if digest and math.prod(len(self.unflushed[sector]) for sector in saved) >= _WORTH_A_SECOND_MOUNT:
            self.disk.reads.clear()
            mounted.mount_again()  # or `recover` would find in the cache all that the digest has read
            checked = self._remember(mounted.recover(), digest)
            self.trees.unread_sectors = (self.trees.unread_sectors | for_the_digest) - self._unflushed_reads()
            return checked
        if seen:
            return Checked(seen, cached=True, tree=digest)
        has_read_all = digest and not self.trees.are_large
        return self._remember(mounted.recover_anywhere() if has_read_all else mounted.recover(), digest)

    def _digest(self, mounted: Mounted) -> TreeDigest | None:
        trees = self.trees
        if not trees.are_large and (digest := tree_cache.small_digest(mounted)):
            return digest
        if not trees.digests_large_trees or not any(one.maps_extents for one in self.cell.filesystems):
            return None
        limits = tree_cache.MAX_ENTRIES_OF_A_LARGE_TREE, tree_cache.MAX_WRITTEN_BYTES
        digest = mounted.guest.files.digest(*limits, mounted.seconds, self.space.written(self._device))
        trees.are_large |= bool(digest)
        return digest

    def _remember(self, checked: Checked, digest: TreeDigest | None) -> Checked:
        checked = replace(checked, tree=digest)
        if (
            not digest
            or checked.is_erratic
            or self.trees.add(self.scenario.name, digest, checked.observation)
        ):
            return checked
        return replace(checked, contradicts_its_tree=True)

    def _unflushed_reads(self) -> set[int]:
        # A copy, since the disk's thread adds to it.
        return self.disk.reads.copy().keys() & self.unflushed.keys()
