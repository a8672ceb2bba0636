"""Skipping `recover` on a mounted tree that equals an earlier one, since equal trees recover alike."""

import threading
from dataclasses import dataclass, field, replace

from testbed.base.limits import MiB
from testbed.check.check import Check, Checked, Mounted
from testbed.judge.evidence import Observation
from testbed.vm.agent.files import TreeDigest

# Past these, reading the whole tree costs more than most recoveries do.
MAX_ENTRIES, MAX_BYTES = 300, 4 * MiB
# Of a larger tree, only the blocks that were written are read. That pays only if recovery is slow.
MAX_ENTRIES_OF_A_LARGE_TREE, MAX_WRITTEN_BYTES = 5000, 16 * MiB
_SLOW_RECOVERY_SECONDS = 0.5

_FIRST_CREDIT, _MAX_CREDIT, _HIT_CREDIT = 12, 48, 4
_RETRY_EVERY = 8
_MAX_REMEMBERED = 512 * MiB


class TreeCache:
    """What recovery gave on each tree of one cell, by the tree's digest.

    Trees that differ only in their times are one tree, unless it `minds_times`. The audit tests that.
    A digest reads every file, so it also widens a check's read set. After many misses it is seldom tried.
    """

    def __init__(self, minds_times: bool = False, recover_seconds: float = 0) -> None:
        self.minds_times = minds_times
        self.digests_large_trees = recover_seconds >= _SLOW_RECOVERY_SECONDS
        self.are_small = False  # the last one that was tried had a digest
        self.are_large = False  # one has been too large to read whole
        # A digest has read them, and `recover` on the same tree has not.
        self.unread_sectors: set[int] = set()
        self._recover_seconds = recover_seconds
        self._by_files: dict[tuple[str | None, str], dict[TreeDigest, Observation]] = {}
        self._credit = _FIRST_CREDIT
        self._skipped = self._weight = 0
        self._lock = threading.Lock()

    def emptied(self) -> "TreeCache":
        return TreeCache(self.minds_times, self._recover_seconds)

    def worth_trying(self) -> bool:
        with self._lock:
            self._skipped = 0 if self._credit > 0 else (self._skipped + 1) % _RETRY_EVERY
            return not self._skipped

    def count_a_try(self, digest: TreeDigest | None, was_known: bool) -> None:
        with self._lock:
            self.are_small = bool(digest) and not self.are_large
            change = _HIT_CREDIT if was_known else -1 if digest else -_FIRST_CREDIT // 2
            self._credit = max(0, min(_MAX_CREDIT, self._credit + change))

    def lookup(self, scenario: str | None, digest: TreeDigest) -> Observation | None:
        with self._lock:
            return self._lookup(scenario, digest)

    def lookup_for_a_model(self, scenario: str | None, digest: TreeDigest) -> Observation | None:
        """A model has no times and no inode numbers of its own."""
        with self._lock:
            alike = set(self._alike(scenario, digest).values())
            return alike.pop() if len(alike) == 1 and not self.minds_times else None

    def add(self, scenario: str | None, digest: TreeDigest, seen: Observation) -> bool:
        """Returns False if the tree has given something else before."""
        with self._lock:
            if known := self._lookup(scenario, digest):
                return known == seen
            if self._weight < _MAX_REMEMBERED:
                self._weight += seen.weight
                self._by_files.setdefault((scenario, digest.files), {})[digest] = seen
            return True

    def _alike(self, scenario: str | None, digest: TreeDigest) -> dict[TreeDigest, Observation]:
        return self._by_files.get((scenario, digest.files), {})

    def _lookup(self, scenario: str | None, digest: TreeDigest) -> Observation | None:
        alike = self._alike(scenario, digest)
        if self.minds_times:
            return alike.get(digest)
        return next((seen for other, seen in alike.items() if other.inodes == digest.inodes), None)


@dataclass
class UnlessKnown(Check):
    """A check that runs no command on a tree that has been recovered before. It gives no read set."""

    trees: TreeCache = field(kw_only=True)

    def look(self, mounted: Mounted) -> Checked:
        digest = None if self.trees.are_large else small_digest(mounted)
        if digest and (seen := self.trees.lookup(self.scenario.name, digest)):
            return Checked(seen, cached=True, tree=digest)
        checked = replace(mounted.recover_anywhere() if digest else mounted.recover(), tree=digest)
        if digest and not checked.is_erratic:
            self.trees.add(self.scenario.name, digest, checked.observation)
        return checked


def small_digest(mounted: Mounted) -> TreeDigest | None:
    return mounted.guest.files.digest(MAX_ENTRIES, MAX_BYTES, mounted.seconds)
