"""The state spaces that a cell may have."""

import pkgutil

from testbed.errors import UsageError
from testbed.judge.traits import SpaceTraits
from testbed.plan.cell import Cell
from testbed.spaces.space import StateSpace

# To add a space, write its file and add its line here. The first is that of each real filesystem.
_CLASSES = (
    "testbed.spaces.blocks:Blocks",
    "testbed.spaces.posix:Posix",
)

SPACES: dict[str, type[StateSpace]] = {one.traits.name: one for one in map(pkgutil.resolve_name, _CLASSES)}


def all_traits() -> dict[str, SpaceTraits]:
    return {name: space.traits for name, space in SPACES.items()}


def space_of(cell: Cell) -> type[StateSpace]:
    if cell.space not in SPACES:
        raise UsageError(f"this release has no state space {cell.space!r}. Upgrade the testbed.")
    return SPACES[cell.space]
