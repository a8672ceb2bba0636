"""What a replay of the calls needs from the record, and the calls whose meaning depends on a flag."""

import pytest
from support.supervised import supervised

from testbed.syscalls.wording import describe

pytestmark = pytest.mark.guest

CLOSES = """
import os, time
os.close(os.open("new", os.O_WRONLY | os.O_CREAT | os.O_TRUNC))
fd = os.open("a", os.O_WRONLY | os.O_TRUNC)
copy = os.dup(fd)
os.close(fd)
os.chmod("a", 0o600)
os.write(copy, b"x")
os.close(copy)
os.close(os.open("a", os.O_WRONLY))
os.truncate("b", 4096)
fd = os.open("b", os.O_WRONLY)
os.posix_fallocate(fd, 0, 1)
os.rename("b", "c")
os.dup2(0, fd)
os.utime("c", ns=(5_000_000_001, 7_000_000_002))
os.write(os.open("new", os.O_WRONLY), str(time.time_ns()).encode())
"""
CLOSES_EXPECTED = """
openat(new, O_WRONLY|O_CREAT|O_TRUNC)
openat(a, O_WRONLY|O_TRUNC)
chmod(a)
write(a, 1 byte at 0)
close(a)
openat(a, O_WRONLY)
truncate(b, 4096)
openat(b, O_WRONLY)
fallocate(b, 0, 0, 1)
rename(b, c)
close(b)
utimensat(c)
openat(new, O_WRONLY)
write(new, 19 bytes at 0)
"""


def test_the_record_has_the_times_and_the_first_close_after_a_truncation(tmp_path):
    model = supervised(tmp_path, CLOSES)
    calls = list(model.record.calls.values())
    assert list(map(describe, calls)) == CLOSES_EXPECTED.strip().split("\n")
    assert all(model.nodes_of[one] for one in calls[1:]) and not model.syncs and not model.blind
    assert [model.nodes_of[calls[n]] for n in (4, 10)] == [[model.final.find(name)] for name in "ac"]
    assert [one.returned.file.times_ns for one in (calls[2], calls[11])] == [
        None,
        (5_000_000_001, 7_000_000_002),
    ]
    times = [one.call.time_ns for one in calls]
    assert times == sorted(times) and times[-2] < int(calls[-1].data) < times[-1]
