"""Shrinking a failure, merging it with others, and the result that it gives."""

import subprocess
import tomllib

import pytest
from support.hunting import left_by, sequence

from testbed.errors import UsageError
from testbed.hunt import findings, oracle, result
from testbed.hunt.shrinking import shrink
from testbed.hunt.trial import Failure
from testbed.runner.plans import cells_of
from testbed.store.hunt_schema import Finding, Hunt, Seen

GENERATE = {"workload": {"generate": "random"}}


@pytest.fixture
def cell(tmp_path):
    return cells_of(GENERATE, tmp_path)[0]


@pytest.fixture
def forgetting(tmp_path):
    """What a filesystem leaves if it forgets one kind of call."""

    def seen(kind, calls):
        lines = [line for call, line in zip(calls.calls, calls.lines, strict=True) if call.kind != kind]
        return left_by(lines, tmp_path / str(len(list(tmp_path.iterdir()))))

    return seen


@pytest.fixture
def finding(forgetting):
    def make(kind, text, confirmed=True):
        calls = sequence(text)
        return Finding(calls.calls, forgetting(kind, calls), 0, confirmed)

    return make


def test_a_failure_is_shrunk_to_the_plainest_calls_that_show_it(cell, forgetting):
    def attempt(calls):
        seen = forgetting("truncate", calls)
        fault = oracle.judge(calls, len(calls.calls), seen, cell.filesystem.traits)
        return fault and Failure(calls, seen, fault)

    long = sequence(
        "mkdir a; create a/b; symlink c; sync; rename a/b b; open b fd1; link b a/c; fsync a; "
        "truncate fd1 0 100; mkfifo a/a; unlink c; fdatasync a/c"
    )
    assert [call.kind for call in shrink(attempt(long), attempt).sequence.calls] == [
        "create",
        "truncate",
        "fsync",
    ]


@pytest.mark.parametrize(("is_of_names", "calls_left"), [(True, 3), (False, 4)])
def test_a_call_that_only_changes_the_symptom_is_dropped_if_that_is_a_wrong_name(is_of_names, calls_left):
    def attempt(calls):
        kinds = [call.kind for call in calls.calls]
        fault = oracle.Fault("lost", f"after {kinds[-2:-1]}", "", "", is_of_names=is_of_names)
        return Failure(calls, Seen(), fault) if "rename" in kinds else None

    failure = attempt(sequence("create a; rename a b; mkfifo a; sync"))
    assert len(shrink(failure, attempt).sequence.calls) == calls_left


def test_of_one_shape_only_the_shortest_confirmed_finding_is_kept(cell, finding):
    long = finding("truncate", "create a; link a b; truncate a 0 100; fsync a")
    short = finding("truncate", "create a; truncate a 0 100; sync")
    doubtful = finding("truncate", "create b; truncate b 0 100; sync", confirmed=False)
    other = finding("write", "create a; write a 0 100; sync")
    whole = Hunt()
    for number, one in enumerate([long, doubtful, other, short, long]):
        findings.merge(whole, Hunt([(number, number)], 1, findings=[one]), cell)
    assert (whole.findings, whole.done, whole.sequences) == ([short, other], [(0, 4)], 5)


def test_all_that_one_missing_flush_loses_is_one_finding(cell, finding):
    first, second = finding("mkdir", "mkdir a; sync"), finding("write", "create a; write a 0 100; sync")
    assert findings.with_([first], second, cell) == [first, second]
    first.needs_cache_loss = second.needs_cache_loss = True
    assert findings.with_([first], second, cell) == [first]


def test_a_full_list_makes_room_for_a_finding_that_fails_the_cell(cell, finding, monkeypatch):
    monkeypatch.setattr(findings, "MAX_FINDINGS", 1)
    allowed, lost = finding("create", "create a; fsync a"), finding("write", "create a; write a 0 100; sync")
    assert findings.with_([allowed], lost, cell) == findings.with_([lost], allowed, cell) == [lost]


def test_a_loss_that_the_plan_puts_up_with_hides_no_broken_promise(finding, tmp_path):
    (cell,) = cells_of(GENERATE | {"gate": {"promises": ["intact"]}}, tmp_path)
    lost, also_stuck = (finding("write", "create a; write a 0 100; sync") for _ in range(2))
    lost.needs_cache_loss = also_stuck.needs_cache_loss = True
    also_stuck.seen.failure = "unrecoverable"
    outcome, _ = result.result_of(cell, Hunt(findings=findings.with_([lost], also_stuck, cell)))
    assert outcome.verdict == "fail"
    assert [(one.kind, one.promised) for one in outcome.violations] == [
        ("unrecoverable", True),
        ("lost", False),
    ]


def test_the_verdict(cell, finding):
    def verdict(**hunt):
        return result.result_of(cell, Hunt(**{"sequences": 1, **hunt}))[0].verdict

    lost = "write", "create a; write a 0 100; sync"
    assert verdict() == "pass"
    assert verdict(findings=[finding(*lost)], problem="interrupted") == "fail"
    assert verdict(findings=[finding("create", "create a; fsync a")]) == "pass"  # it is only reported
    assert verdict(findings=[finding(*lost, confirmed=False)]) == "inconclusive"
    assert verdict(unjudged={"the kernel hung": 1}) == verdict(sequences=0) == "inconclusive"


def test_a_reproducers_plan_tells_the_wrong_tree_from_a_right_one(cell, finding, tmp_path):
    text = "mkdir a; create a/b; write a/b 0 100; sync; truncate a/b 0 0; fsync a/b"
    _, files = result.result_of(cell, Hunt(findings=[finding("truncate", text)]))
    (planned,) = cells_of(tomllib.loads(files["reproducer-1.toml"]), tmp_path)
    left_by(sequence(text).lines, tmp_path / "right")
    said = [
        subprocess.check_output(["sh", "-c", planned.workload.recover], cwd=tmp_path / tree, text=True)
        for tree in ("0", "right")
    ]
    assert said == ["\n", "files sound\n"]
    assert "Expected: `a/b` holds 0 bytes" in files["reproducer-1.sh"]


def test_names_from_a_damaged_disk_stay_text_in_a_reproducer(cell, tmp_path):
    name = "'''\nEND\ntouch made\n\"\\"
    seen = left_by(['create("a", 0o701)', f"create({name!r}, 0o777)"], tmp_path / "tree")
    _, files = result.result_of(cell, Hunt(findings=[Finding(sequence("create a; sync").calls, seen, 0)]))
    recover = tomllib.loads(files["reproducer-1.toml"])["workload"]["recover"]
    assert subprocess.check_output(["sh", "-c", recover], cwd=tmp_path / "tree", text=True) == "\n"
    assert "\ntouch made" not in files["reproducer-1.sh"]


def test_a_finding_that_shows_no_fault_is_not_reported(cell):
    hunt = Hunt(sequences=1, findings=[Finding(sequence("sync").calls, Seen({}), 0, True)])
    assert result.result_of(cell, hunt)[0].violations == []


@pytest.mark.parametrize(
    ("tables", "key"),
    [
        ({"workload": {"generate": "random", "run": "true"}}, "run"),
        ({"workload": {"generate": "some"}}, "exhaustive"),
        ({"matrix": {"filesystem": "posix"}}, "posix"),
        ({"crash": {"method": "reset"}}, "method"),
        ({"workload": {"generate": "exhaustive"}, "crash": {"seed": 1}}, "seed"),
        ({"gate": {"coverage": "exhaustive"}}, "coverage"),
    ],
)
def test_a_setting_that_would_have_no_effect_is_refused(tmp_path, tables, key):
    with pytest.raises(UsageError, match=key):
        cells_of(GENERATE | tables, tmp_path)
