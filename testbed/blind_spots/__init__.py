"""Why a cell that would pass could not have failed. Each rule is one file."""

from functools import partial

from testbed.blind_spots import beyond_the_disk, no_room, outside_data, unnoticed_damage
from testbed.blind_spots.places import outside_hint
from testbed.crash.session import CellSession
from testbed.judge.evidence import Evidence

__all__ = ["find", "outside_hint"]

# A rule may be the cause of those after it.
_RULES = (no_room.find, beyond_the_disk.find, outside_data.find)


def find(session: CellSession, evidence: Evidence, notices_damage: bool = False) -> list[str]:
    """What the first rule that applies has found. `notices_damage` says that this is known of the commands."""
    for rule in _RULES if notices_damage else (*_RULES, unnoticed_damage.find):
        if spot := session.guest.retrying(partial(rule, session, evidence)):
            return [spot]
    return []
