"""The host's end of the supervisor, on records that are written here."""

import io
import itertools
import json

import pytest
from support.calls import call, returned, sync
from support.direct import cell_of

from testbed.capture.activity import Activity, Shares
from testbed.capture.call_recorder import Obstacle
from testbed.capture.schedules import SCHEDULES
from testbed.capture.supervision import Setting, Supervision
from testbed.disk.overlay import Overlay
from testbed.disk.recorder import Recorder
from testbed.errors import SupervisorFailed
from testbed.syscalls.record import Record
from testbed.trace.marks import Mark
from testbed.vm.agent.command import Command

SIZE = 1 << 20


class Rig:
    def __init__(self, folder, schedule="quiet", method="ptrace", shares=(1, 1), **setting):
        self.disk, self._file = Recorder(Overlay(SIZE, 4096)), io.BytesIO()
        self.disk.start(folder / "trace")
        self.host = Supervision(
            Setting(b"", method, SCHEDULES[schedule], shares=Shares(*shares), **setting),
            self.disk,
            self._file,
        )
        self._command = self.host.wrap(Command("run"))

    def send(self, *events):
        """Returns the steps that the host would answer a pause with."""
        for event in events:
            self._command.on_calls(event if isinstance(event, bytes) else json.dumps(event).encode() + b"\n")
        return list(self._command.supervisor.on_pause().steps)

    def stamp(self):
        self.disk.read(SIZE - 3584, 1536)

    def mark(self):
        return list(self.host.at_mark(*self.disk.mark(Mark("ack", "k"))))

    @property
    def record(self):
        return Record.of([self._file.getvalue()])


def test_a_call_that_is_heard_of_late_keeps_its_place(tmp_path):
    rig = Rig(tmp_path)
    rig.mark()
    rig.stamp()
    rig.disk.write(0, b"x")
    rig.disk.flush()
    rig.stamp()
    rig.disk.read(0, 4096)
    rig.disk.write(0, b"y")  # the kernel's own doing, after the sync
    rig.mark()  # another thread's
    rig.send(call(1, stamp=1), returned(1), sync(2), returned(2, stamp=2), call(3))
    rig.stamp()
    rig.send(returned(3, stamp=3))
    rig.mark()
    rig.send(call(4), returned(4))
    places = [(one.call.cut, one.returned.cut) for one in rig.record.calls.values()]
    assert places == [(1, 1), (1, 3), (3, 5), (6, 6)]


@pytest.mark.parametrize(
    ("schedule", "after_write", "after_rename", "at_the_end"),
    [
        ("quiet", [], [], []),
        ("slow", [], [], []),
        ("commit", ["commit"], ["commit"], []),
        ("writeback", ["writeback"], [], []),
        ("both", ["commit", "writeback"], ["commit"], ["commit"]),
    ],
)
def test_the_kernel_acts_after_each_change(tmp_path, schedule, after_write, after_rename, at_the_end):
    rig = Rig(tmp_path, schedule)
    assert rig.send(call(1), returned(1, 5)) == after_write
    assert rig.send(call(2, "rename", "metadata"), returned(2)) == after_rename
    assert (
        rig.send(call(3), returned(3, -28)) == rig.send(sync(4)) == rig.send(returned(4)) == rig.mark() == []
    )
    assert rig.host.at_the_end() == at_the_end
    assert [action.steps for action in rig.record.actions] == list(
        filter(None, [after_write, after_rename, at_the_end])
    )


def test_once_a_file_is_mapped_it_acts_at_each_mark_and_sync(tmp_path):
    rig = Rig(tmp_path, "writeback")
    assert rig.send(call(1, "mmap", "unseen"), returned(1, 4096)) == []
    assert rig.mark() == rig.send(sync(2)) == rig.host.at_the_end() == ["writeback"]


def test_without_results_it_acts_when_the_next_call_arrives(tmp_path):
    rig = Rig(tmp_path, "commit", "notify")
    assert [rig.send(call(1)), rig.send(call(2)), rig.mark()] == [[], ["commit"], ["commit"]]


def test_a_share_of_the_moments_is_a_sample(tmp_path):
    rig = Rig(tmp_path, "commit", shares=(0.25, 0))
    acted = sum(bool(rig.send(call(number), returned(number))) for number in range(1, 401))
    assert 70 < acted < 130 and len(rig.host.activity.moments) == 400


@pytest.mark.parametrize(
    "events",
    [
        [call(2)],
        [call(1), returned(2)],
        [call(1, stamp=1)],
        [{"event": "lost", "why": "no room"}],
        [b"junk\n"],
        [call(1, path="\u0100")],
    ],
)
def test_a_record_with_a_gap_is_an_error(tmp_path, events):
    with pytest.raises(SupervisorFailed):
        Rig(tmp_path).send(*events)


def test_too_many_calls_are_an_obstacle(tmp_path):
    rig = Rig(tmp_path, most_calls=2)
    rig.send(call(1), call(2))
    with pytest.raises(Obstacle, match="over the limit of 2"):
        rig.send(call(3))


def test_calls_after_the_trace_has_closed_count_too(tmp_path):
    rig = Rig(tmp_path, most_calls=2)
    rig.disk.stop()
    rig.send(*map(call, range(1, 5)))
    assert list(rig.record.calls) == [1, 2]


@pytest.mark.parametrize(
    ("activity", "skipped"),
    [
        ({"moments": [1], "dirties_data": True, "syncs": 1, "others_may_run": True}, {}),
        ({"moments": [1], "dirties_data": True, "leaves_data_dirty": True, "syncs": 1}, {"slow": "quiet"}),
        ({"moments": [1], "dirties_data": True, "leaves_data_dirty": True, "has_unseen_syncs": True}, {}),
        ({"moments": [1]}, {"writeback": "quiet", "both": "commit", "slow": "quiet"}),
        ({}, dict.fromkeys(["commit", "writeback", "both", "slow"], "quiet")),
    ],
)
def test_which_schedules_add_nothing(tmp_path, activity, skipped):
    cell = cell_of(tmp_path, {})
    equal = {name: Activity(**activity).equal_schedule(one, cell) for name, one in SCHEDULES.items()}
    assert {name: found[0] for name, found in equal.items() if found} == skipped


@pytest.mark.parametrize(
    ("events", "tables", "is_skipped"),
    [
        ("write fsync mark write fsync rename", {}, True),
        ("synced-write mark synced-write", {"matrix": {"filesystem": "xfs"}}, True),
        ("write fsync", {"matrix": {"filesystem": "btrfs"}}, False),
        ("write fsync", {"workload": {"run": "x", "recover": "x", "ack_pattern": "saved (?P<key>.)"}}, False),
        ("write fsync write", {}, False),
        ("write mark fsync", {}, False),
        ("write write fsync", {}, False),
        ("write rename fsync", {}, False),
        ("write fsync-of-another fsync", {}, False),
        ("write fsync-among-threads", {}, False),
        ("write failed-fsync", {}, False),
        ("mmap fsync", {}, False),
    ],
)
def test_write_back_adds_nothing_only_if_each_write_is_synced_at_once(tmp_path, events, tables, is_skipped):
    another = [{"inode": 99, "mode": 0o100644, "size": 0, "path": "/data/another"}]
    kinds = {
        "write": call(0),
        "synced-write": call(0, syncs=True),
        "rename": call(0, "rename", "metadata"),
        "mmap": call(0, "mmap", "unseen"),
        "fsync": sync(0),
        "failed-fsync": sync(0),
        "fsync-of-another": sync(0) | {"files": another},
        "fsync-among-threads": sync(0, others_may_run=True),
    }
    rig, numbers = Rig(tmp_path), itertools.count(1)
    for event in events.split():
        if event == "mark":
            rig.mark()
        else:
            number, result = next(numbers), -9 if event == "failed-fsync" else 0
            rig.send(kinds[event] | {"id": number}, returned(number, result))
    rig.host.at_the_end()
    equal = rig.host.activity.equal_schedule(SCHEDULES["writeback"], cell_of(tmp_path, {}, **tables))
    assert equal == (("quiet", "each write is synced at once") if is_skipped else None)


def test_only_many_changes_for_each_sync_are_sampled():
    def shares(changes, syncs, first_cut=0, repeats=0):
        return Activity(list(range(changes)), repeats, syncs=syncs).shares(first_cut)

    assert shares(400, 0) == shares(50_000, 50_000) == shares(4000, 0, first_cut=3900) == Shares(1, 1)
    assert shares(4000, 0).of_others == 0.1
    assert shares(4000, 0, repeats=3800) == Shares(1, 200 / 3800)


def test_a_sample_leaves_out_long_series_of_writes_first(tmp_path):
    rig = Rig(tmp_path, "commit", shares=(1, 0))
    calls = [call(n, "rename", "metadata") if n == 7 else call(n, offset=0) for n in range(1, 9)]
    assert [one["id"] for one in calls if rig.send(one, returned(one["id"]))] == [1, 2, 3, 4, 7, 8]
