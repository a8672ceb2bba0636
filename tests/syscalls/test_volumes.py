"""The models with two volumes: /data, and /data/wal."""

import stat
from itertools import product

import pytest
from support.models import ORDERS

from testbed.syscalls import posix_trace
from testbed.syscalls.content import Content
from testbed.syscalls.model import CallModel
from testbed.syscalls.ordered import OrderedStates
from testbed.syscalls.patch import patch
from testbed.syscalls.posix import PosixStates
from testbed.syscalls.posix_trace import PosixCrashModel
from testbed.syscalls.record import Call, File, Record, Return
from testbed.syscalls.tree import Node, Tree
from testbed.trace.format import Trace, TraceWriter
from testbed.trace.layout import Outage

WAL = 1 << 56
FILE, FOLDER = stat.S_IFREG | 0o644, stat.S_IFDIR | 0o755
# The two files have the same inode number, each on its own volume.
INODES = {"": 2, "a": 12, "wal": WAL + 2, "wal/log": WAL + 12}
MODELS = {"posix": None, **ORDERS}


def start():
    nodes = [
        Node(FOLDER, INODES[""], entries={"a": 1, "wal": 2}),
        Node(FILE, INODES["a"], content=Content()),
        Node(FOLDER, INODES["wal"], entries={"log": 3}),
        Node(FILE, INODES["wal/log"], content=Content()),
    ]
    return Tree(dict(enumerate(nodes)))


def model_of(steps, orders, folder, outage=None):
    record, sizes = Record(), dict.fromkeys(INODES, 0)
    for number, (name, path) in enumerate(steps, 1):
        mode = FOLDER if path in ("", "wal") else FILE
        files = [] if path is None else [File(INODES[path], mode, sizes[path], f"/data/{path}".rstrip("/"))]
        data = b"x" * 5000 if name == "write" else b""
        fields = {"offset": sizes[path]} if data else {"syncs": True}
        record.add(
            Call("call", number, 1, name, (0,) * 6, "contents" if data else "none", 0, files, 0, **fields),
            b"",
        )
        record.add(Return("return", number, len(data)), data)
        sizes[path] = sizes.get(path, 0) + len(data)
    calls = CallModel(start(), record)
    states = OrderedStates(calls, [orders, orders]) if orders else PosixStates(calls, 4096)
    states.limit_to(outage or Outage())
    TraceWriter(folder / "captured", 4096, 512).close()
    posix_trace.write(states, record, Trace(folder / "captured"), folder / "model")
    return PosixCrashModel(Trace(folder / "model"), states, None)


def sizes_at(model, cut):
    choices = model.epoch_at(cut).within(cut, cut).choices
    states = (model.state(cut, dict(zip(choices, one, strict=True))) for one in product(*choices.values()))
    return {tuple(tree.nodes[node].content.size for node in (1, 3)) for tree in map(model.tree, states)}


@pytest.mark.parametrize("orders", MODELS.values(), ids=MODELS)
@pytest.mark.parametrize(
    ("sync", "keeps_a"),
    [(("fsync", "wal/log"), False), (("syncfs", "wal"), False), (("sync", None), True)],
    ids=["fsync", "syncfs", "sync"],
)
def test_a_sync_covers_nothing_on_another_volume(tmp_path, orders, sync, keeps_a):
    model = model_of([("write", "a"), ("write", "wal/log"), sync], orders, tmp_path)
    sizes = sizes_at(model, model.last_cut)
    assert {log for _, log in sizes} == {5000}
    assert ((0, 5000) not in sizes) == keeps_a


@pytest.mark.parametrize("orders", MODELS.values(), ids=MODELS)
def test_a_volume_that_keeps_its_power_has_each_call_whole_and_at_once(tmp_path, orders):
    steps = [("write", "wal/log"), ("write", "a"), ("fsync", "wal/log"), ("write", "wal/log")]
    model = model_of(steps, orders, tmp_path, Outage((1,), ("data",)))
    by_cut = [sizes_at(model, cut) for cut in range(model.last_cut + 1)]
    logs = [{log for _, log in sizes} for sizes in by_cut]
    assert logs == [{0}, *[{5000}] * (model.last_cut - 1), {10000}]
    assert {(0, 10000), (5000, 10000)} <= by_cut[-1]


def test_no_step_of_a_patch_moves_a_file_to_another_volume():
    old = start()
    new = old.copy()
    for folder, name, node in ((0, "a", None), (0, "b", 1), (2, "log", None), (2, "old", 3)):
        new.set_entry(folder, name, node)
    renames = [step.words[1:] for step in patch(old, new) if step.words[0] == "rename"]
    assert len(renames) == 4
    assert all(source.startswith("wal/") == target.startswith("wal/") for source, target in renames)
