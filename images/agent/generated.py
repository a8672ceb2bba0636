"""Running a generated workload, and looking at what a crash left of it. Neither needs a sandbox or a process."""

from __future__ import annotations

import json
import mmap
import os
from contextlib import contextmanager

from agent import calls, paths

TYPE_CHECKING = False  # importing `typing` would slow every boot
if TYPE_CHECKING:
    from collections.abc import Iterator

# The read at which the host notes a crash point: so many bytes, so far from the disk's end.
_STAMP_BYTES, _STAMP_FROM_END = 1536, 3584


def run(device: str, lines: list[tuple[str, bool]], looks: bool) -> dict[str, object]:
    """Each line comes with whether a crash point follows it. The first to fail is the last to run."""
    names = dict(vars(calls))
    reply: dict[str, object] = {}
    with _on_the_test_disk(), mmap.mmap(-1, _STAMP_BYTES) as buffer:
        disk = os.open(device, os.O_RDONLY | os.O_DIRECT)
        place = os.lseek(disk, -_STAMP_FROM_END, os.SEEK_END)
        for number, (line, is_crash_point) in enumerate(lines):
            try:
                exec(line, names)
            except OSError as error:
                reply = {"failed": number, "why": error.strerror}
                break
            if is_crash_point:
                os.preadv(disk, [buffer], place)
        if looks:
            reply["blob"] = json.dumps({"tree": calls.tree()}).encode()
    return reply


def examine(removes: bool) -> dict[str, object]:
    seen: dict[str, object] = {}
    with _on_the_test_disk():
        try:
            seen["tree"] = calls.tree()
            if removes:
                calls.write_and_remove()
        except (OSError, RecursionError) as error:
            seen["failure"], seen["detail"] = "unrecoverable", str(error)
    return {"blob": json.dumps(seen).encode()}


@contextmanager
def _on_the_test_disk() -> Iterator[None]:
    """Afterwards every descriptor that was opened meanwhile is closed, so that the disk can be unmounted."""
    before, usual = set(os.listdir("/proc/self/fd")), os.umask(0)
    marker = os.open("/", os.O_RDONLY)  # it takes the number that the listing had
    os.chdir(paths.DATA)
    try:
        yield
    finally:
        os.fchdir(marker)
        os.umask(usual)
        for number in {int(name) for name in os.listdir("/proc/self/fd") if name not in before} | {marker}:
            os.closerange(number, number + 1)
