"""The ids that a sandbox on the host has. None of them is the user's own, or root's, so it owns nothing outside."""

import os
import pwd
import re
from pathlib import Path

from testbed.base.cancellation import Cancellation
from testbed.base.processes import run_tool
from testbed.errors import HostError

_COUNT = 65536
_FIRST_FOR_ROOT = 0x7000_0000  # a range that neither shadow nor systemd gives out


def give(pid: int, cancellation: Cancellation) -> None:
    """Map the users and groups of this process's new user namespace."""
    for kind in ("uid", "gid"):
        if os.geteuid() == 0:
            try:
                Path(f"/proc/{pid}/{kind}_map").write_text(f"0 {_FIRST_FOR_ROOT} {_COUNT}\n")
            except OSError as error:
                raise HostError(
                    f"root cannot give it {_COUNT:,} unused ids here ({error.strerror})"
                ) from None
        else:
            run_tool([f"new{kind}map", str(pid), "0", *_subordinate(kind)], cancellation, timeout=60)


def _subordinate(kind: str) -> tuple[str, str]:
    """The first of this user's ids, and how many."""
    path = Path(f"/etc/sub{kind}")
    names = {str(os.getuid()), *(one.pw_name for one in pwd.getpwall() if one.pw_uid == os.getuid())}
    ranges = re.findall(
        r"^([^:\n]+):(\d+):(\d+)", path.read_text("utf-8") if path.exists() else "", re.MULTILINE
    )
    for owner, first, count in ranges:
        if owner in names:
            return first, count
    raise HostError(f"this user has no subordinate ids in {path}")
