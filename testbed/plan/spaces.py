"""The axis `filesystem`: each value stands for a real filesystem and a state space."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from testbed.errors import BadSetting
from testbed.judge.traits import MethodTraits, SpaceTraits
from testbed.plan.cell import Cell
from testbed.plan.faults import no_meaning
from testbed.plan.reader import validated
from testbed.plan.tables import filesystems
from testbed.plan.tables.filesystems import Filesystem
from testbed.plan.tables.values import spelling

Spaces = Mapping[str, SpaceTraits]  # by name; the first is the default


class Choice(NamedTuple):
    """What one value of the axis stands for."""

    name: str  # in its clean spelling
    filesystem: Filesystem
    space: SpaceTraits


class Choices:
    """The values that the axis may have in one plan."""

    def __init__(self, tables: Mapping[str, Mapping[str, Any]], spaces: Spaces) -> None:
        """`tables` are the plan's `[filesystems.NAME]`."""
        self._default = next(iter(spaces.values()))
        named = {name: space for name, space in spaces.items() if space.filesystem}
        self._spaces = {name: space for name, space in named.items() if name not in tables}
        self._defined: dict[str, Filesystem] = {}
        for name, table in tables.items():
            if kind := spelling(str(table.get("type")), named):
                self._spaces[name] = named[kind]
                if any(value for key, value in table.items() if key != "type"):
                    raise _no_options(kind)
            else:
                self._defined[name] = validated(Filesystem, table, f"filesystems.{name}")
        self._defined |= {
            name: Filesystem.model_validate(one.filesystem) for name, one in self._spaces.items()
        }

    def resolve(self, value: str) -> Choice:
        written, _, options = value.partition(":")
        if options and (space := spelling(written, self._spaces)):
            raise _no_options(space)
        name, filesystem = filesystems.resolve(value, self._defined)
        return Choice(name, filesystem, self._spaces.get(name, self._default))


def check(cell: Cell, method: MethodTraits) -> None:
    """Refuse what has no meaning in a space with no disk."""
    for key, is_set, why in (
        ("gate.promises", "clean" in cell.promises, "clean is checked by fsck, and it has none"),
        ("crash.method", method.live, f"{method.name} crashes a real kernel, and not the model"),
        ("workload.trace", cell.workload.trace, "an imported trace has no calls to build it from"),
    ):
        if is_set and not cell.has_disk:
            raise BadSetting(key, no_meaning(cell.space, why))


def on_a_model(cell: Cell, space: SpaceTraits) -> Cell:
    """The same test in a space with no disk, without what has no meaning there."""
    filesystem = Filesystem.model_validate(space.filesystem)
    update = {
        "space": space.name,
        "has_disk": False,
        "filesystem": filesystem,
        "further_disks": tuple(
            one.model_copy(update={"filesystem": filesystem}) for one in cell.further_disks
        ),
        "faults": {},
        "checkers": tuple(name for name in cell.checkers if name != "fsck"),
    }
    return cell.model_copy(update=update)


def _no_options(space: str) -> BadSetting:
    return BadSetting("filesystem", no_meaning(space, "it has no options, and no fsck"))
