"""The faults that a plan may ask for."""

import pkgutil

from testbed.faults.fault import Fault

# To add a fault, write its file and add its line here.
_CLASSES = (
    "testbed.faults.failed_request:FailedWrite",
    "testbed.faults.failed_request:FailedFlush",
    "testbed.faults.ignored_flushes:IgnoredFlushes",
)

FAULTS: dict[str, type[Fault]] = {fault.key: fault for fault in map(pkgutil.resolve_name, _CLASSES)}
