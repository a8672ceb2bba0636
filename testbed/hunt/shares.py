"""The unit in which a cell's sequences are handed to threads and workers."""

import threading
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass

from testbed.base.slots import Slots
from testbed.store.cell_folder import CellFolder
from testbed.store.hunt_schema import Hunt


@dataclass(frozen=True)
class Share:
    """Some sequences for one hunter, and what is known so far."""

    numbers: range
    known: Hunt
    seconds: float  # after which no further sequence is started
    checks: float  # likewise


# It fills in the hunt, which has the work so far even if it raises. Evidence that is to be kept goes into the folder.
Search = Callable[[Share, Hunt, CellFolder], None]


@dataclass(frozen=True)
class Hunters:
    """Where the sequences of one cell can run. There is one search, and another for each spare slot."""

    open: Callable[[threading.Event], AbstractContextManager[Search]]  # once that is set, it may give up
    slots: Slots
    share_size: int  # in sequences, where those are quick
