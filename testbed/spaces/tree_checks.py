"""Checks on the trees of a model. One decides every tree that is the same in what recovery looked at.

The tree is built on the cell's filesystem, and mounted anew. The guest then says which names recovery looked up, and
the blocks that it read say which pages. With `--native` it is built on the host, where the system calls say both.
"""

import posixpath
import threading
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, field, replace

from testbed.base import spans
from testbed.base.limits import MiB
from testbed.check import native, tree_cache
from testbed.check.check import Checked
from testbed.check.runner import RecoveryRunner
from testbed.check.tree_cache import TreeCache
from testbed.check.watched import WatchedCheck
from testbed.disk.overlay import Overlay, ReadableDisk
from testbed.errors import Inconclusive
from testbed.syscalls.content import PAGE, pages_of
from testbed.syscalls.crashed import Crashed, Question, Reads
from testbed.syscalls.parts import TIMES
from testbed.syscalls.patch import patch
from testbed.syscalls.posix import PosixStates
from testbed.syscalls.tree import ROOT, Tree
from testbed.vm.agent.files import Extent, Lookups, TreeDigest
from testbed.vm.guest import Guest
from testbed.vm.host_sandbox import Accesses
from testbed.workload.remote import Scenario

_TELLING_QUESTIONS = 4
_LARGEST_WITHOUT_READ_AHEAD = 16 * MiB  # of a tree. Page by page, a larger one takes too long to read


@dataclass(frozen=True, eq=False)
class View:
    """What one recovery saw of a tree, and what it made of that."""

    answers: Mapping[Question, Hashable]
    checked: Checked
    # Recovery has run on an equal tree of another trace. What it saw there is not known, so all of it counts.
    is_borrowed: bool = False
    # The questions that last told another tree from this one. They mostly tell the next one too.
    _telling: list[Question] = field(default_factory=list)

    @property
    def is_first_hand(self) -> bool:
        return not self.is_borrowed and not self.checked.is_from_the_host

    @property
    def nodes(self) -> set[int]:
        return {question[1] for question in self.answers if question[0] == "node"}

    def fits(self, tree: Crashed) -> bool:
        if any(tree.answer(question) != self.answers[question] for question in self._telling):
            return False
        for question, answer in self.answers.items():
            if tree.answer(question) != answer:
                self._telling[:] = question, *self._telling[: _TELLING_QUESTIONS - 1]
                return False
        return True


class TreeChecks:
    """The checks of one execution. All its models share them, since they number their nodes alike."""

    def __init__(self, start: Overlay) -> None:
        """`start` is the disk on which the execution started."""
        self.start = start
        self.recoveries = 0
        self._copies: list[native.Copy | None] = []  # of `start`, once it has been asked for
        self._copying = threading.Lock()
        self._views: dict[str | None, list[View]] = {}  # by scenario
        self._questions: dict[Question, Question] = {}  # one copy of each, for all the views

    @property
    def views(self) -> Iterator[View]:
        return (view for views in self._views.values() for view in views)

    def known(self, tree: Crashed, scenario: Scenario) -> View | None:
        return next((view for view in self._views.get(scenario.name, ()) if view.fits(tree)), None)

    def view(self, recovery: RecoveryRunner, tree: Crashed, scenario: Scenario) -> View:
        return self.known(tree, scenario) or self.check(recovery, tree, scenario)

    def own_view(self, recovery: RecoveryRunner, tree: Crashed, scenario: Scenario) -> View:
        """One from a recovery of such a tree in a guest."""
        views = (view for view in self._views.get(scenario.name, ()) if view.is_first_hand)
        known = next((view for view in views if view.fits(tree)), None)
        return known or self._check_in_a_guest(recovery, tree, scenario, None)

    def check(
        self, recovery: RecoveryRunner, crashed: Crashed, scenario: Scenario, trees: TreeCache | None = None
    ) -> View:
        """Build the tree, and run recovery on it, unless `trees` has an equal one. Any thread may call this."""
        view = self._check_on_the_host(recovery, crashed, scenario) if recovery.guest.native.is_on else None
        return view or self._check_in_a_guest(recovery, crashed, scenario, trees)

    def _check_on_the_host(
        self, recovery: RecoveryRunner, crashed: Crashed, scenario: Scenario
    ) -> View | None:
        with self._copying:
            self._copies = self._copies or [recovery.copy_of(self.start)]
        states, tree = crashed.states, crashed.tree()
        steps = patch(states.calls.base, tree)
        start = self._copies[0]
        if not start or not (
            found := native.recover(recovery.guest, start, steps, scenario, recovery.timeout)
        ):
            return None
        self.recoveries += 1
        checked, accesses = found
        if native.is_unproven(recovery.guest, accesses):
            view = self._check_in_a_guest(recovery, crashed, scenario, None)
            native.compare(recovery.guest, found, view.checked)
            return view
        if not accesses.is_whole:
            return self._keep(crashed, scenario, _everything(states, tree), checked)
        varying = set(_varying_paths(states, tree))
        lookups = Lookups([path for path in accesses.looked_up if path in varying], accesses.listed)
        return self._keep(crashed, scenario, _reads(tree, lookups, _unread(states, tree, accesses)), checked)

    def _check_in_a_guest(
        self, recovery: RecoveryRunner, crashed: Crashed, scenario: Scenario, trees: TreeCache | None
    ) -> View:
        states, tree = crashed.states, crashed.tree()
        paths, sizes = tree.paths(), {node: one.content.size for node, one in tree.nodes.items()}
        large = [node for node in paths if node in states.sectors_of and sizes[node] > PAGE]
        large = large if any(one.maps_extents for one in recovery.cell.filesystems) else []
        size = sum(sizes[node] for node in paths)
        is_small = len(paths) <= tree_cache.MAX_ENTRIES and size <= tree_cache.MAX_BYTES

        def look(guest: Guest) -> tuple[list[list[Extent]], TreeDigest | None]:
            extents = guest.files.extents([paths[node] for node in large])
            wants_digest = trees and is_small
            return extents, guest.files.digest(
                tree_cache.MAX_ENTRIES, tree_cache.MAX_BYTES
            ) if wants_digest else None

        disk, (extents, digest) = recovery.build_and_look(self.start, patch(states.calls.base, tree), look)
        varying = _varying_paths(states, tree)
        everything = _everything(states, tree)
        # Whether recovery reads a mapped file decides what a pass can claim. And a time that a call has set is data.
        has_times = any(part.xattr == TIMES for parts in states.attributes_of.values() for part in parts)
        may_borrow = not (states.calls.mappings or has_times)
        if trees and digest and may_borrow and (seen := trees.lookup_for_a_model(scenario.name, digest)):
            return self._keep(crashed, scenario, everything, Checked(seen, cached=True, tree=digest))
        reads_ahead = not large or size > _LARGEST_WITHOUT_READ_AHEAD
        watched = _WatchedDisk(disk)
        check = WatchedCheck(watched, scenario, reads_ahead=reads_ahead, runs_fsck=False, paths=varying)
        checked = replace(recovery.check(check), tree=digest)
        self.recoveries += 1
        if checked.observation.failure == "unmountable" and not checked.is_erratic:
            failure = checked.observation.detail
            raise Inconclusive(f"the disk on which a tree of the model was built does not mount.\n{failure}")
        if trees and digest and not checked.is_erratic:
            trees.add(scenario.name, digest, checked.observation)
        if checked.is_erratic or not check.lookups:
            return self._keep(crashed, scenario, everything, checked)
        unread = {
            (node, page) for node, own in zip(large, extents, strict=True) for page in watched.unread(own)
        }
        return self._keep(crashed, scenario, _reads(tree, check.lookups, unread), checked)

    def _keep(self, crashed: Crashed, scenario: Scenario, reads: Reads, checked: Checked) -> View:
        asked = (self._questions.setdefault(question, question) for question in crashed.questions(reads))
        answers = {question: crashed.answer(question) for question in asked}
        view = View(answers, checked, is_borrowed=checked.cached)
        if not checked.is_erratic:
            self._views.setdefault(scenario.name, []).append(view)
        return view


class _WatchedDisk:
    """A disk that notes which pages are read."""

    def __init__(self, disk: ReadableDisk) -> None:
        self.size = disk.size
        self.sector = disk.sector
        self._disk = disk
        self._read: set[int] = set()

    def read(self, offset: int, length: int) -> bytes:
        self._read.update(range(offset // PAGE, -(-(offset + length) // PAGE)))
        return self._disk.read(offset, length)

    def unread(self, extents: list[Extent]) -> Iterator[int]:
        """The pages of a file that lie wholly in one of its extents, and were not read."""
        for start, place, length in extents:
            for page in range(-(-start // PAGE), min(start + length, self.size) // PAGE):
                at = place + page * PAGE - start
                if self._read.isdisjoint((at // PAGE, (at + PAGE - 1) // PAGE)):
                    yield page


def _varying_paths(states: PosixStates, tree: Tree) -> list[str]:
    """Those at which another state may have something else."""
    folders = tree.paths()
    paths = [path for path, _, node in tree.walk() if node in states.nodes]
    paths += (
        posixpath.join(folders[folder], name) for folder, name in states.calls.by_entry if folder in folders
    )
    return list(dict.fromkeys(paths))


def _everything(states: PosixStates, tree: Tree) -> Reads:
    return _reads(tree, Lookups(_varying_paths(states, tree), list(tree.paths().values())), set())


def _unread(states: PosixStates, tree: Tree, accesses: Accesses) -> set[tuple[int, int]]:
    read: dict[int | None, list[spans.Span]] = {}
    for path, first, last in accesses.pages:
        read.setdefault(tree.find(path), []).append((first, last))
    return {
        (node, page)
        for node in tree.paths().keys() & states.sectors_of.keys()
        if (pages := pages_of(0, tree.nodes[node].content.size))
        for first, last in spans.subtract([(0, pages[-1])], spans.union(read.get(node, [])))
        for page in range(first, last + 1)
    }


def _reads(tree: Tree, lookups: Lookups, unread: set[tuple[int, int]]) -> Reads:
    def nodes(paths: list[str]) -> frozenset[int]:
        return frozenset(node for node in map(tree.find, paths) if node is not None)

    # Where nothing is known, the directories on the way are not listed by themselves.
    paths = {path[:end] for path in lookups.looked_up for end in _ends(path)}
    entries = ((tree.find(folder), name) for folder, name in map(posixpath.split, paths))
    return Reads(
        frozenset((folder, name) for folder, name in entries if folder is not None),
        nodes(lookups.listed),
        nodes(list(paths)) | {ROOT},
        frozenset(unread),
    )


def _ends(path: str) -> list[int]:
    return [*(at for at, character in enumerate(path) if character == "/"), len(path)]
