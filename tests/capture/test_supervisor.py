"""The supervisor itself, in real guests: what it records, and what happens where it cannot."""

import struct
import subprocess

import pytest
from elftools.elf.elffile import ELFFile
from support.driving import classes, compile_static

from testbed.store.cell_folder import CellFolder
from testbed.syscalls.wording import describe
from testbed.trace.format import EventKind

pytestmark = pytest.mark.guest

PYTHON = r"""
import ctypes, mmap, os, signal, socket, threading
os.mkdir("d")
os.symlink("d", "link")
fd = os.open("link/f", os.O_RDWR | os.O_CREAT)
os.writev(fd, [b"ab", b"c"])
os.pwrite(os.dup(fd), b"\xff\n", 10)
os.rename("d/f", b"d/\xfe")
os.sendfile(os.open("copy", os.O_WRONLY | os.O_CREAT), fd, 1, 2)
os.setxattr("copy", "user.a", b"value")
mmap.mmap(fd, 12).flush()
os.unlink(b"d/\xfe")
thread = threading.Thread(target=os.ftruncate, args=(fd, 1))
thread.start()
thread.join()
os.utime(fd)
os.chmod(f"/proc/self/fd/{fd}", 0o600)
os.symlink("/data/made", "/tmp/dangling")
os.close(os.open("/tmp/dangling", os.O_WRONLY | os.O_CREAT))
open("/tmp/elsewhere", "w").write("x")
os.write(os.open("/tmp/written", os.O_WRONLY | os.O_CREAT | os.O_SYNC), b"x")
mmap.mmap(os.open("/tmp/elsewhere", os.O_RDWR), 1).flush()
os.fsync(os.open("/root/synced", os.O_CREAT))
for nameless in os.open("/tmp", os.O_TMPFILE | os.O_RDWR), os.memfd_create("m"), os.open("/tmp", 0):
    os.fsync(nameless)
os.dup2(os.open("/tmp/errors", os.O_WRONLY | os.O_CREAT), 2)
os.fsync(2)
socket.socket(socket.AF_UNIX).bind("socket")
if not (child := os.fork()):
    os.kill(os.getpid(), signal.SIGSTOP)
    os.chroot("d")
    os.mkdir("/inner")
    os._exit(0)
assert os.WIFSTOPPED(os.waitpid(child, os.WUNTRACED)[1]) and not os.listdir("d")
os.kill(child, signal.SIGCONT)
os.wait()
try:
    os.rmdir("missing")
except FileNotFoundError:
    os.kill(1, signal.SIGKILL)
"""
EXPECTED = r"""
mkdir(d)
symlink(d, link)
openat(d/f, O_RDWR|O_CREAT)
writev(d/f, 3 bytes at 0) b'abc'
pwrite64(d/f, 2 bytes at 10) b'\xff\n'
rename(d/f, d/\xfe)
openat(copy, O_WRONLY|O_CREAT)
sendfile(copy, d/\xfe, 2 bytes at 0) b'bc'
setxattr(user.a, copy) b'value'
mmap(d/\xfe, PROT_WRITE|MAP_SHARED)
msync(d/\xfe, MS_SYNC)
unlink(d/\xfe)
ftruncate(a file with no name, 1)
utimensat(a file with no name)
chmod(a file with no name)
openat(made, O_WRONLY|O_CREAT)
bind(socket)
mkdir(d/inner)
rmdir(missing) = ENOENT
close(a file with no name)
"""


def test_the_record_has_each_call_with_its_data_its_place_and_its_stack(testbed):
    testbed.write("calls.py", PYTHON)
    program = compile_static("pair", testbed.folder)
    run = testbed.run("""
        crash.schedules = "quiet"
        crash.restart = false
        guest.files = ["calls.py", "pair"]
        matrix = { filesystem = "btrfs", way = "log-first" }
        crash.checks = 0
        [workload]
        setup = "/files/pair setup"
        run = "python3 -S /files/calls.py && /files/pair run"
        recover = "/files/pair recover"
        """)
    assert run.status == 3 and "run syncs /root/synced" in run.cell()["reason"], run.stderr
    folder = CellFolder(run.folder / "cells" / run.cell()["name"])
    record, trace = folder.record("run"), folder.trace("run")
    outside = [(sync.name, sync.path) for sync in record.outside_syncs]
    assert outside == [("write", "/tmp/written"), ("msync", "/tmp/elsewhere"), ("fsync", "/root/synced")]
    calls = list(record.calls.values())
    of_python, of_pair = calls[:-9], calls[-9:]
    shown = [describe(one) + (f" {one.data}" if one.data else "") for one in of_python]
    assert shown == EXPECTED.strip().split("\n")
    assert of_python[2].returned.file.inode == of_python[12].call.file.inode != 0
    assert [one.returned.file.inode for one in of_python[13:15]] == [of_python[12].call.file.inode] * 2

    (begin, _), (ack, _) = trace.marks()
    assert of_python[-1].returned.cut < begin <= of_pair[0].call.cut and of_pair[-1].returned.cut == ack - 1
    flushes = [
        index for index, event in enumerate(trace.events) if event.kind == EventKind.FLUSH and index >= begin
    ]
    during = {one.call.id: [at for at in flushes if one.call.cut <= at < one.returned.cut] for one in of_pair}
    assert [bool(found) for found in during.values()] == [False, False, True] * 3
    assert sum(map(len, during.values())) == len(flushes)

    with program.open("rb") as file:
        (work,) = ELFFile(file).get_section_by_name(".symtab").get_symbol_by_name("work")
    in_work = range(work["st_value"], work["st_value"] + work["st_size"])
    for one in of_pair:
        stack, words = record.stacks[one.call.stack]
        assert any(word in in_work for _, word in struct.iter_unpack("<HQ", words))
        assert "/files/pair" in record.code[stack.code].maps


REWRITE = """
    matrix.filesystem = "xfs"
    crash.checks = 0
    [workload]
    setup = "echo old > f"
    run = "{}"
    recover = "echo f $(cat f)"
    """
UNSAFE = "mark begin f new; echo new > f; sync f; mark ack f new"


def test_a_workload_that_runs_strace_still_gets_its_schedules(testbed):
    plan = REWRITE.format(f"strace -fo /tmp/log sh -c '{UNSAFE}' && grep -q fsync /tmp/log")
    cell = testbed.run(f'crash.schedules = "quiet commit"\n{plan}').cell()
    assert (cell["verdict"], cell["violations"][0]["schedule"]) == ("fail", "commit"), cell


def test_where_it_cannot_run_the_result_is_inconclusive_and_says_why(testbed):
    # x32's getpid, and then an exit.
    source = 'void _start(void) { __asm__("syscall; mov $60, %%eax; syscall" :: "a"(0x40000027), "D"(0)); }'
    words = ["gcc", "-static", "-nostdlib", "-xc", "-", "-o", testbed.folder / "old"]
    subprocess.run(words, input=source.encode(), check=True)
    cell = testbed.run(
        'guest.files = "old"'
        + REWRITE.format("/files/old && mark begin f new; echo new 1<> f; sync f; mark ack f new"),
    ).cell()
    assert (cell["verdict"], classes(cell), cell["coverage"]["exhaustive"]) == (
        "inconclusive",
        {"unproven"},
        False,
    )
    assert [one["status"] for one in cell["schedules"]] == ["explored", *["left-out"] * 5]
    assert "commit, writeback, both and slow were not explored" in cell["reason"] and "x32" in cell["reason"]


@pytest.mark.parametrize(
    ("harm", "reason"),
    [
        ("dd if=/dev/zero of=/proc/1/mem bs=4096 seek=1024 count=64; sleep 5", "the supervisor died"),
        ("prlimit --pid 1 --nofile=0", "the supervisor lost a call"),
    ],
)
def test_a_supervisor_that_fails_makes_the_cell_inconclusive(testbed, harm, reason):
    cell = testbed.run(REWRITE.format(f"{harm}; {UNSAFE}")).cell()
    assert cell["verdict"] == "inconclusive" and cell["reason"].startswith(reason), cell
