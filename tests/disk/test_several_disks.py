"""Two disks in one trace, against a naive model in which each has a cache of its own."""

import itertools
import tempfile
import threading
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.naive import disk_of

from testbed.disk import exchange
from testbed.disk.crash_state_disk import CrashStateDisk
from testbed.disk.crash_states import BlockCrashModel
from testbed.disk.overlay import Overlay
from testbed.disk.part import Part
from testbed.disk.recorder import Recorder, Treatment
from testbed.errors import UsageError
from testbed.search.explorer import Explorer, Probe
from testbed.trace import listing
from testbed.trace.format import EventKind, Trace
from testbed.trace.layout import BlockDevice, Layout, Outage

SECTOR, SIZE = 4096, 8192  # of each disk
DEVICES = BlockDevice("data", SIZE, 0), BlockDevice("wal", SIZE, 1)
WAL_IS_POWERED = Outage((1,), ("data",))
ALL_WRITTEN = SIZE - 3584, 2560

STEPS = st.lists(
    st.tuples(
        st.sampled_from(["write"] * 4 + ["fua", "flush", "flush", "all written"]),
        st.integers(0, 1),  # the disk
        st.integers(0, 1),  # the sector
        st.integers(0, 2),  # the byte
    ),
    max_size=10,
)


def disks_of(recorder):
    lock = threading.Lock()
    return [Part(recorder, number * SIZE, SIZE, lock) for number in range(2)]


def recorded(steps, outage, folder):
    """Returns the model, and for each crash point the disks that a naive model allows."""
    recorder = Recorder(Overlay(2 * SIZE, SECTOR), layout=Layout(DEVICES, outage))
    base, disks = recorder.start(folder / "run.trace"), disks_of(recorder)
    cache, options = [0] * 4, [{0} for _ in range(4)]
    legal = {0: {bytes(2 * SIZE)}}
    for kind, disk, sector, byte in steps:
        own, is_powered = (2 * disk, 2 * disk + 1), disk in outage.powered
        if kind in ("write", "fua"):
            disks[disk].write(sector * SECTOR, bytes([byte]) * SECTOR, fua=kind == "fua")
            cache[own[sector]] = byte
            if not is_powered:
                options[own[sector]] = {byte} | (options[own[sector]] if kind == "write" else set())
        else:
            disks[disk].flush() if kind == "flush" else disks[disk].read(*ALL_WRITTEN)
            for number in own if is_powered == (kind != "flush") else ():
                options[number] = {cache[number]}
        legal[recorder.cut] = {
            b"".join(bytes([b]) * SECTOR for b in one) for one in itertools.product(*options)
        }
    recorder.stop()
    base.save(folder / "run.disk")
    return BlockCrashModel(Trace(folder / "run.trace"), base), legal


@given(STEPS, st.sampled_from([Outage(), WAL_IS_POWERED]), st.integers(0, 10), st.booleans())
def test_each_crash_point_has_just_the_legal_states(steps, outage, first, reads_all):
    with tempfile.TemporaryDirectory() as folder:
        model, legal = recorded(steps, outage, Path(folder))
    first = min(first, model.last_cut)
    explorer, numbers = Explorer(model, [(first, model.last_cut)], 0), {}

    def recover(read):
        return read(0, 2 * SIZE) if reads_all or read(SIZE, SECTOR)[0] else b""

    for probe in itertools.chain(map(Probe.of, explorer.basic()), explorer.beyond()):
        assert disk_of(model, probe.state) in legal[probe.cut] and model.is_legal(probe.state, probe.cut)
        if explorer.lookup(probe) is None:
            disk = CrashStateDisk(model, probe.state)
            assert explorer.learn(probe, disk.reads, numbers.setdefault(recover(disk.read), len(numbers)))
    for cut in range(first, model.last_cut + 1):
        seen = {list(numbers)[one.observation] for one in explorer.observed() if one.first <= cut <= one.last}
        assert seen == {recover(lambda at, length, one=one: one[at : at + length]) for one in legal[cut]}


def test_a_write_that_the_other_disk_has_outlasted_is_still_lost_by_itself(tmp_path):
    steps = [("write", 0, 0, 1), ("write", 0, 1, 1), ("write", 1, 0, 1), ("flush", 1, 0, 0)]
    model, _ = recorded(steps, Outage(), tmp_path)
    assert [change.sectors for change in model.changes(4, 4)] == [[0], [1]]


def test_a_fault_that_is_aimed_at_one_disk_spares_the_other(tmp_path):
    class Deaf:
        def treat(self, request, number):
            return Treatment.IGNORE

    recorder = Recorder(Overlay(2 * SIZE, SECTOR), layout=Layout(DEVICES))
    recorder.start(tmp_path / "trace")
    recorder.add_fault(Deaf(), 1)
    for disk in disks_of(recorder):
        disk.flush()
    recorder.stop()
    assert [event.kind for event in Trace(tmp_path / "trace").events] == [EventKind.FLUSH, EventKind.NOTE]


def test_a_listing_and_an_export_tell_the_disks_apart(tmp_path):
    recorded([("write", 0, 0, 1), ("write", 1, 1, 2), ("flush", 1, 0, 0)], Outage(), tmp_path)
    trace = tmp_path / "run.trace"
    lines = "\n".join(listing.lines(Trace(trace)))
    assert "write sector 1 on wal" in lines and "flush of 1 write on wal" in lines
    assert "ends with 1 write unflushed" in lines
    with pytest.raises(UsageError, match="Give --disk"):
        exchange.export(trace, tmp_path / "both")
    exchange.export(trace, out := tmp_path / "wal", "wal")
    exchange.import_log(out / exchange.LOG, out / exchange.IMAGE, tmp_path / "again", SECTOR)
    again = Trace(tmp_path / "again/run.trace")
    requests = [(event.kind, event.offset) for event in again.events if event.kind <= EventKind.FLUSH]
    assert (again.size, requests) == (SIZE, [(EventKind.WRITE, SECTOR), (EventKind.FLUSH, 0)])
