"""The initramfs, in the kernel's "newc" cpio format. It carries the agent, so no image has to."""

import hashlib
import stat
from collections.abc import Mapping
from functools import cache
from pathlib import PurePosixPath

from testbed.base import bundled
from testbed.image.payload import agent_files, host_tag, modules


def archive(files: Mapping[str, bytes]) -> bytes:
    """The kernel unpacks any number of these, joined end to end."""
    folders = {"dev", "root", *(str(parent) for name in files for parent in PurePosixPath(name).parents)} - {
        "."
    }
    members = [(name, stat.S_IFDIR | 0o755, b"") for name in sorted(folders)]
    members += [(name, stat.S_IFREG | 0o755, data) for name, data in files.items()]
    return b"".join(
        _member(number, *member) for number, member in enumerate([*members, ("TRAILER!!!", 0, b"")])
    )


@cache
def agent() -> bytes:
    return archive({"init": (bundled.IMAGES / "init").read_bytes()} | agent_files())


@cache
def agent_digest() -> str:
    """It changes when `agent()` does; but it goes by the source, since two compilations of that may differ."""
    sources = {"init": (bundled.IMAGES / "init").read_bytes()} | modules(bundled.IMAGES / "agent", "agent")
    return hashlib.sha256(host_tag().encode() + archive(sources)).hexdigest()


def _member(number: int, name: str, mode: int, data: bytes) -> bytes:
    fields = (number + 1, mode, 0, 0, 1, 0, len(data), 0, 0, 0, 0, len(name) + 1, 0)
    header = b"070701" + b"".join(b"%08x" % field for field in fields) + name.encode() + b"\0"
    return header + bytes(-len(header) % 4) + data + bytes(-len(data) % 4)
