"""A rule looks at one violation, and either shows its cause or returns None."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Flag, auto

from testbed.explain.causes.cause import Cause
from testbed.explain.context import ViolationContext

Find = Callable[[ViolationContext], Cause | None]


class Situation(Flag):
    """The circumstances of a violation. A rule names those in which it is to be tried."""

    FILESYSTEM_DAMAGED = auto()  # it does not mount, or fsck finds damage
    CACHE_LOST = auto()  # the crash state lacks sectors that the disk had received
    UNSAFE_AT_ACK = auto()  # the power failed, and the record never was safe
    DAMAGED_LATER = auto()  # the power failed during some later work
    PROCESS_KILLED = auto()  # the kernel survived, with its page cache
    UNWRITTEN_AT_ACK = auto()  # the same, and the record is lost: no sync would have saved it
    ANY = FILESYSTEM_DAMAGED | CACHE_LOST | UNSAFE_AT_ACK | DAMAGED_LATER | PROCESS_KILLED | UNWRITTEN_AT_ACK

    @classmethod
    def of(cls, context: ViolationContext) -> "Situation":
        if context.kind in ("unmountable", "unclean"):
            return cls.FILESYSTEM_DAMAGED
        if context.method.keeps_page_cache:
            return (
                cls.PROCESS_KILLED | cls.UNWRITTEN_AT_ACK if context.was_unsafe_at_ack else cls.PROCESS_KILLED
            )
        when = cls.UNSAFE_AT_ACK if context.was_unsafe_at_ack else cls.DAMAGED_LATER
        return when | cls.CACHE_LOST if context.held else when


@dataclass(frozen=True)
class Rule:
    """A function that looks for one cause, and the situations in which it applies."""

    find: Find
    situations: Situation


def rule(situations: Situation) -> Callable[[Find], Rule]:
    """Make a rule of a function."""
    return lambda find: Rule(find, situations)
