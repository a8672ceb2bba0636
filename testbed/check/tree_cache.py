"""Skipping `recover` on a mounted tree that equals an earlier one, since equal trees recover alike."""

import threading

from testbed.base.limits import MiB
from testbed.judge.evidence import Observation
from testbed.vm.agent.files import TreeDigest

# Past these, reading the whole tree costs more than most recoveries do.
MAX_ENTRIES, MAX_BYTES = 300, 4 * MiB

_FIRST_CREDIT, _MAX_CREDIT, _HIT_CREDIT = 12, 48, 4
_RETRY_EVERY = 8
_MAX_REMEMBERED = 512 * MiB


class TreeCache:
    """What `recover` gave on each tree, by the tree's digest.

    A digest reads every file, so it also widens a check's read set. After many misses it is seldom tried.
    """

    def __init__(self) -> None:
        self._known: dict[tuple[str | None, TreeDigest], Observation] = {}
        self.are_small = False  # the last one that was tried had a digest
        # A digest has read them, and `recover` on the same tree has not.
        self.unread_sectors: set[int] = set()
        self._credit = _FIRST_CREDIT
        self._skipped = self._weight = 0
        self._lock = threading.Lock()

    def worth_trying(self) -> bool:
        with self._lock:
            self._skipped = 0 if self._credit > 0 else (self._skipped + 1) % _RETRY_EVERY
            return not self._skipped

    def lookup(self, scenario: str | None, digest: TreeDigest | None) -> Observation | None:
        with self._lock:
            seen = self._known.get((scenario, digest)) if digest else None
            self.are_small = bool(digest)
            change = _HIT_CREDIT if seen else -1 if digest else -_FIRST_CREDIT // 2
            self._credit = max(0, min(_MAX_CREDIT, self._credit + change))
            return seen

    def add(self, scenario: str | None, digest: TreeDigest, seen: Observation) -> bool:
        """Returns False if the tree has given something else before."""
        with self._lock:
            if known := self._known.get((scenario, digest)):
                return known == seen
            if self._weight < _MAX_REMEMBERED:
                self._weight += seen.weight
                self._known[scenario, digest] = seen
            return True
