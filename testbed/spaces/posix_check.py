"""A check on `posix` that decides every tree which is the same in what recovery read.

The tree is built on an ext4 disk that has one inode to a block, and mounted anew. So the blocks that the guest then
reads say which directories, files and pages it looked at, in whatever way it did.
"""

import hashlib
import struct
from collections.abc import Hashable, Mapping
from contextlib import suppress
from dataclasses import replace

from testbed.check.check import Check, Checked
from testbed.check.runner import RecoveryRunner
from testbed.disk.crash_states import CrashState
from testbed.disk.ext4 import Ext4
from testbed.disk.overlay import ReadableDisk
from testbed.errors import Inconclusive
from testbed.syscalls.content import PAGE
from testbed.syscalls.patch import Step, patch
from testbed.syscalls.posix import PosixStates, Reads
from testbed.syscalls.posix_trace import PosixCrashModel
from testbed.syscalls.tree import Tree
from testbed.vm.agent.files import TreeDigest
from testbed.workload.remote import Scenario

_DEEPEST_TREE = 3


class _Watched:
    """A disk that notes which blocks are read."""

    def __init__(self, disk: ReadableDisk) -> None:
        self.size, self.sector, self.blocks = disk.size, disk.sector, set[int]()
        self._disk = disk

    def read(self, offset: int, length: int) -> bytes:
        self.blocks.update(range(offset // PAGE, -(-(offset + length) // PAGE)))
        return self._disk.read(offset, length)


class PosixChecks:
    """The checks of one trace. Several choices of versions may give one tree, on which recovery then runs once."""

    def __init__(self, model: PosixCrashModel) -> None:
        self._model = model
        self._known: dict[Hashable, tuple[Checked, Reads | None]] = {}

    def check(self, recovery: RecoveryRunner, state: CrashState, scenario: Scenario) -> Checked:
        model, tree = self._model, self._model.tree(state)
        steps, varying = patch(model.states.calls.base, tree), model.states.nodes
        paths = {node: path for node, path in tree.paths().items() if node in varying}
        digest = hashlib.blake2b(repr(steps).encode()).hexdigest()
        identity = digest, scenario.name, frozenset(paths.items())
        if known := self._known.get(identity):
            checked, reads = replace(known[0], cached=True), known[1]
        else:
            checked, reads = self._run(recovery, tree, steps, paths, scenario)
            checked = replace(checked, tree=TreeDigest(digest, digest))
            if not checked.is_erratic:
                self._known[identity] = checked, reads
        return replace(checked, reads=model.read_set(state, reads) if reads else model.contents(state))

    def _run(
        self,
        recovery: RecoveryRunner,
        tree: Tree,
        steps: list[Step],
        paths: Mapping[int, str],
        scenario: Scenario,
    ) -> tuple[Checked, Reads | None]:
        disk, inodes = recovery.build(self._model.files_disk, steps, list(paths.values()))
        watched = _Watched(disk)
        checked = recovery.check(Check(watched, scenario, reads_ahead=False))
        if checked.observation.failure == "unmountable" and not checked.is_erratic:
            failure = checked.observation.detail
            raise Inconclusive(f"the disk on which a tree of posix was built does not mount.\n{failure}")
        with suppress(ValueError, struct.error):
            located = dict(zip(paths, inodes, strict=True))
            return checked, _reads(self._model.states, tree, Ext4(disk), located, watched.blocks)
        return checked, None


def _reads(
    states: PosixStates, tree: Tree, layout: Ext4, inodes: Mapping[int, int], blocks: set[int]
) -> Reads:
    reads = Reads({node for node, inode in inodes.items() if layout.inode_offset(inode) // PAGE in blocks})
    unread = set()
    for node in (node for node in reads.nodes if tree.nodes[node].is_folder or tree.nodes[node].is_file):
        extents = [extent for extent in layout.extents(inodes[node], _DEEPEST_TREE) if extent.is_written]
        pages = {extent.start + n: extent.place + n for extent in extents for n in range(extent.blocks)}
        if tree.nodes[node].is_folder and not blocks.isdisjoint(pages.values()):
            reads.folders.add(node)
        unread |= {(node, page) for page, block in pages.items() if block not in blocks}
    # A hole has no block, so it may have been read. What lies past a file's end cannot have been.
    sectors = (part for part in states.parts if part.kind == "sector" and part.node in reads.nodes)
    within = (part for part in sectors if part.number * states.sector < tree.nodes[part.node].content.size)
    reads.pages = set(map(states.page_of, within)) - unread
    return reads
