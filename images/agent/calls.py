"""What the lines of a generated workload call, and how its files are looked at after a crash.

A reproducer has a copy of each definition that it uses. So none may need anything else of the agent's.
"""

import ctypes
import fcntl
import mmap
import os
import stat

KEEP_SIZE = 1
PUNCH_HOLE = 2
COLLAPSE_RANGE = 8
ZERO_RANGE = 16
INSERT_RANGE = 32


def opened(file: "str | int", flags: int) -> int:
    return os.open(file if isinstance(file, str) else f"/proc/self/fd/{file}", flags)


def libc(name: str, *arguments: object) -> None:
    if getattr(ctypes.CDLL(None, use_errno=True), name)(*arguments):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def create(path: str, mode: int) -> None:
    os.close(os.open(path, os.O_CREAT | os.O_EXCL, mode))


def link_descriptor(fd: int, path: str) -> None:
    libc("linkat", -100, b"/proc/self/fd/%d" % fd, -100, path.encode(), 0x400)  # AT_SYMLINK_FOLLOW


def exchange(one: str, other: str) -> None:
    libc("renameat2", -100, one.encode(), -100, other.encode(), 2)  # RENAME_EXCHANGE


def write(file: "str | int", offset: int, data: bytes, flags: int = 0) -> None:
    with open(opened(file, os.O_WRONLY | flags), "wb", 0) as out, mmap.mmap(-1, len(data)) as aligned:
        aligned.write(data)
        if os.pwrite(out.fileno(), aligned, offset) < len(data):
            raise OSError(0, "a short write")


def store_to_mapping(file: "str | int", offset: int, data: bytes, msync: bool = False) -> None:
    with open(opened(file, os.O_RDWR), "r+b", 0) as out, mmap.mmap(out.fileno(), 0) as mapping:
        mapping[offset : offset + len(data)] = data
        if msync:
            mapping.flush()


def fallocate(file: "str | int", mode: int, offset: int, length: int) -> None:
    with open(opened(file, os.O_WRONLY), "wb", 0) as out:
        libc("fallocate", out.fileno(), mode, ctypes.c_int64(offset), ctypes.c_int64(length))


def reflink(source: "str | int", file: "str | int") -> None:
    with open(opened(source, os.O_RDONLY), "rb", 0) as given, open(opened(file, os.O_WRONLY), "wb", 0) as out:
        fcntl.ioctl(out, 0x40049409, given.fileno())  # FICLONE


def fsync(path: str) -> None:
    os.fsync(fd := os.open(path, os.O_RDONLY))
    os.close(fd)


def fdatasync(path: str) -> None:
    os.fdatasync(fd := os.open(path, os.O_RDONLY))
    os.close(fd)


def runs_of(path: str) -> "list[list[object]]":
    """A file's bytes, as pairs of a character and how often it repeats. Garbage ends with the pair of "?"."""
    with open(os.open(path, os.O_RDONLY | os.O_NOATIME), "rb", 0) as file:
        data, runs = file.read(1 << 20), list[list[object]]()
    while data:
        rest = data.lstrip(data[:1]) if len(runs) < 200 else b""
        runs.append([chr(data[0]) if len(runs) < 200 else "?", len(data) - len(rest)])
        data = rest
    return runs


def tree(folder: str = "", depth: int = 0) -> "dict[str, dict[str, object]]":
    """All that is under the working directory, by path."""
    found: dict[str, dict[str, object]] = {}
    for name in sorted(set(os.listdir(folder or ".")) - {"lost+found"}) if depth < 12 else []:
        entry = found.setdefault(path := folder + name, {})
        try:
            status = os.lstat(path)
            entry["mode"] = f"{status.st_mode:o}"
            if stat.S_ISLNK(status.st_mode):
                entry["target"] = os.readlink(path)
            elif stat.S_ISREG(status.st_mode) and status.st_size:
                entry["data"] = runs_of(path)
            # SELinux gives every file one of its own.
            if names := set(os.listxattr(path, follow_symlinks=False)) - {"security.selinux"}:
                entry["xattrs"] = {
                    one: os.getxattr(path, one, follow_symlinks=False).hex() for one in sorted(names)
                }
            if stat.S_ISDIR(status.st_mode):
                found |= tree(path + "/", depth + 1)
            elif status.st_nlink != 1:
                entry["links"] = status.st_nlink
        except OSError as error:
            entry["error"] = error.strerror
    return found


def write_and_remove(folder: str = ".") -> None:
    """Add to each directory and to each file, and then remove them all."""
    os.mknod(folder + "/new")
    for name in sorted(set(os.listdir(folder)) - {"lost+found"}):
        if stat.S_ISDIR(mode := os.lstat(path := f"{folder}/{name}").st_mode):
            write_and_remove(path)
            os.rmdir(path)
            continue
        if stat.S_ISREG(mode):
            with open(path, "ab", 0) as file:
                file.write(b"+")
        os.unlink(path)


def is_garbled() -> bool:
    """Whether a file has a byte, a target or a mode that no generated call gives."""
    for path, entry in tree().items():
        runs = runs_of(path) if "data" in entry else []
        if any(run[0] != "\0" and not str(run[0]).encode().isalpha() for run in runs):
            return True
        if "target" in entry and not str(entry["target"]).startswith("target-"):
            return True
        if int(str(entry.get("mode", 0)), 8) & 0o7000:
            return True
    return False
