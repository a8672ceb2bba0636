"""How much of a later life is explored. A server's lives are long, and differ in few of their calls."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, replace

from testbed.capture.later_lives import GoingOn, Recovering
from testbed.check.trees import TreeReader
from testbed.crash.crash_points import scope
from testbed.crash.session import CellSession
from testbed.store.cell_folder import BASELINE_TRACE
from testbed.syscalls.effects import Write
from testbed.syscalls.model import CallModel
from testbed.syscalls.tree import Tree

SLOW_WAS_LEFT_OUT = (
    "Recovery is long, so it was not cut under the schedule slow. To cover races between its threads, name all "
    "the [crash] schedules."
)

_MOST_SITES_OF_A_SHORT_LIFE = 32


@dataclass(frozen=True)
class _Change:
    """The call site of a change, and those of the syncs that cover it."""

    site: Hashable
    syncs: frozenset[int]


class Extents:
    """For the lives of one continuation. `has_a_model` says whether the first life had one."""

    def __init__(self, has_a_model: bool) -> None:
        self.has_left_out_slow = False
        self._has_a_model = has_a_model
        self._harmless: set[_Change] = set()  # in some life that was explored in every order
        self._latest: set[_Change] = set()

    def narrowed(self, own: CellSession) -> CellSession:
        """The life's session, with only the schedules and the call sites that it needs."""
        restart, self._latest = own.oracle.histories[BASELINE_TRACE].restart, set()
        assert restart
        if restart.is_cut_anywhere:
            return self._of_a_recovery(own) if self._has_a_model else own
        if self._has_a_model and own.cell.has_disk:
            return self._of_a_second_run(own)
        return replace(own, only_schedules=("quiet",))

    def note_no_harm(self) -> None:
        """In the life that was last narrowed."""
        self._harmless |= self._latest

    def _of_a_recovery(self, own: CellSession) -> CellSession:
        if not isinstance(own.life, Recovering) or not _is_long(own):
            return own
        if (sites := self._new_sites(calls_of(own))) is None:
            return self._without_slow(own)
        return replace(own, only_schedules=("any-order" if own.cell.has_disk else "quiet",), only_sites=sites)

    def _without_slow(self, own: CellSession) -> CellSession:
        """Each of its executions would cost as much as all the other schedules."""
        assert own.prepared.supervised
        if own.cell.crash.schedules or not own.prepared.supervised.activity.has_threads_side_by_side:
            return own
        self.has_left_out_slow = True
        return replace(own, only_schedules=tuple(name for name in own.schedules if name != "slow"))

    def _of_a_second_run(self, own: CellSession) -> CellSession:
        """It is cut at only a few points. There the kernel has a choice only about what is unsynced."""
        calls, cuts = calls_of(own), [first for first, _ in scope(None, own.folder.trace(BASELINE_TRACE))]
        is_pending = any(not one.covered_by(cut) for cut in cuts for one in calls.effects[: calls.count(cut)])
        if not is_pending and not calls.unfollowed_call:
            return replace(own, only_schedules=("quiet",))
        sites = self._new_sites(calls) if isinstance(own.life, GoingOn) else None
        if sites is not None and not sites:
            return replace(own, only_schedules=("quiet",))
        return replace(
            own, only_schedules=("quiet", "any-order"), only_sites=sites if _is_long(own) else None
        )

    def _new_sites(self, calls: CallModel) -> frozenset[Hashable] | None:
        """None if no earlier life can stand for any part of this one."""
        if calls.unfollowed_call:
            return None
        self._latest = set(_changes(calls))
        return frozenset(one.site for one in self._latest - self._harmless) if self._harmless else None


def _changes(calls: CallModel) -> Iterator[_Change]:
    """A write of what is there already can do no harm, so it stands for no other."""
    tree = calls.base.copy()
    for one in calls.effects:
        if not (isinstance(one, Write) and _is_there_already(one, tree)):
            yield _Change(one.call.call.place, frozenset(sync.call.site for sync in one.syncs.values()))
        one.apply(tree)


def _is_there_already(write: Write, tree: Tree) -> bool:
    content = tree.nodes[write.node].content
    is_within = write.offset + write.length <= content.size
    return is_within and write.data is not None and content.read(write.offset, write.length) == write.data


def _is_long(own: CellSession) -> bool:
    if not (supervised := own.prepared.supervised) or own.cell.coverage == "exhaustive":
        return False
    return len(supervised.activity.sites) > _MOST_SITES_OF_A_SHORT_LIFE


def calls_of(own: CellSession) -> CallModel:
    """For the session of a supervised life."""
    space = own.space(BASELINE_TRACE)
    record = space.record()
    assert record
    reader = TreeReader(own.recovery.mounted, record, space.model.files_disk)
    return own.guest.retrying(lambda: space.calls(reader))
