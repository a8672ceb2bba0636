"""One litmus workload for each persistence property. $LITMUS chooses.

Each has the files that it starts with, its calls, the files that it ends with, and the other outcomes that its
property allows. `recover` prints `new` for the last files, and `old` for the first or any that are allowed.
Otherwise it prints the files that it found: a value that nobody began, which the testbed calls `corrupt`.

The kernel does nothing unasked. A litmus has it commit between its calls only if that is the worst moment:
what is on the disk before the next call starts cannot be overtaken by it.
"""

import os
import sys

Files = dict[str, bytes]

KEY = "files"
FOLDERS = "one", "two"
A, B, C, D = (letter * 4096 for letter in (b"a", b"b", b"c", b"d"))

_SYNC_FILE_RANGE_WRITE_AND_WAIT = 7
_REMOUNT_READ_ONLY = 33
_BTRFS_IOC_START_SYNC = 0x80089418
_BTRFS_IOC_WAIT_SYNC = 0x40089416
_NILFS_IOCTL_SYNC = 0x80086E8A


def write(path: str, data: bytes, flags: int = 0, offset: int = 0) -> None:
    file = os.open(path, os.O_WRONLY | flags)
    os.lseek(file, offset, os.SEEK_SET)
    assert os.write(file, data) == len(data)
    os.close(file)


def create(path: str, data: bytes = b"") -> None:
    write(path, data, os.O_CREAT | os.O_EXCL)


def append(path: str, data: bytes) -> None:
    write(path, data, os.O_APPEND)


def fsync(path: str) -> None:
    file = os.open(path, os.O_RDONLY)
    os.fsync(file)
    os.close(file)


def write_back(path: str) -> None:
    """The kernel picks files for write-back in an order of its own. This has it pick one first."""
    import ctypes

    file, whole = os.open(path, os.O_RDONLY), ctypes.c_int64(0)
    assert ctypes.CDLL(None).sync_file_range(file, whole, whole, _SYNC_FILE_RANGE_WRITE_AND_WAIT) == 0
    os.close(file)


def commit(point: str) -> None:
    """Do what the kernel's timer would: write the metadata, and only such data as the filesystem insists on."""
    import fcntl

    import marks

    marks.point(point)
    with open("/proc/self/mounts") as mounts:
        device, _, kind, *_ = [words for words in map(str.split, mounts) if words[1] == "/data"][-1]
    root = os.open(".", os.O_RDONLY)
    if kind == "btrfs":  # its fsync logs one inode, and commits nothing
        transaction = fcntl.ioctl(root, _BTRFS_IOC_START_SYNC, bytes(8))
        fcntl.ioctl(root, _BTRFS_IOC_WAIT_SYNC, transaction)
    elif kind == "nilfs2":  # its fsync of an unchanged directory writes nothing
        fcntl.ioctl(root, _NILFS_IOCTL_SYNC, bytes(8))
    elif kind == "zfs":  # its fsync only writes the intent log
        assert os.spawnlp(os.P_WAIT, "zpool", "zpool", "sync") == 0
    elif kind in ("ext2", "vfat"):  # with no journal, metadata waits in the device's own page cache
        fsync(device)
    else:
        os.fchown(root, -1, -1)  # a new ctime puts the directory in the running transaction
        os.fsync(root)
    os.close(root)


def finish() -> None:
    """Bring the new files to the disk: sync writes all dirty data back, and then commits."""
    import ctypes

    os.sync()
    fsync(".")  # on ext2 and vfat, sync sends no last flush
    assert ctypes.CDLL(None).mount(None, b".", None, ctypes.c_ulong(_REMOUNT_READ_ONLY), None) == 0


class Litmus:
    """One test: the files before and after its calls, and which states a crash may leave."""

    old: Files = {"one/f": A}
    new: Files

    def act(self) -> None:
        raise NotImplementedError

    def allows(self, found: Files) -> bool:
        return False

    def is_new(self, found: Files) -> bool:
        return found == self.new

    def run(self) -> None:
        import marks  # not at the top: `recover` runs often, and needs none

        self.act()
        commit("done")
        finish()
        marks.ack(KEY, "new")


class OverwriteSector(Litmus):
    """Overwrite one block in the middle of a file."""

    old, new = {"one/f": A * 3}, {"one/f": A + B + A}

    def act(self) -> None:
        write("one/f", B, offset=len(A))


class OverwriteBlocks(Litmus):
    """Overwrite three blocks with one call."""

    old, new = {"one/f": A * 3}, {"one/f": B * 3}

    def act(self) -> None:
        write("one/f", B * 3)


class AppendBlock(Litmus):
    """Append one block."""

    new = {"one/f": A + B}

    def act(self) -> None:
        append("one/f", B)


class AppendBlocks(Litmus):
    """Append three blocks with one call."""

    new = {"one/f": A + B * 3}

    def act(self) -> None:
        append("one/f", B * 3)


class _Growing(Litmus):
    def allows(self, found: Files) -> bool:
        data = found.get("one/f", b"")
        return len(found) == 1 and data.startswith(self.old["one/f"]) and self.new["one/f"].startswith(data)


class AppendContent(_Growing):
    """It starts and ends inside a block."""

    old, new = {"one/f": b"a" * 5000}, {"one/f": b"a" * 5000 + b"b" * 6000}

    def act(self) -> None:
        append("one/f", b"b" * 6000)


class AppendPrefix(_Growing):
    """Append three blocks. Any prefix of them may survive."""

    new = {"one/f": A + B + C + D}

    def act(self) -> None:
        for block in B, C, D:
            append("one/f", block)


class Rename(Litmus):
    """Move a file to another directory."""

    new = {"two/g": A}

    def act(self) -> None:
        os.rename("one/f", "two/g")


class ReplaceByRename(Litmus):
    """Write a new file, and rename it over the old one, with no sync."""

    new = {"one/f": B}

    def act(self) -> None:
        create("one/tmp", B)
        os.rename("one/tmp", "one/f")

    def allows(self, found: Files) -> bool:
        return found.get("one/f") in (A, B)


class ReplaceByTruncate(Litmus):
    """Truncate a file and write it anew, with no sync."""

    new = {"one/f": B}

    def act(self) -> None:
        file = os.open("one/f", os.O_WRONLY | os.O_TRUNC)
        commit("truncated")
        os.write(file, B)
        os.close(file)


class CreateByRename(Litmus):
    """Write a new file, and rename it to an unused name, with no sync."""

    old, new = {}, {"one/f": B}

    def act(self) -> None:
        create("one/tmp", B)
        os.rename("one/tmp", "one/f")

    def allows(self, found: Files) -> bool:
        return found.get("one/f") in (None, B)


class _Ordered(Litmus):
    """Only the second call without the first is forbidden. Whether each is atomic is another litmus."""

    def kept(self, found: Files) -> tuple[bool, bool]:
        raise NotImplementedError

    def allows(self, found: Files) -> bool:
        first, second = self.kept(found)
        return first or not second


class AppendsToOneFile(_Ordered):
    """Append to one file twice."""

    new = {"one/f": A + B + C}

    def act(self) -> None:
        append("one/f", B)
        append("one/f", C)

    def kept(self, found: Files) -> tuple[bool, bool]:
        return B in found.get("one/f", b""), C in found.get("one/f", b"")


class AppendsToTwoFiles(_Ordered):
    """Append to one file, and then to another."""

    old, new = {"one/f": A, "two/g": A}, {"one/f": A + B, "two/g": A + C}

    def act(self) -> None:
        append("one/f", B)
        append("two/g", C)
        write_back("two/g")

    def kept(self, found: Files) -> tuple[bool, bool]:
        return found.get("one/f") == A + B, found.get("two/g") == A + C


class AppendThenRename(_Ordered):
    """Append to a file, and then rename it."""

    new = {"one/g": A + B}

    def act(self) -> None:
        append("one/f", B)
        os.rename("one/f", "one/g")

    def kept(self, found: Files) -> tuple[bool, bool]:
        return found.get("one/g") == A + B, "one/g" in found


class OverwriteThenCreate(_Ordered):
    """Overwrite one file, and then create another."""

    new = {"one/f": B, "two/g": b""}

    def act(self) -> None:
        write("one/f", B)
        create("two/g")

    def kept(self, found: Files) -> tuple[bool, bool]:
        return found.get("one/f") == B, "two/g" in found


class CreateThenUnlink(_Ordered):
    """Create one file, and then unlink another."""

    old, new = {"two/g": b""}, {"one/f": b""}

    def act(self) -> None:
        create("one/f")
        os.unlink("two/g")

    def kept(self, found: Files) -> tuple[bool, bool]:
        return "one/f" in found, "two/g" not in found


class FsyncNewFile(Litmus):
    """The one property that is about a moment: the file is acknowledged, and breaking it is a loss."""

    old, new = {}, {"one/f": B}

    def act(self) -> None:
        create("one/f", B)
        fsync("one/f")

    def allows(self, found: Files) -> bool:
        return True

    def is_new(self, found: Files) -> bool:
        return "one/f" in found

    def run(self) -> None:
        import marks

        self.act()
        marks.ack(KEY, "new")
        finish()


LITMUS = {
    "overwrite-sector": OverwriteSector,
    "overwrite-blocks": OverwriteBlocks,
    "append-block": AppendBlock,
    "append-blocks": AppendBlocks,
    "append-content": AppendContent,
    "append-prefix": AppendPrefix,
    "rename": Rename,
    "replace-by-rename": ReplaceByRename,
    "replace-by-truncate": ReplaceByTruncate,
    "create-by-rename": CreateByRename,
    "appends-to-one-file": AppendsToOneFile,
    "appends-to-two-files": AppendsToTwoFiles,
    "append-then-rename": AppendThenRename,
    "overwrite-then-create": OverwriteThenCreate,
    "create-then-unlink": CreateThenUnlink,
    "fsync-new-file": FsyncNewFile,
}


def setup(litmus: Litmus) -> None:
    for folder in FOLDERS:
        os.mkdir(folder)
    for path, data in litmus.old.items():
        create(path, data)


def recover(litmus: Litmus) -> None:
    found = {}
    for path in sorted(f"{folder}/{name}" for folder in FOLDERS for name in os.listdir(folder)):
        with open(path, "rb") as file:
            found[path] = file.read()
    print(KEY, outcome(litmus, found))


def outcome(litmus: Litmus, found: Files) -> str:
    if litmus.is_new(found):
        return "new"
    if found == litmus.old or litmus.allows(found):
        return "old"
    return " ".join(f"{path}=[{runs(data)}]" for path, data in found.items()) or "none"


def runs(data: bytes) -> str:
    """Such as `4096 a, 4096 zero`."""
    parts: list[str] = []
    while data and len(parts) < 4:
        rest = data.lstrip(data[:1])
        name = chr(data[0]) if data[:1].isalpha() else f"0x{data[0]:02x}" if data[0] else "zero"
        parts.append(f"{len(data) - len(rest)} {name}")
        data = rest
    return ", ".join([*parts, f"{len(data)} more"] if data else parts)


if __name__ == "__main__":
    chosen = LITMUS[os.environ["LITMUS"]]
    {"setup": setup, "run": chosen.run, "recover": recover}[sys.argv[1]](chosen())
