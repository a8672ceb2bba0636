"""What the kernel has to do between a workload's calls, for a real filesystem to leave one tree of the model."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field

from testbed.base import spans
from testbed.base.spans import Span
from testbed.syscalls.content import PAGE
from testbed.syscalls.effects import Effect, Write
from testbed.syscalls.ordered import LAST_SYNC, OrderedCrash
from testbed.syscalls.parts import Part, Version, last_up_to
from testbed.syscalls.record import RecordedCall


@dataclass
class Directions:
    """Each step comes right after an effect; or, for a write that is split, after its first part."""

    cut: int  # the model's crash point
    last_sync: int = (
        -1
    )  # the tree has what the syncs up to this moment cover, even one that returns at that very point
    commit: Effect | None = None
    write_backs: dict[Effect, list[Span]] = field(default_factory=dict)  # pages of that effect's file
    splits: dict[Effect, int] = field(default_factory=dict)  # the offset at which the first part ends
    # For the explanation: the files that recovery reads, and of those the paths of the ones that lack data.
    read: Collection[int] = ()
    withheld: list[str] = field(default_factory=list)

    def has_returned(self, sync: RecordedCall) -> bool:
        return sync.had_returned(self.cut) or sync.ended <= self.last_sync

    def is_synced(self, effect: Effect) -> bool:
        """By the crash; or, if it comes before the commit, by then. A later sync would commit more to write it."""
        if self.commit and effect.number <= self.commit.number:
            return effect.covered_by(self.commit.call.call.cut) is not None
        return any(map(self.has_returned, effect.syncs.values()))


def towards(tree: OrderedCrash, cut: int, read: Collection[int], commits_late: bool = False) -> Directions:
    """`cut` is the model's crash point, and `read` are the nodes that recovery looks at.

    Data that fills a hole shows only after a commit, and the model does not know where the holes are. So with
    `commits_late`, the commit waits until just before the next change of metadata.
    """
    effects, directions = tree.states.calls.effects, Directions(cut, read=read)
    directions.last_sync = moment.effect if (moment := tree.chosen(LAST_SYNC)) else -1
    count = tree.states.calls.count(cut)
    last = min(tree.commit.effect, count - 1) if tree.commit else -1  # that of a store may name a later one
    in_order = tree.states.after(count)
    if commits_late:
        later = (number for number in range(last + 1, count) if tree.states.needs_a_commit(effects[number]))
        last = next(later, count) - 1
    if last >= 0 and (
        tree.commit != in_order.commit or not directions.is_synced(effects[last]) or commits_late
    ):
        directions.commit = effects[last]
    for node in tree.states.calls.by_node:
        pages: dict[Effect, list[Span]] = defaultdict(list)
        for effect, part in _write_backs(tree, node):
            if not directions.is_synced(effect):
                pages[effect].append(part)
        directions.write_backs |= {effect: spans.union(parts) for effect, parts in pages.items()}
        if written := tree.written(node):
            write = effects[written.effect]
            if isinstance(write, Write) and written.size < write.offset + write.length:
                directions.splits[write] = written.size
        if node in read and (lost := _lost_write(tree, in_order, node)):
            directions.withheld.append(lost.path)
    return directions


def _write_backs(tree: OrderedCrash, node: int) -> Iterator[tuple[Effect, Span]]:
    states, written = tree.states, tree.written(node)
    effects = states.calls.effects
    if states.orders.data != "in place":
        if written and states.orders.data == "copied":
            yield effects[written.effect], (0, spans.NEVER // PAGE - 1)
        return
    size, last_page = tree.size(node), (written.size - 1) // PAGE if written else None
    for part in states.sectors_of.get(node, ()):
        if part.number * PAGE >= size:
            continue
        version = _visible(tree, part, size)
        if written and version == last_up_to(states.history[part], written):
            if version:  # it is the same then, so one write-back does for all such pages
                yield effects[written.effect], (part.number, part.number)
            continue
        last_page = None if part.number == last_page else last_page
        if version and isinstance(effects[version.effect], Write):
            yield effects[version.effect], (part.number, part.number)
    if written and last_page is not None:  # it brings the size, even if it holds only zeroes
        yield effects[written.effect], (last_page, last_page)


def _visible(tree: OrderedCrash, part: Part, size: int) -> Version | None:
    """To write back an append that lies past the file's end would move that end."""
    version, written = tree.version(part), tree.written(part.node)
    while version and not (written and version.effect <= written.effect):
        effect = tree.states.calls.effects[version.effect]
        if not isinstance(effect, Write) or effect.offset < size:
            break
        version = last_up_to(tree.states.history[part], Version(version.effect - 1))
    return version


def _lost_write(tree: OrderedCrash, in_order: OrderedCrash, node: int) -> Effect | None:
    for part in (Part(node, "size"), *tree.states.sectors_of.get(node, ())):
        version = in_order.version(part)
        effect = tree.states.calls.effects[version.effect] if version else None
        if isinstance(effect, Write) and version != tree.version(part):
            return effect
    return None
