"""What the kernel has to do between a workload's calls, for a real filesystem to leave one tree of the model."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field

from testbed.base import spans
from testbed.base.spans import Span
from testbed.syscalls.content import PAGE
from testbed.syscalls.effects import Effect, Write
from testbed.syscalls.ordered import Journal, OrderedCrash
from testbed.syscalls.parts import Part, Version, last_up_to
from testbed.syscalls.record import RecordedCall


@dataclass
class Directions:
    """Each step comes right after an effect; or, for a write that is split, after its first part."""

    cut: int  # the model's crash point
    last_sync: int = (
        -1
    )  # the tree has what the syncs up to this moment cover, even one that returns at that very point
    commits: dict[int, Effect] = field(default_factory=dict)  # by volume
    write_backs: dict[Effect, list[Span]] = field(default_factory=dict)  # pages of that effect's file
    splits: dict[Effect, int] = field(default_factory=dict)  # the offset at which the first part ends
    # For the explanation: the files that recovery reads, and of those the paths of the ones that lack data.
    read: Collection[int] = ()
    withheld: list[str] = field(default_factory=list)

    def has_returned(self, sync: RecordedCall) -> bool:
        return sync.had_returned(self.cut) or sync.ended <= self.last_sync

    def is_synced(self, effect: Effect) -> bool:
        """By the crash; or, if it comes before the commit, by then. A later sync would commit more to write it."""
        if (commit := self.commits.get(effect.volume)) and effect.number <= commit.number:
            return effect.covered_by(commit.call.call.cut) is not None
        return any(map(self.has_returned, effect.syncs.values()))


def towards(tree: OrderedCrash, cut: int, read: Collection[int], commits_late: bool = False) -> Directions:
    """`cut` is the model's crash point, and `read` are the nodes that recovery looks at.

    Data that fills a hole shows only after a commit, and the model does not know where the holes are. So with
    `commits_late`, the commit waits until just before the next change of metadata.
    """
    effects, directions = tree.states.calls.effects, Directions(cut, read=read)
    count, states = tree.states.calls.count(cut), tree.states
    cut_off = {effect.volume for effect in effects[:count]} - set(states.outage.powered)
    journals = [journal for journal in states.journals if journal.volume in cut_off]
    moments = filter(None, (tree.chosen(journal.last_sync) for journal in journals))
    directions.last_sync = max((moment.effect for moment in moments), default=-1)
    in_order = states.after(count)
    for journal in journals:
        last = _last_committed(tree, journal, count, commits_late)
        is_usual = tree.commit(journal) == in_order.commit(journal) and not commits_late
        if last and not (is_usual and directions.is_synced(last)):
            directions.commits[journal.volume] = last
    for node in (node for node in states.calls.by_node if states.journal_of(node).volume in cut_off):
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


def _last_committed(tree: OrderedCrash, journal: Journal, count: int, commits_late: bool) -> Effect | None:
    """The effect after which the volume commits. With `commits_late`, that may be one on another volume."""
    states, commit = tree.states, tree.commit(journal)
    last = min(commit.effect, count - 1) if commit else -1  # that of a store may name a later one
    if commits_late:
        later = (one for one in states.calls.effects[last + 1 : count] if one.volume == journal.volume)
        last = next((one.number for one in later if states.needs_a_commit(one)), count) - 1
    return states.calls.effects[last] if last >= 0 else None


def _write_backs(tree: OrderedCrash, node: int) -> Iterator[tuple[Effect, Span]]:
    states, written = tree.states, tree.written(node)
    effects = states.calls.effects
    if (data := states.orders_of(node).data) != "in place":
        if written and data == "copied":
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
