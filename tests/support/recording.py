"""Real calls on a folder of the host, recorded as the supervisor would record them on /data."""

import json
import os
import shutil
import stat
import tempfile
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from types import SimpleNamespace

from agent import files
from hypothesis import strategies as st

from benchmark.real_trees import read_tree
from testbed.syscalls.model import CallModel
from testbed.syscalls.record import Call, File, Record, Return, encode
from testbed.vm.agent.files import Files


def files_in(folder):
    """The agent's own code, on this folder."""

    def request(op, blob=b"", **words):
        if op == "listing":
            return {"blob": json.dumps([] if words["again"] else list(files.listing(str(folder)))).encode()}
        if op == "read":
            return dict(zip(("lengths", "blob"), files.read(str(folder), words["ranges"]), strict=True))
        files.change(str(folder), words["steps"], blob)
        return {}

    return Files(request, SimpleNamespace(path="/"))


def flat(tree, links=True):
    """All that a program can see of a tree, without the code under test."""
    first = tree.paths()
    nodes = ((path, first[number], tree.nodes[number]) for path, _, number in tree.walk())
    return {
        path: (links and same, n.mode, n.owner, n.target, n.xattrs, n.content.read(0, n.content.size))
        for path, same, n in nodes
    }


class Recording:
    """Each method makes one call. Every call takes a crash point of its own."""

    def __init__(self, folder):
        self.folder, self.base, self.events, self.cut = folder, read_tree(files_in(folder)), [], 0
        self.descriptors = {}

    @property
    def model(self):
        return CallModel(self.base, Record.of(self.events))

    def close(self):
        for fd in self.descriptors.values():
            os.close(fd)

    def open(self, slot, path, flags=0):
        effect = (
            "metadata"
            if not os.path.lexists(self.folder / path)
            else "contents"
            if flags & os.O_TRUNC
            else "none"
        )
        flags |= os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW

        def run():
            fd = os.open(self.folder / path, flags)
            if slot in self.descriptors:
                os.close(self.descriptors[slot])
            self.descriptors[slot] = fd
            return fd

        self._call("openat", effect, [path], run, after=True, flags=flags)

    def write(self, slot, offset, data, syncs=False):
        if (fd := self.descriptors.get(slot)) and data:
            self._call(
                "pwrite64",
                "contents",
                [fd],
                lambda: os.pwrite(fd, data, offset),
                data,
                offset=offset,
                syncs=syncs,
            )

    def truncate(self, slot, size):
        if fd := self.descriptors.get(slot):
            self._call(
                "ftruncate",
                "contents",
                [fd],
                lambda: os.ftruncate(fd, size),
                arguments=(fd, size, 0, 0, 0, 0),
            )

    def chmod(self, slot, mode):
        if fd := self.descriptors.get(slot):
            self._call("fchmod", "metadata", [fd], lambda: os.fchmod(fd, mode), after=True)

    def mkdir(self, path):
        self._call("mkdir", "metadata", [path], lambda: os.mkdir(self.folder / path), after=True)

    def name(self, verb, *paths):
        self._call(
            verb, "metadata", paths, lambda: getattr(os, verb)(*(self.folder / path for path in paths))
        )

    def sync(self, what, name="fsync", fails=False):
        """`what` is a path or a slot. The host's disk is spared the sync itself."""
        target = what if isinstance(what, str) else self.descriptors.get(what)
        if target and self._file(target).mode:
            self._call(name, "none", [target], lambda: -5 * fails, syncs=name != "sync_file_range")

    def _call(self, name, effect, named, run, data=b"", after=False, arguments=(0,) * 6, **fields):
        number, before = len(self.events) // 2 + 1, [self._file(one) for one in named]
        try:
            result = run() or 0
        except OSError as error:
            result = -error.errno
        call = Call(
            "call", number, 1, name, arguments, effect, 0, before, len(before) - 1, cut=self.cut, **fields
        )
        file = self._file(named[0]) if after and result >= 0 else None
        self.events += [
            encode(call),
            encode(Return("return", number, result, file, bytes=len(data), cut=self.cut), data),
        ]
        self.cut += 1

    def _file(self, what):
        path = os.readlink(f"/proc/self/fd/{what}") if isinstance(what, int) else str(self.folder / what)
        path = None if path.endswith(" (deleted)") else "/data" + path.removeprefix(str(self.folder))
        with suppress(OSError):
            s = os.lstat(self.folder / what) if isinstance(what, str) else os.fstat(what)
            return File(s.st_ino, s.st_mode, s.st_size * stat.S_ISREG(s.st_mode), path, (s.st_uid, s.st_gid))
        return File(0, 0, 0, path)


_PATH = st.sampled_from(["a", "b", "d", "e", "d/a", "d/b", "d/e", "e/a", "d/e/a"])
_SLOT, _SIZE = st.integers(0, 1), st.sampled_from([0, 1, 700, 4096, 5000, 9000])
_DATA = st.builds(lambda byte, size: bytes([byte]) * size, st.integers(1, 255), _SIZE)


def _step(verb, *arguments):
    return st.tuples(st.just(verb), *arguments)


STEPS = st.lists(
    st.one_of(
        _step("open", _SLOT, _PATH, st.sampled_from([0, os.O_TRUNC])),
        _step("write", _SLOT, _SIZE, _DATA),
        _step("truncate", _SLOT, _SIZE),
        _step("chmod", _SLOT, st.sampled_from([0o600, 0o640])),
        _step("mkdir", _PATH),
        _step("name", st.sampled_from(["rename", "link"]), _PATH, _PATH),
        _step("name", st.sampled_from(["unlink", "rmdir"]), _PATH),
        _step("sync", _SLOT | st.sampled_from([".", "d", "e"]), st.sampled_from(["fsync", "fdatasync"])),
    ),
    min_size=10,
    max_size=40,
)


def start(folder):
    """A recording on a few files, with one of them open."""
    (folder / "d/e").mkdir(parents=True)
    (folder / "a").write_bytes(b"old" * 2000)
    (folder / "d/b").write_bytes(b"b")
    recording = Recording(folder)
    recording.open(0, "a")
    return recording


@contextmanager
def played(steps):
    with tempfile.TemporaryDirectory() as name:
        (folder := Path(name) / "data").mkdir()
        with closing(start(folder)) as made:
            shutil.copytree(folder, folder.with_name("base"))
            for verb, *arguments in steps:
                getattr(made, verb)(*arguments)
            yield made
