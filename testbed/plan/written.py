"""A cell as the tables of a plan that has only that cell. Reproducers are written in this way."""

from typing import Any

import tomli_w

from testbed.base import bundled
from testbed.plan.cell import Cell
from testbed.plan.tables.filesystems import Filesystem
from testbed.plan.tables.guest import GuestKind

Tables = dict[str, dict[str, Any]]

_RECIPE = "recipe.toml"


def machine_tables(cell: Cell) -> Tables:
    """The guest, its kernel and its disks."""
    guest = cell.guest.model_dump(mode="json", exclude_defaults=True)
    on_the_disk = {fault.key: cell.faults[fault.key] for fault in cell.injected if fault.table == "disk"}
    tables: Tables = {
        "guest": guest | ({"image": _RECIPE} if _has_own_recipe(cell) else {}),
        "disk": cell.disk.model_dump(mode="json", exclude_defaults=True) | on_the_disk,
        "disks": {},
        "filesystems": {},
        "matrix": {},
    }
    first = _named(cell.filesystem, cell.filesystem.type, tables) if cell.has_disk else cell.space
    tables["matrix"]["filesystem"] = [first]
    for one in cell.further_disks:
        tables["disks"][one.name] = {"path": one.path, "size": one.size}
        if one.filesystem != cell.filesystem:
            tables["disks"][one.name]["filesystem"] = _named(one.filesystem, f"on-{one.name}", tables)
    if cell.guest.kind is not GuestKind.DISK_IMAGE:
        tables["kernels"] = {"tested": cell.kernel.model_dump(exclude_defaults=True)}
        tables["matrix"]["kernel"] = ["tested"]
    return tables


def program_tables(cell: Cell) -> Tables:
    """The commands, the crashes and the gate."""
    in_the_crash = {fault.key: cell.faults[fault.key] for fault in cell.injected if fault.table == "crash"}
    swept = {"faults": cell.swept.key} if cell.swept else {}
    return {
        "crash": cell.crash.model_dump(mode="json", exclude_defaults=True) | in_the_crash | swept,
        "gate": {"promises": cell.promises}
        | ({} if cell.coverage == "basic" else {"coverage": cell.coverage}),
        "workload": cell.workload.model_dump(mode="json", exclude_defaults=True),
    }


def text_of(tables: Tables) -> str:
    return tomli_w.dumps({name: table for name, table in tables.items() if table}, multiline_strings=True)


def files_beside(cell: Cell) -> dict[str, str]:
    """The texts that those tables name, by their names."""
    return {_RECIPE: tomli_w.dumps(cell.recipe.model_dump())} if _has_own_recipe(cell) else {}


def _named(filesystem: Filesystem, name: str, tables: Tables) -> str:
    """One that has settings gets a table."""
    if (settings := filesystem.model_dump(mode="json", exclude_defaults=True)).keys() == {"type"}:
        return filesystem.type
    tables["filesystems"][name] = settings
    return name


def _has_own_recipe(cell: Cell) -> bool:
    return cell.guest.kind is GuestKind.RECIPE and cell.guest.image not in bundled.named(bundled.IMAGES)
