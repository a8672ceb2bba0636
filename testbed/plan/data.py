"""`[workload] data`: that the folder is there, and that it can fit on the disk."""

import os
import stat
from pathlib import Path

from testbed.errors import BadSetting

KEY = "workload.data"


def folder_of(plan_folder: Path, given: str) -> Path:
    return plan_folder / os.path.expanduser(given)


def is_left_out(path: Path, levels: int = 2) -> bool:
    """A run folder, a link to one, or a folder of nothing else, such as results/ and results/PLAN/.

    With `data = "."`, each run would otherwise hold all the runs before it, and never find its disk in the cache.
    """
    if os.path.isdir(path / "cells") and os.path.isfile(path / "plan.toml") and os.path.isdir(path / "files"):
        return True
    try:
        names = os.listdir(path) if levels and not path.is_symlink() else []
    except OSError:
        return False
    return bool(names) and all(is_left_out(path / name, levels - 1) for name in names)


def size_of(plan_folder: Path, given: str, each_name: int = 0) -> int:
    """The bytes in its files, and `each_name` more for every path. A file with several names counts once."""

    def refuse(error: OSError) -> None:
        raise unreadable(error)

    if not given or "\0" in given or not os.path.isdir(folder := folder_of(plan_folder, given)):
        raise BadSetting(KEY, f"there is no folder {given!r}. Give the folder that holds the starting files.")
    total, linked = 0, dict[tuple[int, int], int]()
    for place, folders, names in os.walk(folder, onerror=refuse):
        folders[:] = [name for name in folders if not is_left_out(Path(place, name))]
        total += each_name * (len(folders) + len(names))
        for name in names:
            try:
                status = os.lstat(os.path.join(place, name))
            except OSError as error:
                raise unreadable(error) from None
            if status.st_nlink > 1:
                linked[status.st_dev, status.st_ino] = status.st_size
            elif stat.S_ISREG(status.st_mode):
                total += status.st_size
    return total + sum(linked.values())


def unreadable(error: OSError) -> BadSetting:
    return BadSetting(
        KEY,
        f"cannot read {error.filename or 'it'}: {error.strerror or error}. "
        "Check its permissions, and that no program is changing it.",
    )


def does_not_fit(disk_size: int) -> str:
    return f"[workload] data does not fit on a disk of {disk_size >> 20:,} MiB. Raise [disk] size."
