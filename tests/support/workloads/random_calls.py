"""Seeded random calls of every kind that changes a file, each sequence in a directory of its own."""

import _thread
import ctypes
import fcntl
import mmap
import os
import struct
import sys
from random import Random

LIBC = ctypes.CDLL(None)
NAMES = ["a", "b", "d", "e", "d/a", "d/b", "d/e", "e/a", "\udcff b"]
SIZES = [0, 1, 700, 4096, 8192, 9000]
OPENS = [0, os.O_TRUNC, os.O_APPEND, os.O_DSYNC, os.O_EXCL]
ALLOCATIONS = [
    0,
    1,
    3,
    8,
    16,
    17,
    32,
]  # plain, keep the size, punch, collapse, zero, zero and keep the size, insert
if os.environ.get("NO_SHIFTS"):
    ALLOCATIONS = [mode for mode in ALLOCATIONS if mode not in (8, 32)]
FICLONE, FICLONERANGE, AT_FDCWD, RENAME_EXCHANGE = 0x40049409, 0x4020940D, -100, 2


def calls(random, held):
    name, other, size, length = *random.choices(NAMES, k=2), *random.choices(SIZES, k=2)
    fd, source, data = *random.choices(held, k=2), random.randbytes(length)
    return [
        lambda: held.append(os.open(name, os.O_RDWR | os.O_CREAT | random.choice(OPENS))),
        lambda: held.append(os.open(name, os.O_RDWR | os.O_CREAT)),
        lambda: held.append(os.open(".", os.O_RDWR | os.O_TMPFILE)),
        lambda: held.append(os.dup(fd)),
        lambda: os.write(fd, data),
        lambda: os.pwrite(fd, data, size),
        lambda: os.writev(fd, [data, b"and more"]),
        lambda: os.pwritev(fd, [data, b"."], size, random.choice([0, os.RWF_APPEND])),
        lambda: os.lseek(fd, size, os.SEEK_SET),
        lambda: os.sendfile(fd, source, 0, length),
        lambda: os.copy_file_range(source, fd, length, 0, random.choice([None, size])),
        lambda: fcntl.ioctl(fd, FICLONE, source),
        lambda: fcntl.ioctl(fd, FICLONERANGE, struct.pack("4Q", source, 0, length, size)),
        lambda: os.ftruncate(fd, size),
        lambda: os.truncate(name, size),
        lambda: LIBC.fallocate(fd, random.choice(ALLOCATIONS), ctypes.c_long(size), ctypes.c_long(length)),
        lambda: os.mkdir(name),
        lambda: os.mkfifo(name + ".pipe"),
        lambda: os.symlink(other, name),
        lambda: os.link(name, other, follow_symlinks=False),
        lambda: os.link(f"/proc/self/fd/{fd}", name, src_dir_fd=fd),
        lambda: os.rename(name, other),
        lambda: LIBC.renameat2(AT_FDCWD, os.fsencode(name), AT_FDCWD, os.fsencode(other), RENAME_EXCHANGE),
        lambda: os.unlink(name),
        lambda: os.rmdir(name),
        lambda: os.chmod(name, random.choice([0o700, 0o4755])),
        lambda: os.fchown(fd, size, length),
        lambda: os.lchown(name, 7, -1),
        lambda: os.setxattr(fd, "user.note", data[:20]),
        lambda: os.removexattr(name, "user.note"),
        lambda: os.utime(name, (1, 2)),
        lambda: os.fsync(fd),
        lambda: os.fdatasync(fd),
        lambda: os.fsync(os.open(random.choice([".", "d", "e"]), os.O_RDONLY | os.O_DIRECTORY)),
    ]


def common_calls(random, held):
    """Those of most programs, so that several appends are often pending at once."""
    name, other, fd = *random.choices("abc", k=2), random.choice(held)
    data, size = random.randbytes(random.choice([10, 700, 4096, 9000])), random.choice(SIZES)
    return [
        *[lambda: os.pwrite(fd, data, os.fstat(fd).st_size)] * 8,
        *[lambda: os.pwrite(fd, data, size)] * 2,
        *[lambda: held.append(os.open(name, os.O_RDWR | os.O_CREAT | random.choice(OPENS)))] * 3,
        lambda: os.close(held.pop()) if len(held) > 1 else None,
        lambda: os.ftruncate(fd, random.choice([size, os.fstat(fd).st_size])),
        lambda: os.rename(name, other),
        lambda: os.unlink(name),
        lambda: LIBC.sync_file_range(fd, ctypes.c_long(random.choice([0, size])), ctypes.c_long(size), 7),
        lambda: random.choice([os.fsync, os.fdatasync])(fd),
    ]


def attempt(call, done=None):
    try:
        call()
    except OSError:
        pass
    finally:
        if done:
            done.release()


def play(seed, count):
    random, kinds = Random(seed), common_calls if int(seed) >= 100 else calls
    os.chdir(f"/data/{seed}")
    held = [os.open("a", os.O_RDWR)]
    for _ in range(count):
        call, who = random.choice(kinds(random, held)), random.random()
        if who < 0.05:
            (done := _thread.allocate_lock()).acquire()
            _thread.start_new_thread(attempt, (call, done))
            done.acquire()
        elif who > 0.97 and (child := os.fork()):
            os.waitpid(child, 0)
        else:
            attempt(call)
            if who > 0.97:
                os._exit(0)


for seed in sys.argv[2:]:
    play(seed, int(sys.argv[1]))
mmap.mmap(os.open("/data/mapped", os.O_RDWR), 1)
