"""The parts of a model: each is one thing that may reach the disk by itself."""

from bisect import bisect_right
from collections.abc import Sequence
from typing import Literal, NamedTuple

from testbed.syscalls.effects import Attributes, Effect, Naming

TIMES = "(times)"  # in the place of an attribute's name: the times that a call has set


class Part(NamedTuple):
    """Parts sort so that what one sync covers lies together."""

    node: int  # for a name, its directory
    kind: Literal["attribute", "commit", "name", "powered", "sector", "size"]
    number: int = 0  # the effect that changes the name, or the sector's number in its file
    xattr: str = ""


# The last effect on any volume that keeps its power. Those have all effects up to it, and no other.
POWERED = Part(-1, "powered")


class Version(NamedTuple):
    """What a part holds once an effect has reached the disk."""

    effect: int
    size: int = 0  # a write that is cut short has several


def part_of(naming: Naming) -> Part:
    return Part(naming.entries[-1].folder, "name", naming.number)


def last_up_to(versions: Sequence[Version], bound: Version | None) -> Version | None:
    place = bisect_right(versions, bound) if bound else 0
    return versions[place - 1] if place else None


def times_set_by(effect: Effect) -> tuple[int, int] | None:
    returned = effect.call.returned
    return returned.file.times_ns if isinstance(effect, Attributes) and returned and returned.file else None
