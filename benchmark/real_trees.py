"""The model of `any-order` against real filesystems, after random calls.

`compare` asks whether each tree that a filesystem leaves is in the model. `direct` asks the opposite: whether the
filesystem can be made to leave a tree of the model.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from random import Random

from benchmark.rig import prepared
from testbed.capture import directed, execution
from testbed.capture.schedules import Provocation, Schedule
from testbed.check.mount import mount_crash_state
from testbed.crash.session import CellSession
from testbed.disk.crash_state_disk import CrashStateDisk
from testbed.disk.crash_states import BlockCrashModel, CrashState
from testbed.disk.overlay import Overlay
from testbed.spaces.followed import Followed
from testbed.store.cell_folder import BASELINE_TRACE
from testbed.syscalls import directions
from testbed.syscalls.content import PAGE, pages_of
from testbed.syscalls.crashed import Crashed
from testbed.syscalls.ordered import OrderedCrash
from testbed.syscalls.orders import Orders
from testbed.syscalls.parts import Part
from testbed.syscalls.posix_trace import PosixCrashModel
from testbed.syscalls.tree import Node, Tree
from testbed.syscalls.wording import describe
from testbed.vm.agent.files import Files
from testbed.vm.guest import STEP_SECONDS

_PROGRAM = Path(__file__).parents[1] / "tests/support/workloads/random_calls.py"
_CALLS = 40  # in each sequence; about half of them fail or change nothing
_MIXTURE: Sequence[tuple[Provocation, ...]] = (
    (),
    (),
    (),
    ("commit",),
    ("writeback",),
    ("commit", "writeback"),
    ("writeback", "commit"),
    ("piecewise",),
)


@dataclass
class Compared:
    trees: int = 0
    incomplete: int = 0  # of those: the ones that lack some call's effect
    exceptions: list[str] = field(default_factory=list)


def random_plan(filesystem: str, seeds: Sequence[int], calls: int, shifts: bool) -> str:
    """A plan's text. Seeds from 100 on give mostly appends.

    With `shifts`, its calls may collapse or insert a range, for which the model has no rule.
    """
    words, variables = " ".join(map(str, seeds)), "" if shifts else "NO_SHIFTS=1 "
    return f"""
        guest.files = ["{_PROGRAM}"]
        matrix.filesystem = "{filesystem}"
        [workload]
        setup = "for n in {words}; do mkdir -p $n/d; seq 3000 > $n/a; ln $n/a $n/d/b; done; echo > mapped"
        run = "{variables}python3 -S /files/random_calls.py {calls} {words}"
        check = "true"
        """


def read_tree(files: Files) -> Tree:
    """With every byte of every file."""
    listing = files.listing()
    files.read(listing, {n: pages_of(0, node.content.size) for n, node in listing.tree.nodes.items()})
    return listing.tree


class _RandomSteps(tuple[Provocation, ...]):
    """The steps of a schedule that are others after each call."""

    random: Random

    def __iter__(self) -> Iterator[Provocation]:
        return iter(self.random.choice(_MIXTURE))


def compare(filesystem: str, seeds: Sequence[int], states: int, orders: Orders | None = None) -> Compared:
    """Each seed is a sequence, in a directory of its own. `orders` are the filesystem's own, unless given."""
    compared, steps = Compared(), _RandomSteps(["commit"])
    random = steps.random = Random(f"{seeds}")
    with prepared(random_plan(filesystem, seeds, _CALLS, shifts=False)) as session:
        assert session.prepared.supervised
        folder, name = session.folder, "mixed"
        setting = replace(session.prepared.supervised.setting, schedule=Schedule("both", steps))
        execution.run_to_the_end(session.guest, session.prepared.base, folder, name, setting)
        real, followed = folder.crash_model(name), Followed(session.recovery, folder, name, folder.base(name))
        model = followed.model([orders or session.cell.filesystem.orders], folder, "model")
        for _ in range(states):
            cut = random.randint(1, real.last_cut)
            compared.trees += 1
            if not (seen := _tree_of(session, real, _any_state(real, cut, random))):
                compared.exceptions.append(f"at crash point {cut}: it does not mount")
                continue
            search = _Search(model, _same_moment(followed, model, cut), seen)
            compared.incomplete += search.is_incomplete
            compared.exceptions += [f"at crash point {cut}: {misfit}" for misfit in search.misfits()[:1]]
    return compared


def direct(filesystem: str, seeds: Sequence[int], states: int) -> Compared:
    """The exceptions are the trees that the filesystem has refused."""
    compared, random = Compared(), Random(f"{seeds}")
    with prepared(random_plan(filesystem, seeds, _CALLS, shifts=False)) as session:
        folder, start = session.folder, session.folder.base(BASELINE_TRACE)
        followed = Followed(session.recovery, folder, BASELINE_TRACE, start)
        model = followed.model([session.cell.filesystem.orders], folder, "model")
        for _ in range(states):
            cut = random.randint(1, model.last_cut)
            wanted = model.crashed(_any_state(model, cut, random))
            assert isinstance(wanted, OrderedCrash)
            way, source = directions.towards(wanted, cut, ()), (model.states.calls, model.trace)
            folder.drop_trace("directed")
            at = directed.capture(session.guest, start, source, way, folder, "directed")
            seen = _tree_of(session, folder.crash_model("directed"), CrashState(at))
            assert seen
            search = _Search(model, cut, seen)
            compared.trees += 1
            compared.incomplete += search.is_incomplete
            compared.exceptions += search.differences(wanted)[:1]
    return compared


def _any_state(model: BlockCrashModel, cut: int, random: Random) -> CrashState:
    choices = model.epoch_at(cut).within(cut, cut).choices
    return model.state(cut, {sector: random.choice(list(options)) for sector, options in choices.items()})


def _tree_of(session: CellSession, real: BlockCrashModel, state: CrashState) -> Tree | None:
    guest, disk = session.guest.current, Overlay.over(CrashStateDisk(real, state))
    if mount_crash_state(guest, disk, STEP_SECONDS):
        return None
    seen = read_tree(guest.files)
    guest.stack.release()
    return seen


def _same_moment(followed: Followed, model: PosixCrashModel, cut: int) -> int:
    """In the model's trace. Only one call runs at a time."""
    last = next((one for one in reversed(followed.calls.record.calls.values()) if one.had_begun(cut)), None)
    if not last or not (same := model.states.calls.record.calls[last.call.id]).returned:
        return 0
    changes = sum(len(made) for effect, made in model.states.changes.items() if effect.call is same)
    return same.returned.cut if last.had_returned(cut) else same.call.cut + changes


class _Search:
    """Looks for a crash state of the model, at one crash point, that gives a tree."""

    def __init__(self, model: PosixCrashModel, cut: int, seen: Tree) -> None:
        self._model = model
        self._cut = cut
        self._seen = seen
        self._choices = model.epoch_at(cut).within(cut, cut).choices

    @property
    def is_incomplete(self) -> bool:
        return bool(self.differences(self._crashed({})))

    def misfits(self) -> list[str]:
        """What the nearest state gets wrong. For one commit, each file can be fitted by itself."""
        nearest = ["the names"] * len(self._seen.nodes)
        for given in self._variants(Part(-1, "commit"), {}):
            if (pairs := self._pairs(self._crashed(given))) is None:
                continue
            wrong = (self._named(node, seen) for node, seen in pairs if not self._fits(node, seen, given))
            nearest = min(nearest, list(islice(wrong, len(nearest))), key=len)
        return nearest

    def differences(self, crashed: Crashed) -> list[str]:
        tree = crashed.tree()
        if (pairs := self._pairs(crashed)) is None:
            return ["the names"]
        return [
            self._named(*pair)
            for pair in pairs
            if not _is_same(tree.nodes[pair[0]], self._seen.nodes[pair[1]])
        ]

    def _pairs(self, crashed: Crashed) -> set[tuple[int, int]] | None:
        ours, seen = ({path: node for path, _, node in one.walk()} for one in (crashed.tree(()), self._seen))
        return {(ours[path], seen[path]) for path in ours} if ours.keys() == seen.keys() else None

    def _fits(self, node: int, seen_node: int, given: Mapping[int, int]) -> bool:
        seen = self._seen.nodes[seen_node]
        for sized in self._variants(Part(node, "size"), given):
            if self._crashed(sized).size(node) != seen.content.size:
                continue
            contents = dict(sized)
            for part in self._model.states.sectors_of.get(node, ()):
                page = seen.content.read(part.number * PAGE, PAGE)
                variants = self._variants(part, contents)
                contents |= next(
                    (v for v in variants if self._crashed(v).answer(("sector", part)) == page), {}
                )
            if _is_same(self._crashed(contents).tree([node]).nodes[node], seen):
                return True
        return False

    def _variants(self, part: Part, given: Mapping[int, int]) -> list[Mapping[int, int]]:
        if (sector := self._model.sector_of(part)) is None or sector not in self._choices:
            return [given]
        return [{**given, sector: content} for content in self._choices[sector]]

    def _crashed(self, contents: Mapping[int, int]) -> Crashed:
        return self._model.crashed(self._model.state(self._cut, contents))

    def _named(self, node: int, seen: int) -> str:
        calls = self._model.states.calls
        made = (one for one, nodes in calls.nodes_of.items() if node in nodes and one.had_begun(self._cut))
        size = self._seen.nodes[seen].content.size
        return f"{self._seen.paths()[seen]} with {size} bytes, after {', '.join(map(describe, made))}"


def _is_same(ours: Node, seen: Node) -> bool:
    facts = [(one.nature, one.mode, one.owner, one.xattrs) for one in (ours, seen)]
    return facts[0] == facts[1] and not ours.content.differing(seen.content)
