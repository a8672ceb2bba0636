"""In a guest: log a filesystem with the kernel's own target. Prints the log and the final disk, as a .tar.gz.

It makes the ioctls that dmsetup would, since a package more would be an image more to build.
"""

import fcntl
import os
import struct
import subprocess

SIZE = 32 << 20
CREATE, REMOVE, RESUME, LOAD, MESSAGE = 3, 4, 6, 9, 14


def sh(line):
    return subprocess.run(line, shell=True, check=True, stdout=subprocess.PIPE, text=True).stdout.strip()


def mapper(request, payload=b"", targets=0):
    header = struct.pack("3I3I4xI8xQ128s", 4, 0, 0, 4096, 312, targets, 0, 0, b"logged")
    message = bytearray((header.ljust(312, b"\0") + payload).ljust(4096, b"\0"))
    with open("/dev/mapper/control", "rb") as control:
        fcntl.ioctl(control, 0xC138FD00 | request, message)


def mark(text):
    mapper(MESSAGE, bytes(8) + b"mark " + text.replace(" ", "\\ ").encode())


def save(key, synced):
    mark(f"begin {key} saved")
    with open(f"/mnt/{key}", "w") as file:
        file.write("saved")
        file.flush()
        if synced:
            os.fsync(file.fileno())
    mark(f"ack {key} saved")


os.chdir("/tmp")
sh(f"modprobe -a loop dm-log-writes && truncate -s {SIZE} final.img && truncate -s 8M log")
disk, log = (sh(f"losetup --find --show {name}") for name in ("final.img", "log"))
mapper(CREATE)
mapper(LOAD, struct.pack("QQiI16s", 0, SIZE // 512, 0, 0, b"log-writes") + f"{disk} {log}".encode(), 1)
mapper(RESUME)
sh("mkfs.ext4 -q -b 4096 -N 64 -E lazy_itable_init=0,lazy_journal_init=1 /dev/dm-0")
mark("mkfs")
sh("mount /dev/dm-0 /mnt")
save("synced", synced=True)
save("unsynced", synced=False)
sh("umount /mnt")
mapper(REMOVE)
sh(f"losetup --detach {disk} {log}")
os.execvp("tar", ["tar", "--sparse", "-cz", "log", "final.img"])
