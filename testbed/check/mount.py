"""Mounting a crash state. Checks, explanations and `inspect --shell` all do it here, so all see the same tree."""

from testbed.check import fsck
from testbed.disk.nbd import Device
from testbed.vm.guest import Guest


def mount_crash_state(
    guest: Guest, disk: Device, seconds: float, reads_ahead: bool = True, degrades: bool = True
) -> str | None:
    """Give the guest a crashed disk, repair it if the plan says so, and mount it on /data.

    The guest writes to `disk`. Returns why it did not mount, or None; only then must the caller release it.
    """
    guest.stack.insert(disk)
    fsck.repair(guest, seconds, degrades)
    if failure := guest.stack.mount(seconds, reads_ahead=reads_ahead, crashed=True, degrades=degrades):
        guest.stack.release(seconds)
    return failure
