"""What a plan with `[workload] generate` may ask for."""

from collections.abc import Collection

from testbed.errors import BadSetting
from testbed.plan import disks
from testbed.plan.cell import Cell
from testbed.plan.tables.guest import GuestKind
from testbed.plan.tables.workload import WorkloadTable

PROMISES = ("durable", "intact", "clean")


def default_promises(workload: WorkloadTable) -> tuple[str, ...] | None:
    return PROMISES if workload.generate else None


def check(cell: Cell, crash_keys: Collection[str]) -> None:
    """Refuse what would have no effect."""
    if not cell.workload.generate:
        return
    if "generate" in cell.params:
        raise BadSetting(
            "matrix.generate", "it is a key of [workload], and cannot be an axis. Write two plans."
        )
    disks.require_one_plain_disk(cell, "workload.generate")
    guest, no_program = cell.guest, "no program of yours runs"
    other_crash_key = min(set(crash_keys) - {"budget", "checks", "seed"}, default=None)
    for key, is_set, why in (
        ("matrix.filesystem", not cell.has_disk, f"{cell.space} is the model that it is judged by"),
        (f"crash.{other_crash_key}", other_crash_key, "the power is cut after each sync, in one way"),
        (
            "crash.seed",
            "seed" in crash_keys and cell.workload.generate == "exhaustive",
            "exhaustive has only one order",
        ),
        ("destination", cell.destination, no_program),
        ("guest.image", guest.kind in (GuestKind.CONTAINER, GuestKind.HOST), no_program),
        ("guest.files", guest.files, no_program),
        ("guest.pip", guest.pip, no_program),
        ("gate.coverage", cell.coverage == "exhaustive", "there is always a longer sequence"),
        ("gate.promises", set(cell.promises) - set(PROMISES), f"it checks only {', '.join(PROMISES)}"),
    ):
        if is_set:
            raise BadSetting(key, f"this has no meaning with [workload] generate: {why}. Remove it.")
