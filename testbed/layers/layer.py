"""The interface of a layer: it makes one block device out of one or more."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Layer:
    """Its three scripts run in the guest, under `sh -e`.

    They get the devices below as $DISKS, and a $NAME and a $NUMBER that no other layer of the guest has.
    $HOLDS_TIMERS is not empty if nothing is to be written on a timer.
    """

    name: str
    create: str  # on empty devices
    attach: str  # it must also work after a power cut, or say why not
    detach: str  # it also follows an `attach` that has failed
    device: str = "/dev/mapper/{name}"  # what `attach` gives
    create_attaches: bool = True  # so `detach` must follow it
    members: int = 1  # of the devices below, for each that it gives
    packages: tuple[str, ...] = ()
    modules: tuple[str, ...] = ()
    overhead: int = 0  # the bytes that it keeps for itself, at most
    hides_data: bool = False  # the bytes of a file cannot be found on the disks
    # If it can do without a member: why it may then give data that was never written, or nothing if it cannot.
    hole: str = ""
