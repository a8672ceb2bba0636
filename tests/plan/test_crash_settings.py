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
