"""The steps by which a guest makes a workload's recorded calls again. images/agent/replay.py takes them.

A second run of the program itself might make other calls, or make them in another order.
"""

import stat
import struct
from collections import defaultdict
from collections.abc import Container, Iterator

from testbed.base.limits import MiB
from testbed.syscalls import flags
from testbed.syscalls.content import PAGE
from testbed.syscalls.effects import Attributes, Effect, Naming, Write
from testbed.syscalls.model import CallModel, Sync
from testbed.syscalls.parts import times_set_by
from testbed.syscalls.patch import Step
from testbed.syscalls.record import RecordedCall, volume_of
from testbed.syscalls.tree import ROOT

_WRITE_BYTES = 32 * MiB  # in one step
_WAIT_WRITE_WAIT = 7


def may_share_blocks(effect: Effect) -> bool:
    """It is a copy from one file to another on the same volume."""
    call = effect.call.call
    is_a_copy = isinstance(effect, Write) and call.name in ("ioctl", "copy_file_range")
    return is_a_copy and all(file and volume_of(file.inode) == effect.volume for file in call.files)


def write_back(node: int, first_page: int = 0, pages: int = 0) -> Step:
    """With no `pages`, up to the file's end."""
    return Step(("sync_file_range", node, first_page * PAGE, pages * PAGE, _WAIT_WRITE_WAIT))


class Steps:
    """Those of one record. Ask for each call's in the order in which they began."""

    def __init__(self, calls: CallModel, sharing: Container[int]) -> None:
        """`sharing` has the volumes that can copy a file by giving it the blocks of another."""
        self._calls = calls
        self._sharing = sharing
        self.effects: dict[RecordedCall, list[Effect]] = defaultdict(list)
        self._syncs: dict[RecordedCall, list[Sync]] = defaultdict(list)
        for effect in calls.effects:
            self.effects[effect.call].append(effect)
        for sync in calls.syncs:
            self._syncs[sync.call].append(sync)
        self._last_use = {node: one for one in calls.record.calls.values() for node in self._nodes(one)}
        self._known = {ROOT: ""} | {n: path for n, path in calls.base.paths().items() if n in self._last_use}
        self._truncated: set[int] = set()  # and not closed since
        self.created: list[int] = []  # the nodes, in the order of their steps

    def first(self) -> Iterator[Step]:
        return (Step(("find", node, path)) for node, path in self._known.items())

    def change(self, one: RecordedCall, split: int | None = None) -> tuple[list[Step], list[Step]]:
        """All of a call but its sync. A write has a second part if it is `split` at an offset."""
        effects = self.effects.get(one, [])
        steps = list(self._unnamed_files(one))
        if effects and isinstance(write := effects[0], Write) and one.call.name != "fallocate":
            if write.volume in self._sharing and may_share_blocks(write):
                return [*steps, self._share(write)], []
            end = write.offset + write.length
            steps += self._write(write, write.offset, split or end)
            return steps, list(self._write(write, split or end, end))
        if not one.has_failed:
            steps += self._other_change(one, effects)
        return steps, []

    def sync(self, one: RecordedCall) -> Iterator[Step]:
        call = one.call
        for sync in self._syncs.get(one, ()):
            if sync.node is None:
                yield Step(("sync", -1 if sync.volume is None else sync.volume))
            elif call.name == "sync_file_range":
                yield Step((call.name, sync.node, *call.arguments[1:4]))
            elif not call.syncs:
                continue
            elif sync.part and not sync.covers_attributes:
                yield Step(("msync", sync.node, sync.part[0], sync.part[1] + 1 - sync.part[0]))
            else:
                yield Step(("fdatasync" if call.name == "fdatasync" else "fsync", sync.node))

    def after(self, one: RecordedCall) -> Iterator[Step]:
        """A file that is still open takes room, even with no name. But to close a truncated one writes it back."""
        for node in self._nodes(one):
            if self._last_use[node] is one and node != ROOT and node not in self._truncated:
                yield Step(("forget", node))

    def made_by(self, one: RecordedCall) -> list[int]:
        """The nodes that a call has created."""
        return [e.node for e in self.effects.get(one, ()) if isinstance(e, Naming) and e.verb == "create"]

    def _nodes(self, one: RecordedCall) -> list[int]:
        effects = self.effects.get(one, ())
        named = [*self._calls.nodes_of.get(one, ()), *(effect.node for effect in effects)]
        named += (folder for effect in effects if isinstance(effect, Naming) for folder in effect.owners)
        named += (sync.node for sync in self._syncs.get(one, ()) if sync.node is not None)
        return list(dict.fromkeys(named))

    def _unnamed_files(self, one: RecordedCall) -> Iterator[Step]:
        for node in self._nodes(one):
            if node not in self._known and node not in self.made_by(one):
                made = self._calls.base.nodes[node]
                yield from self._create(node, Step(("create_unnamed", node, made.mode, made.volume)))

    def _create(self, node: int, step: Step) -> Iterator[Step]:
        self._known[node] = ""
        self.created.append(node)
        yield step
        if (owner := self._calls.base.nodes[node].owner) != (0, 0):
            yield Step(("chown", node, *owner))

    def _write(self, write: Write, start: int, end: int) -> Iterator[Step]:
        call, data = write.call.call, write.data or b""
        is_direct = bool((call.flags or 0) & flags.O_DIRECT)
        for at in range(start, end, _WRITE_BYTES):
            piece = data[at - write.offset : min(end, at + _WRITE_BYTES) - write.offset]
            place = write.node, at, len(piece)
            yield Step(("store", *place) if call.is_store else ("write", *place, is_direct), piece)

    def _share(self, write: Write) -> Step:
        one, call = write.call, write.call.call
        source = next((node for node in self._calls.nodes_of[one] if node != write.node), write.node)
        if call.name == "copy_file_range":
            return Step(("copy", write.node, source, call.source_offset, write.length, write.offset))
        return Step(("clone", write.node, source, *struct.unpack("<8x3Q", one.data or bytes(32))))

    def _other_change(self, one: RecordedCall, effects: list[Effect]) -> Iterator[Step]:
        call, nodes = one.call, self._nodes(one)
        effect = effects[0] if effects else None
        if isinstance(effect, Naming):
            yield from self._name(effect)
        elif isinstance(effect, Attributes):
            yield from self._set_attributes(effect)
        elif not nodes:
            return
        elif call.name == "close":
            self._truncated.discard(nodes[0])
            yield Step(("close", nodes[0]))
        elif call.name == "fallocate":
            yield Step(("fallocate", nodes[0], *call.arguments[1:4]))
        elif call.name in ("truncate", "ftruncate", *flags.OPENS) and call.effect == "contents":
            self._truncated.add(nodes[0])
            yield Step(("truncate", nodes[0], 0 if call.name in flags.OPENS else call.arguments[1]))

    def _name(self, naming: Naming) -> Iterator[Step]:
        node, first, last = self._calls.base.nodes[naming.node], naming.entries[0], naming.entries[-1]
        if naming.verb == "create":
            words = "create", naming.node, last.folder, last.name, node.mode, node.device, node.target
            yield from self._create(naming.node, Step(words))
        elif naming.verb == "link":
            yield Step(("link", naming.node, last.folder, last.name))
        elif naming.verb == "rename":
            yield Step(("rename", first.folder, first.name, last.folder, last.name, first.node is not None))
        else:
            yield Step(("unlink", last.folder, last.name, node.is_folder))

    def _set_attributes(self, effect: Attributes) -> Iterator[Step]:
        call, node, data = effect.call.call, effect.node, effect.call.data
        if call.name == "ioctl":
            yield Step(("ioctl", node, call.arguments[1] & 0xFFFFFFFF, len(data)), data)
        elif times := times_set_by(effect):
            yield Step(("utime", node, *times))
        elif effect.xattr and "remove" in call.name:
            yield Step(("removexattr", node, call.text))
        elif effect.xattr:
            yield Step(("setxattr", node, call.text, len(data)), data)
        elif effect.call.returned and (after := effect.call.returned.file):
            if "chmod" not in call.name:
                yield Step(("chown", node, *after.owner))
            if not stat.S_ISLNK(after.mode):
                yield Step(("chmod", node, after.mode))
