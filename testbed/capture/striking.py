"""The host's part in striking a call: it notes the moment in the trace, and has the disk fail its requests."""

import time
from collections import defaultdict

from testbed.disk.recorder import Recorder, Request, Treatment
from testbed.faults.aim import Aim
from testbed.syscalls.content import pages_of
from testbed.syscalls.record import Call
from testbed.trace.strike import Moment


class Striking:
    """For one command. The supervisor waits for the host at the call, and if the disk is to fail, at its return."""

    def __init__(self, aim: Aim, recorder: Recorder) -> None:
        self.has_struck = False
        self.written: dict[int, set[int]] = defaultdict(set)  # pages, by inode
        self._aim = aim
        self._recorder = recorder
        self._fails_until = 0.0

    def on_call(self, call: Call) -> bool:
        """Returns whether it has added a note to the trace."""
        if self.has_struck or not call.is_struck:
            return False
        self.has_struck = True
        self._recorder.add_fault(self, call.volume)
        self._recorder.note(Moment.STRUCK.note(words=self._aim.way.words, cuts_power=self._aim.cuts_power))
        self._fails_until = time.monotonic() + self._aim.seconds
        return True

    def on_return(self, call: Call, result: int) -> None:
        if call.is_struck and not self._aim.way.lasts:
            self.end()
        if (
            self._aim.way.request == "write"
            and call.effect == "contents"
            and call.file
            and call.offset is not None
        ):
            # A write that syncs can fail, and leave its data in the cache all the same.
            self.written[call.file.inode].update(pages_of(call.offset, max(result, call.length)))

    def end(self) -> None:
        self._fails_until = 0

    def treat(self, request: Request, number: int) -> Treatment:
        fails = request == self._aim.way.request and time.monotonic() < self._fails_until
        return Treatment.FAIL if fails else Treatment.OBEY
