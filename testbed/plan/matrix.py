"""A plan's axes: their clean values, their combinations, and the `where` that picks among them."""

import itertools
import math
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

from testbed.base import limits
from testbed.errors import BadSetting, suggest
from testbed.plan.reader import at_key
from testbed.plan.spaces import Choices
from testbed.plan.tables import filesystems, values
from testbed.plan.tables.workload import BundledAxis
from testbed.results import Value, to_toml_text

Params = dict[str, Value]

# The axes that stand in for a key of another table.
SETTINGS = {"method": "crash", "seed": "crash", "sector": "disk", "size": "disk"}
BUILT_IN = {"filesystem", "kernel", *SETTINGS}

# The axes whose values stay as they were written, so that two spellings may mean the same.
_MEANINGS = {"size": values.size}
_PLACEHOLDER = re.compile(r"\{\{([^{}]*)\}\}")
_MAX_AXES = 100
_MAX_WRITTEN_OUT = 64 * limits.MiB


def variable(axis: str) -> str:
    return axis.upper().replace("-", "_")


class Matrix:
    """A plan's `[matrix]`: each axis, with its values in their standard spelling."""

    def __init__(
        self,
        table: Mapping[str, Any],
        choices: Choices,
        kernels: Collection[str],
        methods: Collection[str],
        read: Mapping[str, BundledAxis],
    ) -> None:
        if len(table) > _MAX_AXES:
            raise BadSetting("matrix", f"it has over {_MAX_AXES} axes. Move settings into the commands.")
        if (count := math.prod(len(values.listed(written)) for written in table.values())) > limits.CELLS:
            raise BadSetting(
                "matrix", f"it has {count:,} cells, over the limit of {limits.CELLS:,}. Split the plan."
            )
        self._cleaners: dict[str, Callable[[Any], Value]] = {
            **{name: axis.clean for name, axis in read.items()},
            "filesystem": lambda name: choices.resolve(str(name)).name,
            "kernel": lambda name: values.spelling(str(name), kernels) or str(name).strip(),
            "method": lambda name: values.choice(name, methods),
            "seed": values.whole,
            "sector": values.size,
            "size": _size_as_written,
        }
        self.axes: dict[str, list[Value]] = (
            {} if "filesystem" in table else {"filesystem": [filesystems.DEFAULT_FILESYSTEM]}
        )
        for axis, written in table.items():
            self._check_name(axis)
            self.axes[axis] = self._values(axis, written, f"matrix.{axis}")
            same = [self._identity(axis, value) for value in self.axes[axis]]
            if len(set(same)) < len(same):
                raise BadSetting(f"matrix.{axis}", "a value is listed twice. Remove one.")

    def check_size(self, tables: Mapping[str, Any]) -> None:
        """Each cell is made from all of the other tables, with its values filled in, and is stored whole."""
        longest = {
            axis: max(len(to_toml_text(value)) for value in found) for axis, found in self.axes.items()
        }
        each = len(repr(tables)) + sum(longest.get(axis, 0) for axis in (*longest, *placeholders(tables)))
        if each * math.prod(map(len, self.axes.values())) > _MAX_WRITTEN_OUT:
            raise BadSetting(
                "matrix",
                f"written out for each cell, the plan is over {_MAX_WRITTEN_OUT >> 20} MiB. "
                "Move scripts into [guest] files, or split the plan.",
            )

    def combinations(self) -> list[Params]:
        return [
            dict(zip(self.axes, chosen, strict=True)) for chosen in itertools.product(*self.axes.values())
        ]

    def selector(self, where: Mapping[str, Any], key: str) -> Callable[[Params], bool]:
        wanted: dict[str, set[str]] = {}
        for axis, written in where.items():
            if axis not in self.axes:
                raise BadSetting(f"{key}.{axis}", f"the matrix has no such axis. {suggest(axis, self.axes)}")
            known = {self._identity(axis, value) for value in self.axes[axis]}
            wanted[axis] = set()
            for value in self._values(axis, written, f"{key}.{axis}"):
                with at_key(f"{key}.{axis}"):
                    identity = self._identity(axis, value)
                if identity not in known:
                    nearest = suggest(to_toml_text(value)[:100], map(to_toml_text, self.axes[axis]))
                    raise BadSetting(f"{key}.{axis}", f"{value!r} matches no cell. {nearest}")
                wanted[axis].add(identity)
        return lambda params: all(
            self._identity(axis, params[axis]) in found for axis, found in wanted.items()
        )

    def _check_name(self, axis: str) -> None:
        name, key = variable(axis), f"matrix.{axis}"
        if not re.fullmatch(r"[A-Z_][A-Z0-9_]*", name):
            raise BadSetting(key, "an axis becomes a variable, so name it with letters, digits and '_'.")
        if name in ("PATH", "HOME") or name.startswith("TESTBED_"):
            raise BadSetting(key, f"it would shadow ${name} in the guest. Rename the axis.")
        # Left alone, such an axis would give many cells that all test the default.
        for known in (*BUILT_IN, *self._cleaners):
            if axis != known and axis.lower() in (known, known + "s"):
                raise BadSetting(key, f"the testbed reads no such axis. Did you mean {known!r}?")
        if name in map(variable, self.axes):
            raise BadSetting(key, f"another axis also becomes ${name}. Rename one.")

    def _values(self, axis: str, written: Any, key: str) -> list[Value]:
        found = values.listed(written)
        if not found or not all(isinstance(value, str | int) and "\0" not in str(value) for value in found):
            raise BadSetting(key, "expected one or more strings or numbers.")
        with at_key(key):
            clean = self._cleaners.get(axis, _as_written)
            return [clean(value) for value in found]

    @staticmethod
    def _identity(axis: str, value: Value) -> str:
        return to_toml_text(_MEANINGS[axis](value) if axis in _MEANINGS else value)


def _as_written(value: Value) -> Value:
    return str(value) if isinstance(value, values.Written) else value


def _size_as_written(value: Value) -> Value:
    values.size(value)  # raises if it is not a size
    return _as_written(value)


def placeholders(item: Any) -> Iterator[str]:
    """The name in each `{{ axis }}` of a table's strings."""
    if isinstance(item, str):
        yield from (name.strip() for name in _PLACEHOLDER.findall(item))
    elif isinstance(item, dict | list):
        for value in item.values() if isinstance(item, dict) else item:
            yield from placeholders(value)


def filled(item: Any, params: Params, key: str) -> Any:
    """A table with each `{{ axis }}` in its strings replaced by this cell's value."""

    def value_of(match: re.Match[str]) -> str:
        if (axis := match[1].strip()) not in params:
            raise BadSetting(key, f"{match[0]} names no axis. {suggest(axis, params)}")
        return to_toml_text(params[axis])

    if isinstance(item, dict):
        return {name: filled(value, params, f"{key}.{name}") for name, value in item.items()}
    if isinstance(item, list):
        return [filled(value, params, key) for value in item]
    return _PLACEHOLDER.sub(value_of, item) if isinstance(item, str) else item
