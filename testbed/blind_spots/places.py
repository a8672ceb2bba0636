"""What a path outside the test disk is for, as far as its name tells."""

import re
from collections.abc import Iterable, Sequence

from testbed.base import text
from testbed.syscalls.wording import decoded, on_one_line
from testbed.vm.agent.outside import OutsideFile

_SHOWN = 3

is_temporary = re.compile(r"/(tmp|var/tmp|run|dev/shm)/").match
is_cache = re.compile(r"/(__pycache__|\.cache)/").search  # what is there may be thrown away at any time
is_lock = re.compile(r"(?i)[/._-](pid|pidfile|lock|lck)$").search
is_log = re.compile(r"(?i)[/._-]logs?(/|$)").search
_UNLIKELY = is_cache, is_lock, is_log, is_temporary


def named(paths: Iterable[str]) -> str:
    """The first few, with those first that are most likely to hold data."""
    ordered = sorted(set(paths), key=lambda path: ([bool(test(path)) for test in _UNLIKELY], path))
    shown = [on_one_line(decoded(path))[:200] for path in ordered[:_SHOWN]]
    return text.listing([*shown, "others"] if len(ordered) > _SHOWN else shown)


def outside_hint(outside: Sequence[OutsideFile]) -> str:
    """Where `run` may have put what is missing from /data."""
    return f"Outside /data, where no crash reaches, run changed {named(file.path for file in outside)}."
