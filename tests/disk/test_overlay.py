"""Overlays and saved disks, alone and under a recorder."""

from collections import Counter

from hypothesis import given, settings
from support.mutations import ODD_BYTE, assert_reached, overwritten
from support.naive import disk_of, small_traces

from testbed.base import limits
from testbed.disk.crash_states import BlockCrashModel, CrashState
from testbed.disk.overlay import Overlay
from testbed.disk.recorder import Recorder
from testbed.errors import UsageError
from testbed.trace.format import Trace


@given(trace=small_traces())
def test_a_recorder_behaves_as_bytes_do_and_its_trace_replays_to_the_same(tmp_path_factory, trace):
    sector, base, steps = trace
    folder = tmp_path_factory.mktemp("disk")
    recorder, expected = Recorder(Overlay(len(base), sector)), bytearray(base)
    recorder.write(0, base)
    recorder.start(folder / "trace").save(folder / "base")
    for kind, offset, data, fua in steps:
        if kind == "write":
            recorder.write(offset, data, fua)
        else:
            recorder.zero(offset, len(data), fua)
        expected[offset : offset + len(data)] = data
        assert recorder.read(1, len(base) - 2) == expected[1:-1]
    recorder.stop().save(folder / "end")
    model = BlockCrashModel(Trace(folder / "trace"), Overlay.load(folder / "base"))
    assert disk_of(model, CrashState(0)) == base
    assert (
        disk_of(model, CrashState(len(steps))) == Overlay.load(folder / "end").read(0, len(base)) == expected
    )


def test_a_terabyte_stays_sparse_even_when_it_is_all_trimmed(tmp_path):
    recorder = Recorder(Overlay(limits.TiB, 4096))
    recorder.write(limits.TiB - 4096, b"z" * 4096)
    base = recorder.start(tmp_path / "trace")
    recorder.zero(0, limits.TiB, trim=True)
    assert recorder.stop().read(limits.TiB - 8, 8) == bytes(8)
    base.save(tmp_path / "base")
    assert (tmp_path / "base").stat().st_size < 1000
    model = BlockCrashModel(Trace(tmp_path / "trace"), Overlay.load(tmp_path / "base"))
    assert list(model.epochs[0].choices) == [limits.TiB // 4096 - 1]


def test_a_fuzzed_disk_is_refused_or_has_the_same_content(tmp_path):
    disk, path, outcomes = Overlay(8192, 512), tmp_path / "disk", Counter()
    disk.write(100, b"d" * 2000)
    disk.save(path)

    @settings(max_examples=200)
    @given(overwritten(path.read_bytes(), ODD_BYTE, edits=(1, 1, 2, 4)))
    def check(data):
        path.unlink()
        path.write_bytes(data)
        try:
            opened = Overlay.load(path)
        except UsageError:
            outcomes["refused"] += 1
        else:
            outcomes["accepted"] += 1
            assert opened.read(0, 8192) == disk.read(0, 8192)

    check()
    assert_reached(outcomes, accepted=0.01, refused=0.5)
