"""Waiting for what a run does, and seeing its processes."""

import time
from contextlib import suppress
from pathlib import Path


def until(found, process=None, seconds=600):
    """The first true answer. With `process`, it fails as soon as that has ended."""
    deadline = time.monotonic() + seconds
    while not (answer := found()):
        assert process is None or process.poll() is None, process.communicate()
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return answer


def children(parent):
    """Their names, by process id."""
    found = {}
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            name, _, rest = stat.read_text().rpartition(") ")
            if int(rest.split()[1]) == parent:
                found[int(stat.parent.name)] = name
    return found


def qemus(parent):
    return [pid for pid, name in children(parent).items() if "qemu" in name]


def is_running(pid):
    with suppress(OSError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    return False
