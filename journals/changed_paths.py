"""Runs $COMMAND. Each path that it changed is a record, acknowledged when the command exits.

A path's value is its type, content, mode and owner. Times are left out.
"""

import os
import stat
import sys
from _blake2 import blake2b

import marks

IGNORED_BY_PYTHON = 13, 25  # SIGPIPE and SIGXFSZ; `signal` is slow to import in an emulated guest
COARSE_NS = 10_000_000  # vfat, exfat and others keep only multiples of this
OUTSIDE = b".testbed-paths"  # it has the folders outside /data that lie on the test disk

Stamp = tuple[int, int, int]
Tree = dict[str, tuple[Stamp, str]]


def spelled(name: bytes) -> str:
    """One word, whatever the bytes: as in a URL, an odd byte is % and two hex digits."""

    def one(character: str) -> str:
        if character.isprintable() and character not in " %":
            return character
        return "".join(f"%{byte:02X}" for byte in character.encode("utf-8", "surrogateescape"))

    word = "".join(map(one, name.decode("utf-8", "surrogateescape")))
    return "%2D" + word[1:] if word.startswith("--") else word  # `mark` would take it for an option


def describe(path: bytes, status: os.stat_result) -> str:
    if stat.S_ISLNK(status.st_mode):
        return f"a link to {spelled(os.readlink(path))}"
    if stat.S_ISREG(status.st_mode):
        digest = blake2b(digest_size=8)
        with open(os.open(path, os.O_RDONLY | os.O_NOATIME), "rb", 0) as file:
            while data := file.read(1 << 20):
                digest.update(data)
        what = f"{status.st_size} bytes, digest {digest.hexdigest()}"
    else:
        what = "a directory" if stat.S_ISDIR(status.st_mode) else f"a special file {status.st_rdev}"
    owner = f", owner {status.st_uid}:{status.st_gid}" if status.st_uid or status.st_gid else ""
    return f"{what}, mode {stat.S_IMODE(status.st_mode):o}{owner}"


def read_tree(known: Tree) -> Tree:
    """A file that nothing has touched since `known` is not read again, so the acks follow the exit closely."""
    tree: Tree = {}
    folders = [b""]
    while folders:
        folder = folders.pop()
        for name in os.listdir(folder or b"."):
            path = os.path.join(folder, name)
            key = spelled(path[len(OUTSIDE) :] if path.startswith(OUTSIDE + b"/") else path)
            try:
                status = os.lstat(path)
                stamp = status.st_ino, status.st_size, status.st_ctime_ns
                # A coarse time stays the same through a quick change.
                is_untouched = key in known and known[key][0] == stamp and status.st_ctime_ns % COARSE_NS
                tree[key] = known[key] if is_untouched else (stamp, describe(path, status))
            except OSError as error:
                tree[key] = (0, 0, 0), f"unreadable ({error.strerror})"
                continue
            if stat.S_ISDIR(status.st_mode):
                folders.append(path)
    return tree


def run() -> None:
    before = read_tree({})
    environment = {name: value for name, value in os.environ.items() if name not in ("COMMAND", "SETUP")}
    # In a container image, these are for this program alone.
    environment.pop("TESTBED_PYTHON", None)
    if preload := environment.pop("TESTBED_PRELOAD", None):
        environment["LD_PRELOAD"] = preload
    words = ["sh", "-c", os.environ["COMMAND"]]
    shell = os.posix_spawn("/bin/sh", words, environment, setsigdef=IGNORED_BY_PYTHON)
    if status := os.waitstatus_to_exitcode(os.waitpid(shell, 0)[1]):
        sys.exit(status if status > 0 else 128 - status)
    marks.point("(exit)")
    after = read_tree(before)
    for key in sorted(before.keys() | after.keys()):
        old, new = (tree[key][1] if key in tree else None for tree in (before, after))
        if old != new:
            marks.ack(key, new)


def recover() -> None:
    for key, (_, value) in read_tree({}).items():
        print(key, value)


if __name__ == "__main__":
    if sys.argv[1] == "run":
        run()
    else:
        recover()
