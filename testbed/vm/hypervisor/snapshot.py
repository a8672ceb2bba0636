"""Saving and restoring a guest, as QEMU's migration stream through a socket.

libvirt's own saved files are tied to one domain's name, so only one guest at a time could be restored.
"""

import shutil
import time
from collections.abc import Callable
from pathlib import Path

from testbed.errors import GuestLost
from testbed.vm.hypervisor import sockets
from testbed.vm.machine import Vm

SOCKET = "migration"

_STALL_SECONDS = 120


def save(vm: Vm, meeting: Path, target: Path, watch: Callable[[], None]) -> None:
    def is_complete() -> bool:
        status = vm.ask("query-migrate").get("status")
        if status == "failed":
            raise GuestLost("QEMU could not save the guest.")
        return bool(status == "completed")

    with sockets.listening(meeting) as listener:
        vm.ask("migrate-set-parameters", {"max-bandwidth": 1 << 40, "downtime-limit": 60_000})
        vm.ask("migrate", {"uri": f"unix:{meeting}"})
        with (
            sockets.accept(listener, watch) as line,
            line.makefile("rb") as stream,
            target.open("wb") as file,
        ):
            line.settimeout(_STALL_SECONDS)
            shutil.copyfileobj(stream, file)
    sockets.wait_until(is_complete, watch)


def restore(saved: Path, meeting: Path, watch: Callable[[], None]) -> None:
    with sockets.connect(meeting, watch) as line, saved.open("rb") as file:
        line.settimeout(_STALL_SECONDS)
        try:
            line.sendfile(file)
        except OSError:
            time.sleep(0.5)  # so that the watch can see the hypervisor's exit, and give the better reason
            watch()
            raise GuestLost("the hypervisor did not take the saved guest.") from None
