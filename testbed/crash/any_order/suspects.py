"""The trees of a model on which recovery goes wrong. None counts until a real filesystem has left it."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from testbed.base import spans
from testbed.base.spans import Span
from testbed.disk.crash_states import CrashState
from testbed.judge.anomaly import Anomaly
from testbed.judge.durability import Damage
from testbed.judge.history import History
from testbed.spaces.tree_checks import View
from testbed.syscalls import directions
from testbed.syscalls.directions import Directions
from testbed.syscalls.ordered import OrderedCrash, OrderedStates
from testbed.syscalls.posix_trace import PosixCrashModel


class Harm(NamedTuple):
    """One thing that can go wrong: an anomaly of some kind; or, with no kind, any damage to one record."""

    kind: str | None
    key: str | None
    value: str | None = None


def harms(history: History, anomalies: Sequence[Anomaly]) -> Iterator[tuple[Harm, list[Span]]]:
    """Each with the crash points at which it is done."""
    yield from ((Harm(one.kind, one.key), list(one.cuts)) for one in anomalies)
    damage, keys = Damage(anomalies), {one.key for one in anomalies}
    for record in (
        history.records if None in keys else (r for key in keys for r in history.by_key.get(key or "", ()))
    ):
        if cuts := damage.to(record, history.last_cut):
            yield Harm(None, record.key, record.value), cuts


@dataclass(frozen=True)
class Suspect:
    """One view of the files, at the first crash point at which it does some harm."""

    view: View
    cut: int
    reads: dict[int, int]  # the read set of a state that gives it

    def state(self, model: PosixCrashModel) -> CrashState:
        return model.state(self.cut, self._contents(model))

    def _contents(self, model: PosixCrashModel) -> dict[int, int]:
        choices = model.epoch_at(self.cut).choices
        return {sector: next(iter(options)) for sector, options in choices.items()} | self.reads

    def ways(self, model: PosixCrashModel) -> Iterator[Directions]:
        """With as early a commit as gives this view, and then with as late a one. Nothing else is written back."""
        nodes = self.view.nodes
        yield (early := directions.towards(self._tree(model, commits_late=False), self.cut, nodes))
        late = directions.towards(self._tree(model, commits_late=True), self.cut, nodes, commits_late=True)
        if late != early:
            yield late

    def _tree(self, model: PosixCrashModel, commits_late: bool) -> OrderedCrash:
        choices, contents = model.epoch_at(self.cut).choices, self._contents(model)
        assert isinstance(model.states, OrderedStates)
        for sector in (model.sector_of(journal.commit) for journal in model.states.journals):
            if sector is not None and sector in choices:
                commits = [content for content, since in choices[sector].items() if since <= self.cut]
                variants = (contents | {sector: one} for one in (commits[::-1] if commits_late else commits))
                contents = next(one for one in variants if self.view.fits(self._with(model, one)))
        return self._with(model, contents)

    def _with(self, model: PosixCrashModel, contents: dict[int, int]) -> OrderedCrash:
        tree = model.crashed(model.state(self.cut, contents))
        assert isinstance(tree, OrderedCrash)
        return tree

    def order(self, model: PosixCrashModel) -> Hashable:
        """What it asks of the filesystem: to lose changes from these call sites, just after a call from that one."""
        states = model.states
        assert isinstance(states, OrderedStates)
        whole = states.after(states.calls.count(self.cut))
        lost = (
            whole.last_effect(asked)
            for asked, seen in self.view.answers.items()
            if whole.answer(asked) != seen
        )
        begun = (one for one in reversed(states.calls.record.calls.values()) if one.had_begun(self.cut))
        return frozenset(one.call.call.site for one in lost if one), next(
            (one.call.site for one in begun), None
        )


class Suspects:
    """Those that have not been tried yet."""

    def __init__(self) -> None:
        self._waiting: dict[tuple[Harm, View], Suspect] = {}
        self._tried: dict[tuple[Harm, View], int] = {}  # at which crash point

    def add(self, harm: Harm, suspect: Suspect) -> None:
        """An earlier crash point comes after fewer syncs, so the filesystem has fewer reasons to refuse."""
        name = harm, suspect.view
        known = self._waiting[name].cut if name in self._waiting else self._tried.get(name, spans.NEVER)
        if suspect.cut < known:
            self._waiting[name] = suspect

    def take(self) -> Iterator[tuple[Suspect, list[Harm]]]:
        """The earliest first, each with the harms that it may do."""
        groups: dict[tuple[View, int], tuple[Suspect, list[Harm]]] = {}
        for (harm, view), suspect in sorted(self._waiting.items(), key=lambda item: item[1].cut):
            groups.setdefault((view, suspect.cut), (suspect, []))[1].append(harm)
            self._tried[harm, view] = suspect.cut
        self._waiting = {}
        return iter(groups.values())
