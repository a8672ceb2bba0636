"""`[disk] ignore_flushes`: the disk reports each flush as done, and keeps all in its cache."""

from testbed.disk.recorder import Request, Treatment
from testbed.faults.fault import Fault


class IgnoredFlushes(Fault):
    key = "ignore_flushes"
    table = "disk"
    is_a_switch = True
    defeats_flushes = True

    def treat(self, request: Request, number: int) -> Treatment:
        return Treatment.IGNORE if request in ("flush", "fua") else Treatment.OBEY
