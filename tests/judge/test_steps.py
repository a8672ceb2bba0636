"""The rules for `state`, `check` and the paths of `try`, with no guest."""

import subprocess
from types import SimpleNamespace

import pytest
from support.histories import gate_of

from testbed.capture.run_line import run_line
from testbed.check import after_crash
from testbed.check.after_crash import Ran
from testbed.errors import BadSetting
from testbed.judge import steps
from testbed.judge.evidence import Baseline, Evidence, Execution, Observation
from testbed.judge.oracle import Oracle
from testbed.judge.traits import MethodTraits
from testbed.runner.plans import cells_of
from testbed.trace.format import EventKind, Trace, TraceWriter
from testbed.trace.marks import parse

OF_TRY = {"has_steps": False, "for_records": "paths", "exit_point": "(exit)"}
TWO_STEPS = ["begin (step) 1", "ack (step) 1", "begin (step) 2", "ack (step) 2"]


def seen(state=None, recover=None, status=0, errors=""):
    found = Observation()
    for name, printed in (("recover", recover), ("state", state)):
        if printed is not None:
            found = after_crash.add(found, Ran(name, status, 0, printed.encode("latin-1"), errors, ""), None)
    return found


def oracle_of(marks, before, states=(), live=False, has_steps=True, promises=("durable", "intact"), **gate):
    traits = MethodTraits(name="any", live=live, keeps_page_cache=False, settings=(), not_covered="")
    oracle = Oracle(gate_of(promises, **gate), traits)
    placed = [(cut, parse(mark.encode())) for cut, mark in enumerate(marks, 1)]
    trace = SimpleNamespace(
        notes=lambda source: [],
        marks=lambda: placed,
        events=[SimpleNamespace(kind=EventKind.MARK, fua=False)] * len(marks),
    )
    oracle.add_trace("run", trace, Baseline(before, states=states, has_steps=has_steps))
    return oracle


def kinds_by_cut(oracle, observation):
    cuts = range(oracle.histories["run"].last_cut + 1)
    return ["+".join(one.kind for one in oracle.anomalies("run", observation, cut)) or "-" for cut in cuts]


@pytest.mark.parametrize("live", [False, True])
@pytest.mark.parametrize(
    ("state", "kinds"),
    [
        ("a\n", "- - lost lost lost"),
        ("b\n", "corrupt - - - lost"),
        ("c\n", "corrupt corrupt corrupt - -"),
        ("c", "corrupt corrupt corrupt corrupt corrupt"),
    ],
)
def test_a_state_is_allowed_just_before_and_just_after_its_step(state, kinds, live):
    oracle = oracle_of(TWO_STEPS, seen("a\n"), ("a\n", "b\n", "c\n"), live)
    assert kinds_by_cut(oracle, seen(state)) == kinds.split()


def test_a_step_that_changes_nothing_promises_nothing_new():
    oracle = oracle_of(TWO_STEPS, seen("a\n"), ("a\n", "a\n", "b\n"))
    assert kinds_by_cut(oracle, seen("a\n")) == ["-", "-", "-", "-", "lost"]
    assert [record.value for record in oracle.histories["run"].records] == ["a", "b"]


def test_different_outputs_are_different_states():
    outputs = ["", "\n", "a", "a\n", "a \n", "a\r\n", "\xff\n", "\\xff\n", "a\nb\n", "b\na\n"]
    failures = [seen("", status=1, errors=words) for words in ("no such table", "malformed")]
    assert len({*map(seen, outputs), *failures}) == len(outputs) + 2


@pytest.mark.parametrize(("own_marks", "kind"), [([], "-"), (["begin k v", "ack k v"], "phantom")])
def test_recover_prints_records_only_where_run_marks_some(own_marks, kind):
    oracle = oracle_of([*TWO_STEPS, *own_marks], seen(recover=""))
    assert kinds_by_cut(oracle, seen(recover="rolling back"))[0] == kind


@pytest.mark.parametrize(
    ("listing", "kinds"),
    [
        ("config old", "- - lost"),
        ("config new\njournal litter", "- phantom phantom"),
        ("config half", "torn corrupt+torn corrupt+torn"),
        ("", "torn lost+torn lost+torn"),
    ],
)
def test_the_paths_of_try_must_be_new_only_once_it_has_exited(listing, kinds):
    marks = ["point (exit)", "ack config new"]
    oracle = oracle_of(marks, seen(recover="config old"), promises=("durable", "atomic-updates"), **OF_TRY)
    assert kinds_by_cut(oracle, seen(recover=listing)) == kinds.split()


@pytest.mark.parametrize(("promise", "kinds"), [("atomic", "torn"), ("atomic-updates", "-")])
def test_a_new_path_can_be_torn_only_where_each_path_must_be_atomic(promise, kinds):
    oracle = oracle_of(["point (exit)", "ack new whole"], seen(recover=""), promises=(promise,), **OF_TRY)
    assert kinds_by_cut(oracle, seen(recover="new half"))[0] == kinds


@pytest.mark.parametrize(
    ("promises", "promised"),
    [(("durable", "intact"), "lost corrupt phantom"), (("atomic", "intact"), "torn"), (("intact",), "")],
)
def test_each_flag_of_try_asks_its_own_question(promises, promised):
    oracle = oracle_of(["point (exit)"], seen(recover=""), promises=promises, **OF_TRY)
    assert list(filter(oracle.is_promised, ["lost", "corrupt", "phantom", "torn"])) == promised.split()
    assert kinds_by_cut(oracle, Observation("unmountable")) == ["unmountable"] * 2


@pytest.mark.parametrize(
    ("steps", "verdict"), [("flush;point (exit)", "pass"), ("point (exit);flush", "inconclusive")]
)
def test_a_flush_that_comes_after_the_exit_is_not_the_commands(tmp_path, steps, verdict):
    writer = TraceWriter(tmp_path / "trace", 4096, 512)
    for step in [*steps.split(";"), "ack f new"]:
        if step == "flush":
            writer.flush()
        else:
            writer.mark(parse(step.encode()))
    writer.close()
    oracle = oracle_of([], seen(recover=""), **OF_TRY)
    baseline = Baseline(seen(recover=""), seen(recover="f new"), "run")
    oracle.add_trace("run", Trace(tmp_path / "trace"), baseline)
    judged = oracle.judge(Evidence("any", baseline, executions=[Execution("run", basic_decided=True)]))
    assert judged.verdict == verdict
    assert verdict == "pass" or "by luck" in judged.reason


def test_a_long_state_is_shown_as_a_short_difference():
    old = "".join(f"row {n}\n" for n in range(200_000))
    assert steps.difference(old, old.replace("row 150000\n", "row \0\n"), ("old", "new")).split("\n") == [
        "--- old",
        "+++ new, from line 150,001",
        "- row 150000",
        "+ row \\x00",
    ]
    assert len(steps.difference(old, old.upper(), ("old", "new")).split("\n")) == 14
    one_line = steps.difference("x" * 9000 + "a", "x" * 9000 + "b", ("old", "new"))
    assert "xa (no newline)" in one_line and len(one_line) < 200


@pytest.mark.parametrize(
    ("tables", "said"),
    [
        (
            {"workload": {"run": [], "check": "x"}},
            "workload.run: expected a shell command in quotes, or a list",
        ),
        ({"workload": {"run": ["a", 1], "check": "x"}}, "workload.run: expected a shell command"),
        ({"workload": {"run": ["a", " "], "check": "x"}}, "workload.run: expected a shell command"),
        ({"workload": {"run": ["a"] * 101, "check": "x"}}, "over 100 steps"),
        (
            {"workload": {"run": "a", "check": "x"}, "destination": {}},
            "accountable is judged by what recover",
        ),
        ({"workload": {"trace": "t", "state": "x"}}, "a trace has none"),
        ({"workload": {"run": "a", "check": "x"}, "gate": {"promises": "atomic"}}, "give .workload. state"),
    ],
)
def test_a_bad_workload_is_refused(tmp_path, tables, said):
    with pytest.raises(BadSetting, match=said):
        cells_of(tables, tmp_path)


def test_each_step_has_its_own_shell_and_a_failure_ends_the_run(tmp_path):
    run = ["x='it'\\''s'; echo $x # a comment", "echo [$x]; exit 0", "exit 7", "echo never"]
    (cell,) = cells_of({"workload": {"run": run, "recover": "x"}}, tmp_path)
    done = subprocess.run(["sh", "-c", run_line(cell)], capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (7, "it's\n[]\n", "step 3 of 4 failed\n")
