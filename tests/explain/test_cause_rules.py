"""What the rules make of given facts: the turns that are hard to stage with the real programs of test_causes."""

from pathlib import Path
from types import SimpleNamespace

import pytest

from testbed.crash.registry import METHODS
from testbed.disk.crash_states import BlockCrashModel
from testbed.disk.overlay import Overlay
from testbed.explain.alignment import RetracedAlignment
from testbed.explain.causes import registry
from testbed.explain.causes.cause import Cause, CauseKind
from testbed.explain.causes.registry import diagnose
from testbed.explain.causes.rule import Situation, rule
from testbed.explain.context import Traced, ViolationContext
from testbed.explain.disk_inspector import Held, Lookups
from testbed.explain.explanation import Explanation
from testbed.explain.tracing import Retrace
from testbed.judge.anomaly import Anomaly
from testbed.judge.evidence import Observation
from testbed.judge.history import History
from testbed.judge.violations import JudgedViolation, LocatedAnomaly
from testbed.results import Witness
from testbed.runner.plans import cells_of
from testbed.syscalls import strace
from testbed.syscalls.changes import Changes, Entry
from testbed.trace import marks
from testbed.trace.format import Note, Trace, TraceWriter

BEFORE = {".": Entry("d", 0, 0), "a": Entry("f", 12, 10), "b": Entry("f", 13, 10)}
APPEND_A, APPEND_B = (f'pwrite64(3</data/{name}>, ""..., 5, 10) = 5' for name in "ab")
OVERWRITE_A = 'pwrite64(3</data/a>, ""..., 5000, 0) = 5000'
SYNC_A, SYNC_B = (f"fsync(3</data/{name}>) = 0" for name in "ab")
MAP_A = "mmap(NULL, 4096, PROT_READ|PROT_WRITE, MAP_SHARED, 3</data/a>, 0) = 0x7f0000"
BEGIN, ACK = "begin k 1", "ack k 1"
FAULTS = {"eio": "failed write", "power": "power cut"}
FAILED_SYNC_A = "fsync(3</data/a>) = -1 EIO (Input/output error)"


@pytest.fixture
def cause(tmp_path):
    def find(
        *steps, kind="lost", reads="ab", crashed=None, owner=None, method="replay", hung=False, once=False
    ):
        """A step is a call, a mark, or what the disk got. The power fails at `cut`, or else at the end."""
        writer, output, positions, cut = TraceWriter(tmp_path / "trace", 4096, 4096), b"", [], None
        for time, step in enumerate(steps):
            writer._now = lambda time=time: time * 1_000_000
            if "(" in step:
                output += f"7 {time}.0 {step} <0.0>\n".encode()
            elif " " in step:
                writer.mark(marks.parse(step.encode()))
                positions.append(len(output))
            elif step == "cut":
                cut = writer.events
            elif step in FAULTS:
                writer.note(Note("disk", {"event": FAULTS[step]}))
            elif step == "write":
                writer.write(0, b"x" * 4096)
            else:
                writer.flush()
        writer.close()
        trace, calls = Trace(tmp_path / "trace"), strace.parse(output)
        cut = cut or len(trace.events)
        anomaly = Anomaly(kind, "k", [(cut, cut)])
        violation = JudgedViolation([LocatedAnomaly(0 if once else 1, "run", 0, anomaly)], True, True, 0)
        explanation = Explanation(violation, cut, Witness(upto=cut), Observation(kernel_failed=hung), anomaly)
        inspector = SimpleNamespace(
            lookups=Lookups(set(reads)),
            watch_recover=lambda *_: None,
            listing=lambda _: BEFORE | (crashed or {}),
            held=lambda _, sectors: dict.fromkeys(sectors, Held(frozenset(owner or ""))),
            checksums=lambda _, sizes: dict.fromkeys(sizes, b"same"),
        )
        alignment = RetracedAlignment(trace, Retrace(trace, BEFORE, calls, positions, 0, True))
        traced = Traced(Changes(BEFORE, calls), alignment, None)
        (cell,) = cells_of({"workload": {"run": "x", "recover": "x"}, "crash": {"method": method}}, Path())
        history, model = (
            History([], trace.marks(), len(trace.events)),
            BlockCrashModel(trace, Overlay(4096, 4096)),
        )
        classes, traits = {("k", "1"): "unsynced"}, METHODS[method].traits
        context = ViolationContext(cell, traits, explanation, model, history, classes, inspector, {}, traced)
        return diagnose(context).kind.name

    return find


def test_a_file_that_recover_never_reads_is_not_blamed(cause):
    steps = BEGIN, APPEND_A, SYNC_A, APPEND_B, ACK
    assert (cause(*steps), cause(*steps, reads="a")) == ("file-not-synced", "undecided")


def test_a_change_that_reached_the_disk_anyway_is_not_blamed(cause):
    steps = BEGIN, APPEND_A, 'unlink("b") = 0', ACK
    assert cause(*steps) == "undecided"
    assert cause(*steps, crashed={"a": Entry("f", 12, 15)}) == "directory-not-synced"


def test_what_no_call_shows_is_not_called_unwritten(cause):
    assert cause(BEGIN, ACK) == "not-written"
    assert cause("io_uring_setup(8, {}) = 4", BEGIN, ACK) == "undecided"
    assert cause(MAP_A, BEGIN, "msync(0x7f0000, 4096, MS_ASYNC) = 0", ACK) == "file-not-synced"
    assert cause(MAP_A, BEGIN, "msync(0x7f0000, 4096, MS_SYNC) = 0", ACK) == "undecided"


def test_a_kill_is_never_put_down_to_a_missing_sync(cause):
    assert cause(BEGIN, APPEND_A, ACK, method="kill") == "undecided"
    assert cause(BEGIN, ACK, APPEND_A, method="kill") == "not-written"


def test_an_append_in_flight_is_no_mistake_until_a_later_sync_overtakes_it(cause):
    assert cause(BEGIN, APPEND_A, "write", "cut", "flush", SYNC_A, ACK, kind="corrupt") == "undecided"
    assert (
        cause(BEGIN, APPEND_A, APPEND_B, "write", "cut", "flush", SYNC_B, ACK, kind="corrupt")
        == "file-not-synced"
    )


def test_an_overwrite_is_blamed_only_where_the_sectors_are_the_files(cause):
    steps = BEGIN, OVERWRITE_A, "write", "cut", "write", "flush", SYNC_A, ACK
    assert cause(*steps, kind="corrupt", owner="a") == "overwrite-in-place"
    assert cause(*steps, kind="corrupt") == "undecided"


def test_an_overwrite_within_one_sector_is_not_called_torn(cause):
    steps = BEGIN, OVERWRITE_A.replace("5000", "5"), "write", "cut", "write", "flush", SYNC_A, ACK
    assert cause(*steps, kind="corrupt", owner="a") == "undecided"


def test_an_error_is_the_programs_only_if_a_call_reported_it(cause):
    assert cause(BEGIN, APPEND_A, "eio", FAILED_SYNC_A, ACK) == "error-ignored"
    assert cause(BEGIN, APPEND_A, "eio", SYNC_A, ACK) == "undecided"


@pytest.mark.parametrize(
    ("remedy", "expected"),
    [([SYNC_A], "error-ignored"), ([OVERWRITE_A, SYNC_A], "undecided"), ([APPEND_B, SYNC_B], "undecided")],
)
def test_writing_again_heeds_an_error_and_syncing_again_does_not(cause, remedy, expected):
    assert cause(BEGIN, APPEND_A, "eio", FAILED_SYNC_A, *remedy, ACK) == expected


def test_an_error_outside_the_records_own_work_is_not_called_ignored(cause):
    assert cause(APPEND_A, "eio", FAILED_SYNC_A, BEGIN, APPEND_A, SYNC_A, ACK) == "undecided"
    assert cause(BEGIN, APPEND_A, ACK, "cut", "eio", FAILED_SYNC_A) == "file-not-synced"


def test_a_second_crash_is_blamed_only_if_one_crash_never_showed_it(cause):
    steps = BEGIN, APPEND_A, ACK
    assert cause(*steps, "power", "write") == "second-crash"
    assert cause(*steps, "power", "write", once=True) == "undecided"
    assert cause(*steps, "write") == "file-not-synced"


def test_a_hang_is_not_put_down_to_the_filesystem_and_a_refused_mount_is(cause):
    steps = BEGIN, APPEND_A, "write", ACK
    assert cause(*steps, kind="unmountable", hung=True) == "undecided"
    assert cause(*steps, kind="unmountable") == "filesystem"


def test_a_new_rule_needs_only_its_place_in_the_list(cause, monkeypatch):
    @rule(Situation.UNSAFE_AT_ACK)
    def busy(context):
        return Cause(CauseKind("busy"), "It made many calls") if len(context.changes.calls) > 1 else None

    monkeypatch.setattr(registry, "RULES", [busy, *registry.RULES])
    assert cause(BEGIN, APPEND_A, APPEND_A, ACK) == "busy"
    assert cause(BEGIN, APPEND_A, ACK) == "file-not-synced"
    assert cause(BEGIN, APPEND_A, APPEND_A, ACK, kind="corrupt") == "file-not-synced"
