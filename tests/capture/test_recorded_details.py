"""What a replay of the calls needs from the record, and the calls whose meaning depends on a flag."""

import pytest
from support.supervised import supervised

from testbed.syscalls.effects import Naming, Write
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


FLAGS = """
import ctypes, fcntl, os, struct, threading
libc = ctypes.CDLL(None)
libc.syscall.restype = ctypes.c_long
def call(*words):
    return libc.syscall(*(ctypes.c_long(word) if isinstance(word, int) else word for word in words))
def mapped(fd, offset, address=0):
    return call(9, address, 4096, 1, 0x11 if address else 1, fd, offset)
def made(path, flags=0):
    return os.open(path, os.O_RDWR | os.O_CREAT | flags)
def set_flag(path, flag):
    fd = os.open(path, os.O_RDONLY)
    (old,) = struct.unpack("l", fcntl.ioctl(fd, 0x80086601, bytes(8)))
    fcntl.ioctl(fd, 0x40086602, struct.pack("l", old | flag))

a, b = made("a"), made("b")
os.pwrite(a, b"read-only", 12288)
call(26, mapped(os.open("a", os.O_RDONLY), 12288), 4096, 4)
for fd, data, offset in (a, b"first", 0), (a, b"beyond", 4096), (b, b"second", 4096), (b, b"across", 8190):
    os.pwrite(fd, data, offset)
room = call(9, 0, 3 * 4096, 0, 0x22, -1, 0)
mapped(a, 0, room), mapped(b, 4096, room + 4096), mapped(made("b"), 8192, room + 8192)
assert call(26, room, 3 * 4096, 4) == 0

os.write(made("large"), b"by setup")
flagged = made("flagged")
os.write(flagged, b"before the flag")
set_flag("flagged", 0x8)
thread = threading.Thread(target=os.pwrite, args=(flagged, b"after the flag", 4096))
thread.start(), thread.join()
os.mkdir("plain"), os.mkdir("dirsync"), os.mkdir("sync")
set_flag("dirsync", 0x10000), set_flag("sync", 0x8)
os.write(made("sync/child"), b"inherited")
os.mkdir("dirsync/inner"), made("dirsync/inner/file"), made("plain/file")
os.link("dirsync/inner/file", "plain/link"), os.rename("plain/file", "dirsync/moved")

def opened_in_root(path, flags):
    how = struct.pack("3Q", flags, 0o644 if flags & os.O_CREAT else 0, 16)
    return call(437, os.open("plain", os.O_PATH), path, how, 24)
os.write(opened_in_root(b"/rooted", os.O_WRONLY | os.O_CREAT), b"long text")
os.write(opened_in_root(b"/../rooted", os.O_WRONLY | os.O_TRUNC), b"short")
os.write(opened_in_root(b"/rooted", os.O_WRONLY | os.O_CREAT), b"S")

log = made("log", os.O_APPEND)
os.write(log, b"abc"), os.pwritev(log, [b"d"], 0, os.RWF_DSYNC)
try:
    os.pwritev(log, [b"X"], 1, 0x20)
except OSError:  # before Linux 6.9
    pass
call(469, -100, b"log", bytes(24), 24, 0)
call(16, log, 0xC0045878, 0)
"""


@pytest.fixture(scope="module")
def flags(tmp_path_factory):
    return supervised(tmp_path_factory.mktemp("flags"), FLAGS, setup="chattr +S large")


def covered(model, *texts):
    by_text = {effect.data.decode(): effect for effect in model.effects if isinstance(effect, Write)}
    return [bool(by_text[text].syncs) for text in texts]


def last(model, name):
    return [one for one in model.record.calls.values() if one.call.name == name][-1]


def test_an_msync_covers_each_mapping_that_could_write_and_no_more(flags):
    assert covered(flags, "first", "second", "across") == [True] * 3
    assert covered(flags, "read-only", "beyond") == [False] * 2
    syncs = [(sync.node, sync.part) for sync in flags.syncs if sync.call.call.name == "msync"]
    assert syncs == [(flags.final.find("a"), (0, 4095)), (flags.final.find("b"), (4096, 12287))]


def test_the_flags_of_chattr_count_as_syncs(flags):
    assert covered(flags, "by setup", "after the flag", "inherited", "before the flag") == [True] * 3 + [
        False
    ]
    synced = {one.path: set(one.syncs) for one in flags.effects if isinstance(one, Naming) and one.syncs}
    outer, inner = flags.final.find("dirsync"), flags.final.find("dirsync/inner")
    assert synced == {"dirsync/inner": {outer}, "dirsync/inner/file": {inner}, "dirsync/moved": {outer}}


def test_a_path_is_looked_up_in_the_root_that_openat2_is_given(flags):
    content = flags.final.nodes[flags.final.find("plain/rooted")].content
    assert content.read(0, content.size) == b"Short" and not flags.blind


def test_newer_calls_and_flags_are_understood_even_where_the_kernel_refuses_them(flags):
    assert [one.call.offset for one in flags.record.calls.values() if one.call.name == "pwritev2"][-2:] == [
        3,
        1,
    ]
    setting = last(flags, "file_setattr").call
    assert (setting.effect, setting.file.path) == ("metadata", "/data/log")
    assert last(flags, "ioctl").call.id < setting.id  # a thaw changes no file
