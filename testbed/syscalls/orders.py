"""The orders that a real filesystem keeps among changes which no sync has covered. docs/schedules.md has a table."""

from dataclasses import dataclass
from typing import Literal

from testbed.syscalls.content import PAGE


@dataclass(frozen=True)
class Orders:
    """With any of these, metadata is committed in the order of its calls, and a file is written back from its start."""

    # Where new data goes: over the old; to new blocks, which only a commit makes visible; or into the journal.
    data: Literal["in place", "copied", "journaled"] = "in place"
    size_follows_data: bool = False  # otherwise a file's last block may end in zeroes, after an append
    replacing_writes_back: bool = False  # a rename over another file comes with its data
    syncs_commit: bool = False  # a sync of one change commits all metadata before it, and not only its own
    syncs_names: bool = False  # a file's fsync keeps the changes to its names
    write_bytes: int = PAGE  # that a long write copies at a time. Nothing is written back in between
