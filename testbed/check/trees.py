"""Reading trees in a guest: the one on which a trace starts, and those that crashes leave."""

import posixpath
from collections.abc import Callable, Collection, Iterable
from contextlib import AbstractContextManager
from functools import cached_property

from testbed.base import limits
from testbed.disk.overlay import ReadableDisk
from testbed.syscalls.content import PAGE, pages_of
from testbed.syscalls.effects import Naming, Write
from testbed.syscalls.model import CallModel
from testbed.syscalls.record import Record
from testbed.syscalls.tree import Node, Tree
from testbed.vm.agent.files import Listing
from testbed.vm.guest import Guest

_SMALL_FILE_BYTES = 2 * limits.MiB  # of a larger file, only the pages that the calls touched are read
_MAX_PAGES = 128 * limits.MiB // PAGE  # of one tree


class TreeReader:
    """Reads only the files that the calls changed. With `only`, it reads only files of those names."""

    def __init__(
        self,
        mounted: Callable[[ReadableDisk], AbstractContextManager[Guest]],
        record: Record,
        base: ReadableDisk,
        only: Collection[str] = (),
    ):
        self._mounted, self._record, self._base, self._only = mounted, record, base, only

    @cached_property
    def start(self) -> Tree:
        """The calls say which of the base's files to read."""
        return self._read(self._base, lambda base: _Touched(CallModel(base.tree, self._record))).tree

    @cached_property
    def model(self) -> CallModel:
        return CallModel(self.start, self._record)

    def crashed(self, disk: ReadableDisk) -> Listing:
        touched = self._touched
        return self._read(disk, lambda _: touched, self._only)

    @cached_property
    def _touched(self) -> "_Touched":
        return _Touched(self.model)

    def _read(
        self, disk: ReadableDisk, touched_in: Callable[[Listing], "_Touched"], only: Collection[str] = ()
    ) -> Listing:
        with self._mounted(disk) as guest:
            listing = guest.files.listing()
            touched, wanted, left = touched_in(listing), dict[int, Iterable[int]](), _MAX_PAGES
            for path, _, number in listing.tree.walk():
                name, node = posixpath.basename(path), listing.tree.nodes[number]
                is_wanted = node.is_file and number not in wanted and (not only or name in only)
                if is_wanted and (pages := touched.pages(name, node)) and len(pages) <= left:
                    wanted[number], left = pages, left - len(pages)
            guest.files.read(listing, wanted)
        return listing


class _Touched:
    """The files that calls changed, by every name that they have had."""

    def __init__(self, model: CallModel) -> None:
        self._model, self._nodes = model, dict[str, set[int]]()
        self._whole = model.copied_from | {mapping.node for mapping in model.mappings}
        names = [(posixpath.basename(path), number) for path, _, number in model.base.walk()]
        names += (
            (e.name, e.node)
            for one in model.effects
            if isinstance(one, Naming)
            for e in one.entries
            if e.node
        )
        for name, number in names:
            if number in model.by_node or number in self._whole:
                self._nodes.setdefault(name, set()).add(number)

    def pages(self, name: str, seen: Node) -> Collection[int]:
        nodes, every_page = self._nodes.get(name, set()), pages_of(0, seen.content.size)
        if not nodes:
            return ()
        if seen.content.size <= _SMALL_FILE_BYTES or (nodes & self._whole and len(every_page) <= _MAX_PAGES):
            return every_page
        effects = (effect for node in nodes for effect in self._model.by_node.get(node, []))
        written = (pages_of(e.offset, e.length)[:_MAX_PAGES] for e in effects if isinstance(e, Write))
        return {every_page[-1], *(page for pages in written for page in pages if page in every_page)}
