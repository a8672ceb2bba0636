"""A check that also learns which paths recovery has looked up."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from testbed.check.check import Check, Checked, Mounted
from testbed.vm.agent.files import Lookups


@dataclass
class WatchedCheck(Check):
    """Afterwards `lookups` has the answer for these `paths`, or None if the guest could not tell."""

    paths: Sequence[str] = field(kw_only=True)
    lookups: Lookups | None = None

    def look(self, mounted: Mounted) -> Checked:
        mounted.guest.files.watch_lookups()
        checked = mounted.recover()
        self.lookups = mounted.guest.files.lookups(self.paths)
        return checked
