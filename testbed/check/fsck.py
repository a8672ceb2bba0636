"""Running a filesystem's fsck in the guest, on the unmounted test disk."""

from testbed.errors import Inconclusive
from testbed.plan.tables.filesystems import Filesystem
from testbed.vm.guest import Guest

_NOT_FOUND = 127


def damage(guest: Guest, filesystem: Filesystem, seconds: float) -> str | None:
    """What fsck printed, if it found damage."""
    status, output = _run(guest, filesystem.traits.check, seconds)
    return output if filesystem.traits.finds_damage(status, output) else None


def repair(guest: Guest, filesystem: Filesystem, seconds: float) -> None:
    """Let fsck repair the disk. Its exit status is ignored: the next mount shows whether the repair was enough."""
    if filesystem.traits.mount_first:
        guest.stack.mount(filesystem, seconds)
        guest.stack.release(seconds)
    _run(guest, filesystem.traits.repair, seconds)


def _run(guest: Guest, command: str, seconds: float) -> tuple[int, str]:
    status, output = guest.tool([*command.split(), guest.stack.device], seconds)
    if status == _NOT_FOUND:
        raise Inconclusive(f"the guest cannot run `{command}`. Install it in the guest's image.\n{output}")
    if status < 0:  # neither its silence nor a half-done repair is the disk's fault
        raise Inconclusive(
            f"`{command}` died of signal {-status}. Raise [guest] memory, or do without it.\n{output}"
        )
    guest.stack.release(seconds)
    return status, output
