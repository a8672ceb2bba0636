"""Axes that nothing uses. Each value of such an axis tests the same thing, under another name."""

import difflib
import re
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from pydantic import BaseModel

from testbed.errors import BadSetting
from testbed.plan import faults, matrix
from testbed.plan.faults import with_fault_keys
from testbed.plan.files import Files
from testbed.plan.tables.crash import CrashTable, DiskTable
from testbed.plan.tables.destination import DestinationTable
from testbed.plan.tables.filesystems import Filesystem
from testbed.plan.tables.gate import GateTable
from testbed.plan.tables.guest import DEFAULT_IMAGE, GuestTable
from testbed.plan.tables.workload import WorkloadTable
from testbed.results import Value

_TEMPLATED: dict[str, type[BaseModel]] = {
    "crash": with_fault_keys(CrashTable, "crash"),
    "disk": with_fault_keys(DiskTable, "disk"),
    "guest": GuestTable,
    "destination": DestinationTable,
}
_FIXED: dict[str, type[BaseModel]] = {
    "gate": GateTable,
    "workload": WorkloadTable,
    "filesystems.NAME": Filesystem,
}
_TEMPLATED_WORKLOAD_KEYS = ("journal", "trace")
# No plan can leave these to an axis by mistake, and people number their repeats with `run`.
_REQUIRED = ("run", "recover", "check", "state", "type", "data", "generate")
# A program's own axis is too likely to be named like these: `path`, `format`, `layer`.
_COMMON_WORDS = ("paths", "layers", "format", "attach", "detach", "start", "operations", "sequences")
_LEAST_LIKENESS = 0.75


def notes(
    axes: Mapping[str, list[Value]],
    tables: Mapping[str, Any],
    workload: WorkloadTable,
    files: Collection[Files],
) -> tuple[str, ...]:
    """A note for each axis that nothing can be using. One that is named like a setting is refused instead."""
    if workload.journal:
        return ()  # a bundled workload lists its axes, and the loader has refused any other
    templated = [workload.trace, workload.data, *(tables.get(name) for name in (*_TEMPLATED, "disks"))]
    own = [axis for axis in axes if axis not in {*matrix.BUILT_IN, *matrix.placeholders(templated)}]
    # The value of an axis may be a command too.
    texts = [*workload.commands.values(), *(str(value) for axis in own for value in axes[axis])]
    texts += (str(value) for table in tables.get("filesystems", {}).values() for value in table.values())
    said = []
    for axis in own:
        name = matrix.variable(axis).encode()
        word = re.compile(rb"(?<![A-Za-z0-9_])%b(?![A-Za-z0-9_])" % name)
        if any(word.search(text.encode(errors="replace")) for text in texts):
            continue
        if any(one.mention(name, word) for one in files):
            continue
        may_be_used = any(one.may_hide(name) for one in files)
        advice = _advice_if_like_a_setting(axis, "destination" in tables)
        if advice and not faults.is_the_users_own(axis, axes[axis]):
            if not may_be_used:
                raise BadSetting(
                    f"matrix.{axis}",
                    f"nothing in the plan uses this axis, so it would have no effect. {advice}",
                )
            # A large program has most such words somewhere, and silence would hide a setting that is not made.
            said.append(f"The axis {axis} is named like a setting, but sets nothing. {advice}")
        elif not may_be_used and not _has_unseen_programs(tables.get("guest", {}), workload, files):
            said.append(
                f"No template, command or file of the plan is seen to name the axis {axis}. Unless a program "
                f"reads ${matrix.variable(axis)} all the same, its values make no difference."
            )
    return tuple(said)


def _has_unseen_programs(guest: Mapping[str, Any], workload: WorkloadTable, files: Collection[Files]) -> bool:
    """Whether the plan brings programs that are not searched for a name. Any of them may read any variable."""
    return bool(
        guest.get("packages")
        or guest.get("pip")
        or guest.get("image", DEFAULT_IMAGE) != DEFAULT_IMAGE
        or workload.data
        or any(one.has_packed() for one in files)
    )


def _advice_if_like_a_setting(axis: str, has_destination: bool) -> str | None:
    plain = matrix.variable(axis).lower()
    advice = dict(_advice(axis, has_destination))
    # A slip seldom changes the first letter, and another word often does: `count` is not `mount`.
    candidates = [name for name in advice if name[0] == plain[0]]
    if nearest := difflib.get_close_matches(plain, candidates, n=1, cutoff=_LEAST_LIKENESS):
        return (
            f"{advice[nearest[0]]} If it is your program's own, name ${matrix.variable(axis)} in a command."
        )
    return None


def _advice(axis: str, has_destination: bool) -> Iterator[tuple[str, str]]:
    """For each setting, how to give it. A later entry replaces an earlier one of the same name."""
    for table, model in (_FIXED | _TEMPLATED).items():
        if table == "destination" and not has_destination:
            continue
        for key in model.model_fields.keys() - _REQUIRED - set(_COMMON_WORDS):
            if table in _TEMPLATED or key in _TEMPLATED_WORKLOAD_KEYS:
                yield key, f'To vary {key}, add {key} = "{{{{ {axis} }}}}" to [{table}].'
            else:
                yield key, f"{key} is a key of [{table}], and cannot be an axis."
    for name in matrix.BUILT_IN:
        yield name, f"Did you mean {name!r}?"
