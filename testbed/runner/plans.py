"""Reading a plan, with the crash methods and the state spaces that this release has."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from testbed.crash.registry import all_traits
from testbed.plan import loader
from testbed.plan.cell import Cell
from testbed.spaces import registry as spaces


def load(plan: str | Path, only: Sequence[str] = ()) -> loader.Plan:
    """`plan` is a file, a folder with a plan.toml, or a bundled plan's name. `only` is as `--only`."""
    return loader.load(loader.find(str(plan)), all_traits(), spaces.all_traits(), only)


def cells_of(tables: Mapping[str, Any], folder: Path, only: Sequence[str] = ()) -> list[Cell]:
    """The cells of a plan that is already parsed. Its paths are relative to `folder`."""
    return loader.cells_of(tables, folder, all_traits(), spaces.all_traits(), only)
