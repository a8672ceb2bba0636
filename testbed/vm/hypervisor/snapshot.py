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


def save(vm: Vm, socket_path: Path, target: Path, watch: Callable[[], None]) -> None:
    def is_complete() -> bool:
        status = vm.ask("query-migrate").get("status")
        if status == "failed":
            raise GuestLost("QEMU could not save the guest.")
        return bool(status == "completed")

    with sockets.listening(socket_path) as listener:
        vm.ask("migrate-set-parameters", {"max-bandwidth": 1 << 40, "downtime-limit": 60_000})
        vm.ask("migrate", {"uri": f"unix:{socket_path}"})
        with (
            sockets.accept(listener, watch) as connection,
            connection.makefile("rb") as stream,
            target.open("wb") as file,
        ):
            connection.settimeout(_STALL_SECONDS)
            shutil.copyfileobj(stream, file)
    sockets.wait_until(is_complete, watch)


def restore(saved: Path, socket_path: Path, watch: Callable[[], None]) -> None:
    with sockets.connect(socket_path, watch) as connection, saved.open("rb") as file:
        connection.settimeout(_STALL_SECONDS)
        try:
            connection.sendfile(file)
        except OSError:
            time.sleep(0.5)  # so that `watch` can see the hypervisor's exit, and raise a more exact error
            watch()
            raise GuestLost("the hypervisor did not take the saved guest.") from None
