"""What a plan may ask of the model filesystem `posix`."""

from testbed.errors import BadSetting
from testbed.judge.traits import MethodTraits
from testbed.plan.cell import Cell

NOTE = (
    "posix is a model. Its crash states are built from the program's calls: they are what the standard allows, "
    "and not what a kernel was seen to do."
)


def check(cell: Cell, method: MethodTraits) -> None:
    """Refuse what has no meaning on it."""
    filesystem, crash, no_disk = cell.filesystem, cell.crash, "it has no disk that could fail"
    for key, is_set, why in (
        (
            "filesystem",
            filesystem.mount or filesystem.mkfs or filesystem.repair,
            "it has no options, and no fsck",
        ),
        ("gate.promises", "clean" in cell.promises, "clean is checked by fsck, and it has none"),
        ("crash.method", method.live, f"{method.name} crashes a real kernel, and not the model"),
        ("crash.provoke", crash.provoke, "it has every order of commits and write-back already"),
        ("crash.fail_write", crash.fail_write, no_disk),
        ("crash.fail_flush", crash.fail_flush, no_disk),
        ("disk.ignore_flushes", cell.disk.ignore_flushes, no_disk),
        (
            "crash.second_crashes",
            crash.second_crashes,
            "only the calls of run are recorded, and not those of recovery",
        ),
        ("workload.trace", cell.workload.trace, "an imported trace has no calls to build it from"),
    ):
        if is_set:
            raise BadSetting(key, f"this has no meaning on posix: {why}. Remove it, or exclude those cells.")
