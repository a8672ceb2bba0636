"""The block devices of a cell, which lie one after another in one space of bytes. Traces and saved disks use that.

A *volume* is what a plan calls a disk: one filesystem, with its path. It has one device, or for a RAID several.
"""

from bisect import bisect_right
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import Annotated

from pydantic import Field

from testbed.base import limits, text

VolumeNumber = Annotated[int, Field(ge=0, lt=limits.DISKS)]


@dataclass(frozen=True)
class BlockDevice:
    name: Annotated[str, Field(pattern=r"^[\w.-]{1,40}$")]
    size: Annotated[int, Field(gt=0, multiple_of=4096)]
    volume: VolumeNumber


@dataclass(frozen=True)
class Outage:
    """Which volumes a power cut reaches. By default that is all."""

    powered: tuple[VolumeNumber, ...] = ()  # these keep all that was written to their files
    cut_off: tuple[str, ...] = ()  # the names of the others

    @property
    def sentence(self) -> str:
        names = text.listing([f"`{name}`" for name in self.cut_off])
        return f"Only the {f'disks {names} lose' if len(self.cut_off) > 1 else f'disk {names} loses'} power"


@dataclass(frozen=True)
class Layout:
    """With no `devices`, the whole space is one."""

    devices: tuple[BlockDevice, ...] = ()
    outage: Outage = Outage()

    @cached_property
    def starts(self) -> list[int]:
        return [0, *accumulate(device.size for device in self.devices[:-1])]

    def number_at(self, offset: int) -> int:
        """Of the device that has this byte."""
        return bisect_right(self.starts, offset) - 1

    def locate(self, offset: int) -> tuple[str | None, int]:
        """The name of the device that has this byte, if there are several; and the byte's offset in it."""
        number = self.number_at(offset)
        return self.devices[number].name if self.devices else None, offset - self.starts[number]

    def bytes_of(self, volume: int) -> range:
        own = [number for number, device in enumerate(self.devices) if device.volume == volume]
        if not own:
            return range(limits.DISK_BYTES)
        return range(self.starts[own[0]], self.starts[own[-1]] + self.devices[own[-1]].size)

    def keeps_power(self, offset: int) -> bool:
        powered = self.outage.powered
        return bool(powered and self.devices) and self.devices[self.number_at(offset)].volume in powered
