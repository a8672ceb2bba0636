"""Whether a cell's test could have failed at all."""

from collections.abc import Sequence

from testbed.crash.session import CellSession
from testbed.judge.evidence import BlindSpot, Evidence
from testbed.vm.agent.outside import OutsideFile


def find(session: CellSession, evidence: Evidence) -> list[BlindSpot]:
    return []


def outside_hint(outside: Sequence[OutsideFile]) -> str:
    return f"run changed {', '.join(one.path for one in outside[:3])}, outside /data."
