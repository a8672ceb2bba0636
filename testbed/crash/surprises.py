"""Why a state has given something else than was inferred: a shortcut that does not suit this program, or chance."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import Enum, auto

from testbed.check import tree_cache
from testbed.check.check import Check, Checked, Mounted
from testbed.crash.session import CellSession
from testbed.judge.evidence import Observation

TIMES_NOTE = (
    "Recovery depends on the files' times or inode numbers. So the cell was explored again, and trees that differ only "
    "in those were told apart."
)

_REPEATS = 6


class Shortcut(Enum):
    IGNORING_TIMES = auto()
    THE_HOST = auto()


class StartOver(Exception):
    """All that was inferred is void, and the cell is to be explored again without this shortcut."""

    def __init__(self, shortcut: Shortcut) -> None:
        self.shortcut = shortcut


@dataclass(frozen=True)
class Surprise:
    """A state that gave `seen`, where `inferred` was due. `plainly` makes a check of it with no inference."""

    plainly: Callable[[], Check]
    seen: Observation
    inferred: Observation | None
    had_times_reversed: bool = False


@dataclass
class WithTimesReversed(Check):
    def look(self, mounted: Mounted) -> Checked:
        mounted.guest.files.reverse_times(mounted.seconds)
        return mounted.recover()


@dataclass
class _WithDigest(Check):
    def look(self, mounted: Mounted) -> Checked:
        digest = tree_cache.small_digest(mounted)
        return replace(mounted.recover(), tree=digest)


def look_into(session: CellSession, surprise: Surprise) -> None:
    """Raises `StartOver` if a shortcut is at fault. Otherwise recovery is not deterministic."""
    if session.guest.native.recoveries:
        raise StartOver(Shortcut.THE_HOST)
    if not session.trees.minds_times and _is_of_the_times(session, surprise):
        raise StartOver(Shortcut.IGNORING_TIMES)


def _is_of_the_times(session: CellSession, surprise: Surprise) -> bool:
    session.working("looking into two checks that disagree")
    plain = surprise.plainly()
    if not (steady := _steady(session, _WithDigest(plain.disk, plain.scenario))):
        return False
    if surprise.had_times_reversed and steady.observation == surprise.inferred:
        again = _steady(session, WithTimesReversed(plain.disk, plain.scenario))
        return again is not None and again.observation == surprise.seen
    if not steady.tree:  # a large one has another kind of digest
        return session.trees.are_large and session.trees.digests_large_trees
    return session.trees.differs_by_times(
        plain.scenario.name, steady.tree, replace(steady.observation, unclean=False)
    )


def _steady(session: CellSession, check: Check) -> Checked | None:
    """Its result, if that is the same each time."""
    first = session.recovery.check(check)
    others = (session.recovery.check(check) for _ in range(_REPEATS))
    return first if all(one.observation == first.observation for one in others) else None
