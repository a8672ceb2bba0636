"""Running each filesystem's fsck in the guest, while it is not mounted."""

from contextlib import suppress

from testbed.errors import Inconclusive
from testbed.vm.assembly import ScriptFailed
from testbed.vm.guest import Guest

_NOT_FOUND = 127


def damage(guest: Guest, seconds: float, degrades: bool = True) -> str | None:
    """What fsck printed, if it found damage."""
    volumes = guest.stack.volumes
    for number, volume in enumerate(volumes):
        traits, which = volume.filesystem.traits, f"the disk {volume.name}: " if len(volumes) > 1 else ""
        if not traits.check:
            continue
        try:
            status, output = _run(guest, number, traits.check, seconds, degrades)
        except ScriptFailed as failure:
            return f"{which}{failure}"
        if traits.finds_damage(status, output):
            return which + output
    return None


def repair(guest: Guest, seconds: float, degrades: bool = True) -> None:
    """Let fsck repair the volumes that ask for it. The next mount shows whether that was enough."""
    asking = {n: one.filesystem.traits for n, one in enumerate(guest.stack.volumes) if one.filesystem.repair}
    if any(traits.mount_first for traits in asking.values()):
        guest.stack.mount(seconds, degrades=degrades)
        guest.stack.release(seconds)
    for number, traits in asking.items():
        with suppress(ScriptFailed):
            _run(guest, number, traits.repair, seconds, degrades)


def _run(guest: Guest, volume: int, command: str, seconds: float, degrades: bool) -> tuple[int, str]:
    with guest.stack.attached(volume, seconds, degrades) as device:
        status, output = guest.tool([*command.split(), device], seconds)
    if status == _NOT_FOUND:
        raise Inconclusive(f"the guest cannot run `{command}`. Install it in the guest's image.\n{output}")
    if status < 0:  # neither its silence nor a half-done repair is the disk's fault
        raise Inconclusive(
            f"`{command}` died of signal {-status}. Raise [guest] memory, or do without it.\n{output}"
        )
    return status, output
