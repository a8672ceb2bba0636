"""Placing a second execution's calls on the first one's timeline."""

from testbed.explain.alignment import RetracedAlignment
from testbed.explain.tracing import Retrace
from testbed.syscalls.strace import Syscall
from testbed.trace import marks
from testbed.trace.format import Trace, TraceWriter


def align(tmp_path, first, second, monkeypatch):
    """Steps are `w` for a write, `f` for a flush, `c` for a call's return, or a mark. Each takes a second."""
    calls, positions, traces = [], [], []
    for name, script in (("first", first), ("second", second)):
        writer, positions = TraceWriter(tmp_path / name, 4096, 512), []
        for time, step in enumerate(script.split("; ")):
            monkeypatch.setattr(writer, "_now", lambda time=time: time * 1_000_000)
            if step == "c":
                calls.append(Syscall(len(calls) + 1, time, "fsync", [], 0, []))
            elif step in "wf":
                writer.write(0, b"x") if step == "w" else writer.flush()
            else:
                writer.mark(marks.parse(step.encode()))
                positions.append(len(calls))
        writer.close()
        traces.append(Trace(tmp_path / name))
    return RetracedAlignment(traces[0], Retrace(traces[1], {}, calls, positions, 0, True))


def test_calls_keep_their_place_among_marks_and_flushes(tmp_path, monkeypatch):
    first = "begin a; w; w; w; f; w; f; ack a"
    alignment = align(tmp_path, first, "c; begin a; c; w; f; c; w; w; f; c; ack a; c", monkeypatch)
    assert alignment.cuts == [0, 1, 5, 7, 8]
    assert (alignment.before(8), alignment.before(4), alignment.through(4)) == (4, 1, 4)


def test_marks_in_another_order_are_matched_by_key(tmp_path, monkeypatch):
    alignment = align(tmp_path, "ack a; ack b", "c; ack b; c; ack a", monkeypatch)
    assert (alignment.before(1), alignment.before(2), alignment.cuts) == (2, 1, [])


def test_random_keys_are_matched_in_order(tmp_path, monkeypatch):
    assert align(tmp_path, "ack k81; ack k17", "c; ack k52; c; ack k33", monkeypatch).before(2) == 2


def test_a_mark_that_the_second_execution_lacks_has_no_calls(tmp_path, monkeypatch):
    assert align(tmp_path, "ack a; ack b", "c; ack a; c", monkeypatch).before(2) is None
