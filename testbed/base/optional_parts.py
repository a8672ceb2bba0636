"""Asking `bootstrap` for an optional part, at the moment when the testbed finds that it needs one."""

import importlib
import os
import subprocess
import threading
from typing import Literal

from testbed.errors import HostError

Part = Literal["bubblewrap", "cluster", "drgn", "libvirt", "python3-dev", "qemu-utils", "skopeo", "umoci"]

_installed: set[Part] = set()
_installing = threading.Lock()


def ask_for(part: Part) -> None:
    """Have the part installed if `bootstrap` started this process. Otherwise the user manages the host."""
    if not (bootstrap := os.environ.get("TESTBED_BOOTSTRAP")):
        return
    with _installing:
        if part in _installed:
            return
        # In our own process group, so that sudo can ask for a password.
        if subprocess.run([bootstrap, "--install", part], stdin=subprocess.DEVNULL).returncode:
            raise HostError(f"bootstrap could not install {part}. Do what it says above, then try again.")
        _installed.add(part)
        importlib.invalidate_caches()
