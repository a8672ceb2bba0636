"""Whatever record a guest sends, all that reads it gives a result or refuses it, and soon."""

import copy
import gzip
import json
import os
import signal
import stat
from collections import Counter
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.calls import call, returned
from support.direct import cell_of
from support.mutations import assert_reached, one_in, spliced
from support.recording import files_in

from testbed.base.cancellation import Cancellation
from testbed.base.spans import NEVER
from testbed.capture.added_syncs import AddedSync
from testbed.capture.schedules import SCHEDULES
from testbed.capture.supervision import Setting, Supervision
from testbed.check.trees import TreeReader
from testbed.disk.overlay import Overlay
from testbed.disk.recorder import Recorder
from testbed.errors import Inconclusive, UsageError
from testbed.explain import kernel_action
from testbed.explain.sources import native
from testbed.explain.sources.locator import Locator
from testbed.store.cell_folder import CellFolder
from testbed.syscalls import flags, posix_trace
from testbed.syscalls.crashed import Reads
from testbed.syscalls.missing import Comparison, MissingData
from testbed.syscalls.model import CallModel
from testbed.syscalls.ordered import OrderedStates
from testbed.syscalls.orders import Orders
from testbed.syscalls.patch import UnknownData, patch
from testbed.syscalls.posix import PosixStates
from testbed.syscalls.wording import describe
from testbed.vm.agent.command import Command

SIZE, SPARSE = 1 << 20, 1 << 40
FOLDER, FILE = stat.S_IFDIR | 0o755, stat.S_IFREG | 0o644
# The first five are there at the start.
MODES = {
    "a": FILE,
    "sparse": FILE,
    "d": FOLDER,
    "d/b": FILE,
    "": FOLDER,
    "new": FILE,
    "d/e": FOLDER,
    "a/b": FILE,
}
MAPS = "1000-9000 r-xp 00000000 00:01 7 /usr/bin/mv\n"


def file(path):
    return {"inode": 100 + list(MODES).index(path), "mode": MODES[path], "size": 0, "path": f"/data/{path}"}


def made(name, effect, paths, arguments=(), result=0, data=b"", **fields):
    """A call and its return, as the supervisor might send them."""
    files, arguments = list(map(file, paths)), [*arguments, *[0] * 6][:6]
    return [
        call(0, name, effect, files=files, arguments=arguments, **fields),
        returned(0, result, file=files[0] if files else None, bytes=len(data), data=data),
    ]


def _kinds(path, other, at, length):
    one, two, some = [path], [path, other], b"x" * min(length, 5000)
    clone = b"".join((number % (1 << 64)).to_bytes(8, "little") for number in (3, at, length, at))
    return [
        *[
            made("pwrite64", "contents", one, (), length, some, offset=at, syncs=syncs)
            for syncs in (False, True)
        ],
        made("store", "contents", one, (), length, some, offset=at),
        made("store", "unseen", one, offset=0),
        made("mmap", "unseen", one, (0, length, 3, 1), 4096, offset=at),
        made("msync", "none", one, (4096, length), syncs=True),
        made("ftruncate", "contents", one, (3, at)),
        *[made("fallocate", "contents", one, (3, mode, at, length)) for mode in (0, 3, 8, 16, 32)],
        made("ioctl", "contents", two, (3, flags.FICLONE)),
        made("ioctl", "contents", two, (3, 0x4020940D), data=clone),
        *[made("openat", effect, one, flags=0o101) for effect in ("metadata", "contents")],
        *[made(name, "metadata", one, text="user.a", data=some) for name in ("mknod", "unlink", "fsetxattr")],
        *[made(name, "metadata", two, (0, 0, 0, 0, 2)) for name in ("link", "rename", "renameat2")],
        made("fsync", "none", one, syncs=True),
        made("sync", "none", [], syncs=True),
        [
            {
                "event": "stack",
                "id": 1,
                "code": 1,
                "pc": 4096,
                "sp": at,
                "bp": 0,
                "bytes": 10,
                "data": bytes(10),
            }
        ],
        [{"event": "code", "id": 1, "maps": MAPS}],
        *[
            [{"event": "script", "id": 1, "started_at": 1, "language": language, "lines": [[path, at]]}]
            for language in ("python", "sh", "sh -c")
        ],
    ]


NUMBERS = [
    -1,
    0,
    1,
    2,
    4097,
    -4096,
    1 << 31,
    SPARSE,
    1 << 62,
    (1 << 63) - 1,
    -(1 << 63),
    (1 << 64) - 1,
    10**30,
]
PATHS = [
    None,
    "",
    "/",
    "/data",
    "/data/..",
    "/data//a/",
    "/data/d/.",
    "/data/\0\n\xff",
    "a",
    "/data/" + "d/" * 3000,
]
ODD = {
    **dict.fromkeys(("id", "target", "offset", "flags", "result", "stamp", "cut", "added", "bytes"), NUMBERS),
    **dict.fromkeys(("inode", "mode", "size", "script", "started_at", "pc", "sp", "descriptor"), NUMBERS),
    "name": ["write", "store", "mmap", "ioctl", "rename", "mkdir", "ftruncate", "fsync", "openat", "other"],
    "effect": ["none", "metadata", "contents", "unseen"],
    "files": [[], [None], [None, file("a")], [file("d")] * 9],
    "file": [None, file(""), file("d"), file("new") | {"mode": 0}],
    "path": PATHS,
    "text": PATHS[1:],
    "maps": ["", "9-1 r-xp ffffffffffffffff 0 0 /\0\n"],
    "lines": [[], [["/files/a\0", -1]]],
    "arguments": [[number] * 6 for number in NUMBERS],
    "event": ["turn", "action", "lost", "dropped"],
}


def _step(random):
    """The events of one call, or one other event; some with a field that no supervisor would send."""
    paths = random.choices(list(MODES), [6, 3, 1, 2, 1, 1, 1, 1], k=2)
    events = random.choice(_kinds(*paths, *random.choices([0, 1, 700, 4096, 5000] * 5 + NUMBERS[:-2], k=2)))
    for key in random.sample([*ODD, "name", "files", "effect", "event"], random.choice([0, 0, 0, 1, 2])):
        event = events[-1 if key in ("result", "file", "bytes") else random.choice([0, -1])]
        if key in ("inode", "mode", "size", "path"):
            event = event.get("file") or next(iter(event.get("files", [])), None) or {}
        event |= {key: copy.deepcopy(random.choice(ODD[key])), "is_odd": key}
    return events


def lines(steps):
    number = 0
    for events in steps:
        number += events[0]["event"] == "call"
        for event in (event for event in events if event["event"] != "dropped"):
            is_numbered = event["event"] in ("call", "return", "turn") and event.get("is_odd") != "id"
            lacking = {"why": "?", "others_may_run": False, "steps": [], "moment": "mark", "cut": 0}
            fields = lacking | event | ({"id": number} if is_numbered else {})
            data = fields.pop("data", b"")
            yield json.dumps(fields).encode() + b"\n" + data


# Hypothesis's own draws are slow, and too much alike to meet the rare pairs of a call and a field.
PIECES = st.randoms(use_true_random=True).map(
    lambda random: list(lines(_step(random) for _ in range(random.randint(1, 8))))
)
MANGLED = PIECES.flatmap(lambda pieces: spliced(b"".join(pieces), edits=(1, 3))).map(lambda data: [data])


class Host:
    """The steps of a cell that read a record. The guest's files are those of a folder."""

    def __init__(self, scratch):
        self.scratch, self.folder, self.cell = scratch, CellFolder(scratch), cell_of(scratch, {})
        self.start, self.crashed = scratch / "start", scratch / "crashed"
        for root, text in ((self.start, "old"), (self.crashed, "other")):
            (root / "d").mkdir(parents=True)
            for name in ("a", "d/b", "sparse"):
                (root / name).write_text(text * 2000)
            os.truncate(root / "sparse", SPARSE)

    def receive(self, pieces, closes_at):
        disk = Recorder(Overlay(SIZE, 4096))
        disk.start(self.folder.trace_path("run"))
        added = [AddedSync(0, "fdatasync", None), AddedSync(1, "fsync", "/data")]
        setting = Setting(b"", "ptrace", SCHEDULES["both"], adding=lambda record, one: added)
        try:
            with self.folder.new_record("run") as stored:
                command = Supervision(setting, disk, stored).wrap(Command("run"))
                for number, piece in enumerate(pieces):
                    if number < closes_at:
                        disk.flush()
                        disk.read(SIZE - 3584, 1536)
                    else:
                        disk.stop()
                    command.on_calls(piece.replace(b'"cut": 0', b'"stamp": %d' % (number + 1), number % 2))
                    for _ in command.supervisor.on_pause().syncs:
                        command.supervisor.on_synced(0)
        finally:
            disk.stop()

    def explain(self):
        """Returns the reader of its trees."""
        record, trace = self.folder.record("run"), self.folder.trace("run")
        calls, scripts = (
            list(record.calls.values()),
            SimpleNamespace(fetch=lambda *_: b". ./other\nmv a > b\n"),
        )
        assert all("\n" not in describe(one) for one in calls)
        for schedule in ("both", "slow"):
            kernel_action.sentence(schedule, record, trace, 3)
        Locator(self.cell, self.scratch, Cancellation()).locate(record, calls, scripts)
        reader = TreeReader(
            lambda root: nullcontext(SimpleNamespace(files=files_in(root))), record, self.start
        )
        compared = Comparison(reader.model, NEVER, reader.crashed(self.crashed).tree)
        for one in compared.missing:
            if isinstance(one, MissingData):
                compared.is_possible(one)
        with suppress(UnknownData):
            patch(compared.crashed, compared.with_(compared.missing))
        return reader

    def build_posix(self, reader):
        if reader.model.unfollowed_call or reader.model.shifted:
            raise Inconclusive
        for orders in (None, Orders(replacing_writes_back=True, syncs_names=True), Orders("copied")):
            calls = CallModel(reader.start, self.folder.record("run"))
            try:
                states = OrderedStates(calls, [orders]) if orders else PosixStates(calls, 4096)
            except UnknownData:
                raise Inconclusive from None
            self.folder.drop_trace("posix")
            posix_trace.write(states, calls.record, self.folder.trace("run"), self.folder.trace_path("posix"))
            model = posix_trace.PosixCrashModel(self.folder.trace("posix"), states, None)
            everything = Reads(listed=frozenset(states.nodes), nodes=frozenset(states.nodes))
            for state in (model.kept(model.last_cut), model.dropped(model.last_cut)):
                model.read_set(state, model.crashed(state).questions(everything))
                patch(calls.base, model.tree(state))

    def outcome(self, pieces, closes_at=NEVER):
        stage = "refused"
        with soon(), suppress(Inconclusive):
            self.receive(pieces, closes_at)
            stage = "explained"
            self.build_posix(self.explain())
            stage = "modelled"
        return stage


@contextmanager
def soon():
    """In time of the CPU, which other tests do not take. Nor can much memory be filled in it."""

    def give_up(*_):
        raise AssertionError("it takes too long")

    before = signal.signal(signal.SIGVTALRM, give_up)
    signal.setitimer(signal.ITIMER_VIRTUAL, 3)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, before)


def _no_frames(words, *_, **__):
    request, answer = map(Path, words[-2:])
    answer.write_text(
        json.dumps([[] for process in json.loads(request.read_text()) for _ in process["stacks"]])
    )


@pytest.fixture
def host(tmp_path, monkeypatch):
    monkeypatch.setattr("testbed.base.limits.TRACE_BYTES", 1 << 24)  # to reach the real limit takes seconds
    monkeypatch.setattr("testbed.check.trees._MAX_PAGES", 64)
    monkeypatch.setattr(native, "run_tool", _no_frames)
    return Host(tmp_path)


def _with(events, **fields):
    return [events[0] | fields, *events[1:]]


CLONE = made("ioctl", "contents", ["a", "sparse"], (3, flags.FICLONE))
FAR_WRITE = made("pwrite64", "contents", ["a"], (), 1, b"x", offset=SPARSE)


@pytest.mark.parametrize(
    ("steps", "outcome"),
    [
        ([CLONE], "explained"),
        ([_with(CLONE, files=[])], "explained"),
        ([made("ioctl", "contents", ["a", "a"], (3, flags.FICLONE), data=b"x")], "explained"),
        ([made("fallocate", "contents", ["sparse"], (3, 3, 0, SPARSE))], "explained"),
        ([FAR_WRITE, made("fallocate", "contents", ["a"], (3, 3, 0, SPARSE + 1))], "modelled"),
        ([made("ftruncate", "contents", ["a"], (3, -1))], "explained"),
        ([made("rename", "metadata", [])], "explained"),
        ([made("write", "none", ["a"], offset=0)[:1]], "modelled"),
        ([_with(FAR_WRITE, offset=-1)], "refused"),
        ([_with(FAR_WRITE, files=[file("a") | {"mode": -1}])], "refused"),
        ([_with(FAR_WRITE, added=0)], "refused"),
        ([[{"event": "action"}]], "refused"),
    ],
)
def test_records_that_chance_seldom_gives(host, steps, outcome):
    assert host.outcome(list(lines(steps))) == outcome


def test_a_stored_record_cannot_unpack_to_any_size(host, monkeypatch):
    host.receive(list(lines([FAR_WRITE])), NEVER)
    monkeypatch.setattr("testbed.base.limits.CALL_RECORD_BYTES", 100)
    with pytest.raises(UsageError, match="an oversized record"):
        host.folder.record("run")


@pytest.mark.parametrize("count", [25, pytest.param(3000, marks=pytest.mark.long)])
def test_any_record_from_a_guest(host, count):
    outcomes = Counter()

    @settings(max_examples=count)
    @given(
        one_in(4).flatmap(lambda mangles: MANGLED if mangles else PIECES),
        st.sampled_from([NEVER, NEVER, 0, 3]),
    )
    def check(pieces, closes_at):
        outcomes[host.outcome(pieces, closes_at)] += 1

    check()
    assert_reached(outcomes, refused=0.05, explained=0.05, modelled=0.05)


@pytest.mark.parametrize("count", [10, pytest.param(1000, marks=pytest.mark.long)])
def test_any_stored_record(host, count):
    host.receive([], 0)
    outcomes = Counter()

    @settings(max_examples=count)
    @given((PIECES | MANGLED).flatmap(lambda pieces: spliced(gzip.compress(b"".join(pieces), mtime=0))))
    def check(stored):
        (host.scratch / "run.syscalls.gz").write_bytes(stored)
        try:
            with soon(), suppress(Inconclusive):
                host.build_posix(host.explain())
            outcomes["read"] += 1
        except UsageError as error:
            assert "run.syscalls.gz is not as the testbed wrote it" in str(error)
            outcomes["refused"] += 1

    check()
    assert_reached(outcomes, refused=0.05, read=0.05)
