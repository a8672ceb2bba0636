"""Taking out of a check's read set the blocks of ext4's journal that the kernel read ahead and never used.

With them, each combination of the blocks of an uncommitted transaction would need a check of its own.
"""

from testbed.disk import ext4_journal
from testbed.disk.crash_states import CrashStateDisk
from testbed.plan.tables.filesystems import Filesystem
from testbed.vm.guest import Guest

NOTE = (
    "The guest's kernel did not report all the blocks that it used of ext4's journal, so some checks decided fewer "
    "states than they could have. It needs CONFIG_KPROBE_EVENTS and a function jread, and a journal that holds "
    "under about 25,000 blocks at the crash."
)


def leave_out(guest: Guest, disk: CrashStateDisk, filesystem: Filesystem) -> bool:
    """Call it just after the mount. Returns False if the guest could not tell, and the read set stays whole."""
    # A repair has read the journal by itself.
    if not filesystem.traits.has_jbd2 or filesystem.repair or not (journal := ext4_journal.find(disk)):
        return True
    used = guest.stack.used_journal_blocks(journal.places)
    # A compiler may have inlined some calls of the probed function. Replay's first block shows that for most.
    if used is None or (used and journal.start and journal.start not in used):
        return False
    disk.forget(journal.only_read_ahead(used))
    return True
