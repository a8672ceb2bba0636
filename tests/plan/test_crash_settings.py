"""The `[crash]` table, and the faults that each method can show."""

import pytest

from testbed.errors import UsageError
from testbed.runner import plans


def load(folder, tables):
    (folder / "plan.toml").write_text(f'[workload]\njournal = "append-log"\n{tables}')
    return plans.load(folder / "plan.toml").cells


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ('["writeback", "commit"]', ("commit", "writeback")),
        ('"commit, writeback"', ("commit", "writeback")),
        ('"none"', ()),
        ("[]", ()),
    ],
)
def test_provoke_takes_a_list_or_an_axis_value(tmp_path, written, meant):
    assert load(tmp_path, f"[crash]\nprovoke = {written}")[0].crash.provoke == meant


@pytest.mark.parametrize(
    ("tables", "message"),
    [
        ('[crash]\nprovoke = ["write-back"]', "Did you mean 'writeback'"),
        ("[crash]\nfail_write = -1", "fail_write"),
        ('[crash]\nmethod = "kill"\nfail_flush = 1', "Use method replay or reset"),
        ('[crash]\nmethod = "reset"\nsecond_crashes = 1', "needs method replay"),
        ('[crash]\nsecond_crashes = 1\n[gate]\ncoverage = "exhaustive"', "second_crashes"),
    ],
)
def test_a_fault_that_cannot_work_is_refused(tmp_path, tables, message):
    with pytest.raises(UsageError, match=message):
        load(tmp_path, tables)


@pytest.mark.parametrize("name", ["redis", "postgresql"])
def test_each_server_plan_has_both_controls(name):
    expected = [cell.expected for cell in plans.load(name).cells]
    assert (expected[0], expected[-1]) == ("pass", "fail")


ALL = ("quiet", "commit", "writeback", "both", "slow")


@pytest.mark.parametrize(
    ("crash", "schedules", "named"),
    [
        ("", ALL, False),
        ('schedules = ["slow", "Quiet"]', ("quiet", "slow"), True),
        ('schedules = "commit, both"', ("commit", "both"), True),
        ('schedules = "all"', ALL, True),
        ('provoke = "none"', (), False),
        ('provoke = "commit"', (), False),
        ('method = "reset"', (), False),
        ("fail_write = 2", ("quiet",), False),
    ],
)
def test_the_schedules_that_a_cell_has(tmp_path, crash, schedules, named):
    (cell,) = load(tmp_path, f"[crash]\n{crash}")
    assert (cell.schedules, cell.gate.names_schedules) == (schedules, named)


@pytest.mark.parametrize(
    ("crash", "message"),
    [
        ('schedules = ["comit"]', "Did you mean 'commit'"),
        ("schedules = []", "names no schedule"),
        ('schedules = "slow"\nprovoke = "none"', "Remove provoke"),
        ('schedules = "slow"\nmethod = "kill"', "only method replay reads it"),
        ('schedules = "commit"\nfail_flush = 1', 'work only with "quiet"'),
    ],
)
def test_schedules_that_cannot_apply_are_refused(tmp_path, crash, message):
    with pytest.raises(UsageError, match=f"crash.schedules: .*{message}"):
        load(tmp_path, f"[crash]\n{crash}")
