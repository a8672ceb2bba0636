"""The search for the few missing effects whose return repairs a violation. Each try costs a check."""

from collections.abc import Callable, Iterator, Sequence

from testbed.explain.context import ViolationContext
from testbed.explain.experiments import path_of
from testbed.syscalls.effects import Naming, Write
from testbed.syscalls.missing import Missing, MissingData, MissingName

Group = list[Missing]  # what is put back together, in the order of the calls

_MAX_NAMED = 4  # groups; if more are needed, they go unnamed
_SHORTEST_KEY = 3  # a shorter one is in any file by chance


def groups_of(missing: Sequence[Missing]) -> list[Group]:
    """One for each file's data, for its attributes, and for each call that changed names. The earliest come first."""
    groups: dict[object, Group] = {}
    for one in missing:
        about = (
            (one.effect or one) if isinstance(one, MissingName) else (type(one), one.node, one.was_promised)
        )
        groups.setdefault(about, []).append(one)
    return [sorted(group, key=lambda one: (not one.was_promised, one.number)) for group in groups.values()]


def likely(context: ViolationContext, groups: Sequence[Group]) -> Iterator[list[Group]]:
    """Guesses, to be tried before all the groups are. They only save checks."""
    comparison, path, word = context.comparison, path_of(context.key), context.key.encode("utf-8", "replace")
    named = {tree.find(path) for tree in (comparison.expected, comparison.crashed)} if path else set()
    holding = {
        one.node
        for one in comparison.missing
        if isinstance(one.effect, Write) and len(word) >= _SHORTEST_KEY and word in (one.effect.data or b"")
    }
    paths = comparison.expected.paths()
    for nodes, own in ((named, [path]), (context.trace.blamed, []), (holding, [])):
        wanted = [f"{one}/" for one in (*own, *(paths[node] for node in nodes if node in paths))]

        def is_on_the_way(one: Missing, wanted: list[str] = wanted) -> bool:
            return isinstance(one, MissingName) and any(way.startswith(f"{one.path}/") for way in wanted)

        guess = [group for group in groups if any(one.node in nodes or is_on_the_way(one) for one in group)]
        if 0 < len(guess) < len(groups):
            yield guess


def fewest(context: ViolationContext, groups: Sequence[Group], given: Sequence[Group] = ()) -> list[Group]:
    """The groups that are needed, the latest first. Of two that would each do, it takes the earlier.

    It is empty if all of them together, on top of those that are `given`, do not repair the violation.
    """
    needed: list[Group] = []

    def repairs(count: int) -> bool:
        back = [one for group in (*given, *needed, *groups[:count]) for one in group]
        return context.experiments.repairs(context.comparison.with_(back))

    count = len(groups)
    if not groups or not repairs(count):
        return []
    while count and len(needed) < _MAX_NAMED and not (needed and repairs(0)):
        count = boundary(0, count, repairs) - 1
        needed.append(groups[count])
    # A group may have been needed only beside another that was not, as the data of a file that need not exist.
    for group in list(needed) if len(needed) > 1 and repairs(0) else ():
        needed.remove(group)
        if not needed or not repairs(0):
            needed = [one for one in reversed(groups) if one is group or one in needed]
    return needed


def last_needed(context: ViolationContext, needed: Sequence[Group]) -> list[Missing]:
    """One effect for each group, the one to blame first: a file's data before its name, and that before a directory."""
    nodes = context.comparison.expected.nodes
    node = next((group[0].node for group in needed if not nodes[group[0].node].is_folder), needed[0][0].node)
    own = [group for group in needed if group[0].node == node]
    chief = min(
        own, key=lambda group: (not isinstance(group[0], MissingData), isinstance(group[0].effect, Naming))
    )
    others = [group for group in needed if group is not chief]
    return [_last_write(context, chief, others), *(group[-1] for group in others)]


def _last_write(context: ViolationContext, group: Group, others: Sequence[Group]) -> Missing:
    """A sync after the last write that is needed covers the earlier ones too."""
    if not isinstance(group[0], MissingData) or len(needed := [*others, group]) == _MAX_NAMED:
        return group[-1]
    record = context.record
    if record and record.begin and record.ack:
        during = [one for one in group if one.effect and one.effect.call.call.cut >= record.begin]
        if during == group[-1:] and record.ack == context.cut:
            return group[-1]

    def repairs(count: int) -> bool:
        back = [*(one for other in needed[:-1] for one in other), *group[:count]]
        return context.experiments.repairs(context.comparison.with_(back))

    return group[boundary_near(len(group), 0, repairs) - 1]


def boundary(outside: int, inside: int, holds: Callable[[int], bool]) -> int:
    """Bisect. `holds` is false at `outside` and true at `inside`. Returns where it is true, next to where it is not."""
    while abs(inside - outside) > 1:
        middle = (inside + outside) // 2
        outside, inside = (outside, middle) if holds(middle) else (middle, inside)
    return inside


def boundary_near(inside: int, outside: int, holds: Callable[[int], bool]) -> int:
    """The same, where the answer is most likely `inside` itself, or close to it."""
    step = 1 if outside > inside else -1
    while abs(outside - inside) > abs(step):
        if not holds(inside + step):
            return boundary(inside + step, inside, holds)
        inside, step = inside + step, 2 * step
    return boundary(outside, inside, holds)
