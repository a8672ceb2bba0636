"""Whether the trees that a real filesystem leaves, after random calls, are among those of the model `posix`."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, product
from pathlib import Path
from random import Random

from benchmark.rig import prepared
from testbed.capture import execution
from testbed.capture.schedules import SCHEDULES
from testbed.check.mount import mount_crash_state
from testbed.check.trees import TreeReader
from testbed.crash.session import CellSession
from testbed.disk.crash_states import CrashStateDisk
from testbed.disk.overlay import Overlay
from testbed.results import ScheduleName
from testbed.syscalls import posix_trace
from testbed.syscalls.content import pages_of
from testbed.syscalls.posix import Part, PosixStates
from testbed.syscalls.posix_trace import PosixCrashModel
from testbed.syscalls.tree import Node, Tree
from testbed.syscalls.wording import describe
from testbed.vm.agent.files import Files
from testbed.vm.guest import STEP_SECONDS

_PROGRAM = Path(__file__).parents[1] / "tests/support/workloads/random_calls.py"
_CALLS = 40  # in each sequence; about half of them fail or change nothing


@dataclass
class Compared:
    trees: int = 0
    incomplete: int = 0  # of those: the ones that lack some call's effect
    exceptions: list[str] = field(default_factory=list)


def random_plan(filesystem: str, seeds: Sequence[int], calls: int, shifts: bool) -> str:
    """A plan's text. With `shifts`, its calls may collapse or insert a range, for which `posix` has no rule."""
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


def compare(
    filesystem: str, seeds: Sequence[int], schedules: Sequence[ScheduleName], states: int
) -> Compared:
    """Each seed is a sequence, in a directory of its own. So many random crash states are tried of each schedule."""
    compared = Compared()
    with prepared(random_plan(filesystem, seeds, _CALLS, shifts=False)) as session:
        assert session.prepared.supervised
        for name in schedules:
            setting = replace(session.prepared.supervised.setting, schedule=SCHEDULES[name])
            execution.run_to_the_end(session.guest, session.prepared.base, session.folder, name, setting)
            _compare_trace(session, name, Random(f"{seeds} {name}"), states, compared)
    return compared


def _compare_trace(session: CellSession, name: str, random: Random, states: int, compared: Compared) -> None:
    folder, real = session.folder, session.folder.crash_model(name)
    as_recorded, record = folder.record(name), folder.record(name)
    assert as_recorded and record
    posix = PosixStates(TreeReader(session.recovery.mounted, record, real.base).model, real.sector)
    posix_trace.write(posix, record, real.trace, folder.trace_path("posix"))
    model = PosixCrashModel(folder.trace("posix"), posix, real.base)
    for _ in range(states):
        cut = random.randint(1, real.last_cut)
        choices = real.epoch_at(cut).within(cut, cut).choices
        state = real.state(cut, {sector: random.choice(list(options)) for sector, options in choices.items()})
        guest, disk = session.guest.current, Overlay.over(CrashStateDisk(real, state))
        if mount_crash_state(guest, disk, session.cell.filesystem, STEP_SECONDS):
            compared.exceptions.append(f"{name}, at crash point {cut}: it does not mount")
            continue
        seen = read_tree(guest.files)
        guest.stack.release()
        # The same moment in the model's trace. Only one call runs at a time.
        at, last = 0, next((one for one in reversed(as_recorded.calls.values()) if one.had_begun(cut)), None)
        if last and (same := record.calls[last.call.id]).returned:
            changes = sum(len(made) for effect, made in posix.changes.items() if effect.call is same)
            at = same.returned.cut if last.had_returned(cut) else same.call.cut + changes
        compared.trees += 1
        search = _Search(model, at, seen)
        compared.incomplete += search.is_incomplete
        for misfit in filter(None, map(search.misfit, search.tops)):
            compared.exceptions.append(f"{name}, at crash point {cut}: {misfit}")


class _Search:
    """Looks for a crash state of the model, at one crash point, that gives a tree."""

    def __init__(self, model: PosixCrashModel, cut: int, seen: Tree) -> None:
        self._model, self._cut, self._seen = model, cut, seen
        self._choices = model.epoch_at(cut).within(cut, cut).choices
        self.tops = [name for name in seen.nodes[0].entries if name.isdigit()]

    @property
    def is_incomplete(self) -> bool:
        ours, seen = (
            {p: t.nodes[n].content.size for p, _, n in t.walk()} for t in (self._tree({}), self._seen)
        )
        return ours != seen

    def misfit(self, top: str) -> str | None:
        """What the model cannot give, of one sequence's directory."""
        effects, parts = self._model.states.calls.effects, self._model.states.parts
        names = [
            s
            for s in self._choices
            if parts[s].kind == "name" and effects[parts[s].number].path.startswith(f"{top}/")
        ]
        names.sort(key=lambda sector: parts[sector].number)
        seen, misfit = _under(self._seen, top), ""
        for contents in self._name_choices(names):
            ours = _under(tree := self._tree(contents), top)
            pairs = {(ours[path], seen[path]): path for path in ours.keys() & seen.keys()}
            is_alike = all(tree.nodes[a].nature == self._seen.nodes[b].nature for a, b in pairs)
            # One choice must fit a file under all of its names.
            if ours.keys() != seen.keys() or not is_alike or len(pairs) != len(set(ours.values())):
                continue
            if not (wrong := next((pair for pair in pairs if not self._fits(*pair)), None)):
                return None
            calls = (
                e.call for e in self._model.states.calls.by_node[wrong[0]] if e.call.had_begun(self._cut)
            )
            size = self._seen.nodes[wrong[1]].content.size
            made = ", ".join(map(describe, dict.fromkeys(calls)))
            misfit = misfit or f"{pairs[wrong]} with {size} bytes, after {made}"
        return misfit or f"the names {sorted(seen)}"

    def _name_choices(self, sectors: list[int]) -> Iterator[dict[int, int]]:
        """A journal keeps them in order, so those come first."""
        options = [list(self._choices[sector]) for sector in sectors]
        in_order = (
            [one[-1 if n < kept else 0] for n, one in enumerate(options)] for kept in range(len(sectors) + 1)
        )
        return (dict(zip(sectors, chosen, strict=True)) for chosen in chain(in_order, product(*options)))

    def _fits(self, node: int, seen_node: int) -> bool:
        seen, parts = self._seen.nodes[seen_node], self._model.states.parts
        own = {parts[sector]: sector for sector in self._choices if parts[sector].node == node}

        def variants(part: Part, given: Mapping[int, int]) -> Iterator[tuple[Mapping[int, int], Node]]:
            for contents in (
                [{**given, own[part]: c} for c in self._choices[own[part]]] if part in own else [given]
            ):
                yield contents, self._tree(contents).nodes[node]

        for xattr in ("", "user.note"):
            facts = [
                (n.xattrs.get(xattr) if xattr else (n.mode, n.owner))
                for _, n in variants(Part(node, "attribute", xattr=xattr), {})
            ]
            if (seen.xattrs.get(xattr) if xattr else (seen.mode, seen.owner)) not in facts:
                return False
        size = self._model.states.sector
        return any(
            all(
                any(
                    ours.content.read(number * size, size) in (None, seen.content.read(number * size, size))
                    for _, ours in variants(Part(node, "sector", number), given)
                )
                for number in range(-(-seen.content.size // size))
            )
            for given, sized in variants(Part(node, "size"), {})
            if sized.content.size == seen.content.size
        )

    def _tree(self, contents: Mapping[int, int]) -> Tree:
        return self._model.tree(self._model.state(self._cut, contents))


def _under(tree: Tree, top: str) -> dict[str, int]:
    return {path: node for path, _, node in tree.walk() if f"{path}/".startswith(f"{top}/")}
