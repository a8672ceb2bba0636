"""The calls of 32-bit programs are recorded as the 64-bit calls that do the same."""

import re
import subprocess

import pytest
from support.driving import WORKLOADS
from support.supervised import supervised

from testbed.image.supervisor import SOURCE
from testbed.syscalls.wording import describe

EXPECTED = """
open(a, O_RDWR)
writev(a, 3 bytes at 0) b'abc'
pwrite64(a, 3 bytes at 4294967301) b'far'
ftruncate(a, 4294967303)
ftruncate(a, 16384)
fallocate(a, 1, 4294971392, 512)
pwritev2(a, RWF_DSYNC, 3 bytes at 9) b'abc'
fchown(a)
ioctl(a, FS_IOC_SETFLAGS)
mmap(a, PROT_WRITE|MAP_SHARED)
stores to the mapping of a, from byte 8193 b'x'
stores to the mapping of a, from byte 8192 b'y'
msync(a, MS_SYNC)
mmap(a, PROT_WRITE|MAP_SHARED)
stores to the mapping of a, from byte 4096 b'z'
bind(socket)
close(a)
"""


@pytest.mark.guest
def test_their_arguments_are_translated_and_their_stores_are_stepped_through(tmp_path):
    words = ["gcc", "-m32", "-static", "-nostdlib", "-fno-pic", "-fno-builtin", "-fno-stack-protector"]
    subprocess.run([*words, "-o", tmp_path / "old", WORKLOADS / "calls_32.c"], check=True)
    model = supervised(
        tmp_path, "import os; os.execl('/files/old', 'old')", steps_stores=True, programs=["old"]
    )
    calls = list(model.record.calls.values())
    shown = [
        describe(one) + (f" {one.data}" if one.data and one.call.offset is not None else "") for one in calls
    ]
    assert shown == EXPECTED.strip().split("\n") and not model.blind
    assert [one.call.offset for one in model.record.calls.values() if one.call.name == "mmap"] == [8192, 4096]
    assert calls[7].call.arguments[1:3] == (7, 0xFFFFFFFF) and calls[6].call.syncs


def test_each_call_that_matters_has_its_32_bit_numbers_as_the_kernels_header_gives_them():
    words = ["gcc", "-E", "-dM", "-include", "asm/unistd_32.h", "-xc", "/dev/null"]
    header = subprocess.run(words, check=True, capture_output=True, text=True).stdout
    names = {int(number): name for name, number in re.findall(r"__NR_(\w+) (\d+)", header)}
    types, table = (SOURCE / "call_types.h").read_text(), (SOURCE / "i386.c").read_text().partition("{0}")[0]
    ours = {int(number): name for number, name in re.findall(r"(?:SAME|AS)\((\d+), (\w+)", table)}
    wanted = set(re.findall(r"(?m)^ +CALL\((\w+)", types))
    plain = {number: re.sub(r"(_time64|64|32|(?<=mmap)2)$", "", name) for number, name in names.items()}
    theirs = {n: name for n in names for name in {names[n], plain[n]} & wanted}
    assert ours == theirs and set(ours.values()) == wanted
    assert re.findall(r"EVERYWHERE\((\d+)\)", table) == re.findall(r"#define NUMBER_\w+ (\d+)", types)
