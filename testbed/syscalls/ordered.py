"""The model `posix`, narrowed to the orders that one real filesystem keeps.

A crash state chooses three things: up to which call the metadata was committed; how far each file had been written
back by then; and, where data is overwritten in place, a version of each sector. Each volume commits by itself.
"""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from testbed.base.spans import NEVER
from testbed.syscalls import flags
from testbed.syscalls.content import PAGE
from testbed.syscalls.crashed import Choice, Crashed
from testbed.syscalls.effects import Effect, Naming, Resize, Write, Zeroing
from testbed.syscalls.model import CallModel, Sync
from testbed.syscalls.orders import Orders
from testbed.syscalls.own_syncs import OwnSyncs
from testbed.syscalls.parts import Part, Version, last_up_to
from testbed.syscalls.posix import PosixStates, series_of_stores
from testbed.syscalls.record import RecordedCall


class Journal:
    """One volume's orders, and the parts that say how far it has committed."""

    def __init__(self, volume: int, orders: Orders, calls: CallModel) -> None:
        self.volume = volume
        self.orders = orders
        self.commit = Part(-1 - volume, "commit")
        # How far syncs have forced the commit, while later metadata is still pending.
        self.least_commit = Part(-1 - volume, "commit", 1)
        # Where a sync commits nothing: the moment at which the last one has returned.
        self.last_sync = Part(-1 - volume, "commit", 2)
        self.own_syncs = None if orders.syncs_commit else OwnSyncs(calls, orders.syncs_names)


class OrderedStates(PosixStates):
    """A file's part `size` says how far it was written back."""

    def __init__(self, calls: CallModel, orders: Sequence[Orders]) -> None:
        """`orders` has those of each volume."""
        super().__init__(calls, PAGE)
        self.journals = [Journal(volume, own, calls) for volume, own in enumerate(orders)]
        self.lower_bounds = {journal.commit: journal.least_commit for journal in self.journals}
        self.resizes: dict[int, list[Version]] = defaultdict(list)
        self.write_backs: dict[int, list[Version]] = defaultdict(list)
        self.replacings: dict[int, list[Version]] = defaultdict(list)
        # By sector: the versions that appends gave it, and of those the ones that began a new block.
        self.appends: dict[Part, list[Version]] = defaultdict(list)
        self.allocations: dict[Part, list[Version]] = defaultdict(list)
        self._commits: dict[int, list[Effect]] = defaultdict(list)
        self.own_changes = {
            node: [effect for effect in effects if not isinstance(effect, Naming)]
            for node, effects in calls.by_node.items()
        }
        self._out_of_order = set(_written_back_out_of_order(calls))
        # The file's `size` tells which of these stores it has. A commit for each would only square the states.
        self._commits_with = {
            store: stores[-1]
            for stores in series_of_stores(calls)
            for store in stores
            if self.orders_of(store.node).data == "copied"
        }
        for effect in calls.effects:
            self._index(effect)
        self.changes = {effect: list(self._narrowed(effect)) for effect in calls.effects}
        of_syncs = (part for journal in self.journals for part in (journal.least_commit, journal.last_sync))
        self.parts = sorted({*of_syncs, *(part for made in self.changes.values() for part, _ in made)})

    def journal_of(self, node: int) -> Journal:
        return self.journals[self.calls.base.nodes[node].volume % len(self.journals)]

    def orders_of(self, node: int) -> Orders:
        return self.journal_of(node).orders

    def crashed(self, chosen: Choice) -> "OrderedCrash":
        return OrderedCrash(self, chosen)

    def after(self, count: int) -> "OrderedCrash":
        """The files with all of so many effects."""
        effects = self.calls.effects[:count]
        return self.crashed({part: version for one in effects for part, version in self.changes[one]}.get)

    def needs_a_commit(self, effect: Effect) -> bool:
        return any(part.kind == "commit" for part, _ in self.changes[effect][:1])

    def made_durable(self, sync: Sync, covered: Mapping[Part, Version]) -> dict[Part, Version]:
        """To keep a size, or a file's own metadata, a journal commits all that came before."""
        for journal in self.journals if sync.node is None else [self.journal_of(sync.node)]:
            covered = self._committed(journal, sync, covered)
        return dict(covered)

    def _committed(
        self, journal: Journal, sync: Sync, covered: Mapping[Part, Version]
    ) -> Mapping[Part, Version]:
        if journal.own_syncs and sync.node is not None:
            promised = {part: version for part, version in covered.items() if part != journal.commit}
            return promised | {journal.last_sync: Version(sync.call.ended)}
        sizes = (one for one in covered.items() if one[0].kind == "size")
        effects = [version.effect for part, version in sizes if self.journal_of(part.node) is journal]
        if journal.orders.syncs_names and sync.node is not None:
            own = self._commits.get(sync.node, [])
            count = bisect_right(own, sync.call.began, key=lambda effect: effect.call.ended)
            if count and sync.call.call.name == "fsync":
                effects.append(own[count - 1].number)
            elif count and isinstance(own[0], Naming) and own[0].verb == "create":
                effects.append(own[0].number)
        commit = _later(covered.get(journal.commit), Version(max(effects), NEVER) if effects else None)
        return {**covered, journal.commit: commit} if commit else covered

    def _index(self, effect: Effect) -> None:
        node = effect.node
        if isinstance(effect, Resize):
            self.resizes[node].append(Version(effect.number, effect.size))
        if not isinstance(effect, Write):
            self._commits[node].append(effect)
            writes_back = self.orders_of(node).replacing_writes_back
            if isinstance(effect, Naming) and writes_back and self._replaces(effect):
                self.replacings[node].append(Version(effect.number))
            return
        self.write_backs[node] += self._write_backs(effect)
        if node in self._out_of_order or effect.offset + effect.length <= effect.old_size:
            return
        for part, version in self.changes[effect]:
            if part.kind == "sector" and (part.number + 1) * PAGE > effect.old_size:
                self.appends[part].append(version)
                if part.number * PAGE >= effect.old_size:
                    self.allocations[part].append(version)

    def _replaces(self, naming: Naming) -> bool:
        target = naming.call.call.files[-1]
        return naming.verb == "rename" and naming.entries[0].node is None and bool(target and target.mode)

    def _write_backs(self, write: Write) -> list[Version]:
        """A write that passes the page cache gets its size at once."""
        is_whole = isinstance(write, Zeroing) or (write.call.call.flags or 0) & flags.O_DIRECT
        orders = self.orders_of(write.node)
        if orders.data == "in place":
            sizes = [version for part, version in self.changes[write] if part.kind == "size"]
            return sizes[-1:] if is_whole else sizes
        unit, end = orders.write_bytes, write.offset + write.length
        cuts = () if is_whole else range(write.offset // PAGE * PAGE + unit, end, unit)
        return [Version(write.number, cut) for cut in (*cuts, end)]

    def _narrowed(self, effect: Effect) -> Iterator[tuple[Part, Version]]:
        journal = self.journal_of(effect.node)
        commit = journal.commit, Version(self._commits_with.get(effect, effect).number, NEVER)
        write_backs = self._write_backs(effect) if isinstance(effect, Write) else []
        if journal.orders.data == "journaled":
            yield from ((journal.commit, version) for version in write_backs[:-1])
            yield commit
            return
        if write_backs or not isinstance(effect, Write):
            yield commit
        if journal.orders.data == "in place":
            yield from (
                one for one in self.changes[effect] if one[0].kind == "sector" and self._is_free(one[0])
            )
        yield from ((Part(effect.node, "size"), version) for version in write_backs)

    def _is_free(self, part: Part) -> bool:
        """Otherwise it is in the file just if the append that wrote it is."""
        history, resizes = self.history[part], self.resizes.get(part.node)
        is_only_appended = len(history) == 1 and part in self.allocations
        return not is_only_appended or bool(resizes and resizes[-1].effect > history[0].effect)


class OrderedCrash(Crashed):
    states: OrderedStates

    def __init__(self, states: OrderedStates, chosen: Choice) -> None:
        super().__init__(states, chosen)
        self._written: dict[int, Version | None] = {}
        self._commits: dict[Journal, Version | None] = {}

    def commit(self, journal: Journal) -> Version | None:
        if journal not in self._commits:
            self._commits[journal] = _later(self.chosen(journal.commit), self.chosen(journal.least_commit))
        return self._commits[journal]

    def commit_of(self, node: int) -> Version | None:
        """How far a file's own metadata is committed."""
        return self._reach(node, self.states.own_changes.get(node, []))

    def _reach(self, node: int, effects: Sequence[Effect]) -> Version | None:
        """For the effects of one file, or of one entry of a directory."""
        journal = self.states.journal_of(node)
        own_syncs, commit = journal.own_syncs, self.commit(journal)
        if not own_syncs or not effects or (commit and commit.effect >= effects[-1].number):
            return commit
        moment = self.chosen(journal.last_sync) if own_syncs.is_ever_kept(effects[0]) else None
        last = own_syncs.last(effects, moment.effect) if moment else -1
        return _later(commit, Version(last, NEVER) if last >= 0 else None)

    def written(self, node: int) -> Version | None:
        """How far a file had been written back at the commit."""
        if node not in self._written:
            states = self.states
            versions = states.write_backs.get(node, ())
            most = last_up_to(versions, self.commit_of(node)) if versions else None
            journal, replacings = states.journal_of(node), states.replacings.get(node, ())
            least = most and last_up_to(versions, last_up_to(replacings, self.commit(journal)))
            if most and least != most and journal.orders.data != "journaled":
                chosen = self.chosen(Part(node, "size"))
                most = _later(least, chosen and min(chosen, most))
            self._written[node] = most
        return self._written[node]

    def last_naming(self, folder: int, name: str) -> Naming | None:
        namings = self.states.calls.by_entry.get((folder, name), [])
        reach = self._reach(folder, namings) if namings else None
        count = reach and bisect_right(namings, reach.effect, key=lambda one: one.number)
        return namings[count - 1] if count else None

    def version(self, part: Part) -> Version | None:
        if not (history := self.states.history.get(part)):
            return None
        if part.kind == "attribute":
            return last_up_to(history, self.commit_of(part.node))
        written = self.written(part.node)
        if part.kind == "size":
            resizes = self.states.resizes.get(part.node, ())
            return _later(last_up_to(history, written), last_up_to(resizes, self.commit_of(part.node)))
        if self.states.orders_of(part.node).data != "in place":
            return _reached(history, part, written)
        least, most = self._least(part, written), self._most(part, history)
        if not most or least == most:
            return most
        chosen = self.chosen(part)
        return _later(least, chosen and min(chosen, most))

    def _least(self, part: Part, written: Version | None) -> Version | None:
        """A size comes after the blocks that it covers. Within the last block, it may come before an append."""
        states = self.states
        is_last = written and part.number == (written.size - 1) // PAGE
        size_comes_first = is_last and not states.orders_of(part.node).size_follows_data
        by_part = states.allocations if size_comes_first else states.appends
        return _reached(by_part.get(part, []), part, written)

    def _most(self, part: Part, history: list[Version]) -> Version | None:
        """Until a truncation is committed, the file has its old blocks, and later data goes to others."""
        shrinks = self.states.shrinks.get(part.node, ())
        commit = self.commit_of(part.node) if shrinks else None
        for place in range(bisect_right(shrinks, commit) if commit else 0, len(shrinks)):
            if shrinks[place].size <= part.number * PAGE:
                return last_up_to(history, Version(shrinks[place].effect))
        return history[-1]


def _later(first: Version | None, second: Version | None) -> Version | None:
    return max(first, second) if first and second else first or second


def _reached(versions: list[Version], sector: Part, written: Version | None) -> Version | None:
    """The last of a sector's versions that a write-back has taken along."""
    return written and last_up_to(versions, Version(written.effect - (sector.number * PAGE >= written.size)))


def _written_back_out_of_order(calls: CallModel) -> Iterator[int]:
    """The files whose size the program itself can bring to the disk, ahead of data that it has appended."""
    syncs: dict[RecordedCall, list[Sync]] = defaultdict(list)
    for sync in calls.syncs:
        syncs[sync.call].append(sync)
    effects = {effect.call: effect for effect in calls.effects}
    dirty: dict[int, tuple[int, int]] = {}  # by node: what has been appended, and not written back

    def skips(node: int, first: int, last: int) -> bool:
        if node not in dirty or last < dirty[node][0]:
            return False
        start, end = dirty.pop(node)
        if (rest := (last // PAGE + 1) * PAGE) < end:
            dirty[node] = rest, end
        return start // PAGE < first // PAGE

    for one in calls.record.calls.values():
        call, effect = one.call, effects.get(one)
        if isinstance(effect, Write) and not isinstance(effect, Zeroing):
            end = effect.offset + effect.length
            if end > effect.old_size:
                dirty[effect.node] = dirty.get(effect.node, (effect.offset, 0))[0], end
            if (call.flags or 0) & flags.O_DIRECT and skips(effect.node, effect.offset, end - 1):
                yield effect.node
        elif call.name in ("truncate", "ftruncate", "fallocate") and not isinstance(effect, Resize):
            yield from dirty.keys() & calls.nodes_of.get(
                one, ()
            )  # ext4 then commits the size that it has in memory
        for sync in syncs.get(one, ()):
            if sync.node is None:
                for node in [node for node in dirty if sync.volume in (None, calls.base.nodes[node].volume)]:
                    del dirty[node]
            elif (part := _range_written_back(sync)) and skips(sync.node, *part):
                yield sync.node


def _range_written_back(sync: Sync) -> tuple[int, int] | None:
    call = sync.call.call
    if call.name == "sync_file_range":
        _, offset, length, how = call.arguments[:4]
        return (offset, offset + length - 1 if length else NEVER) if how & 2 else None
    return (sync.part or (0, NEVER)) if call.syncs else None
