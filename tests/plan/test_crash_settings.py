"""The `[crash]` table, and the faults that each method can show."""

import pytest

from testbed.errors import UsageError
from testbed.runner import plans


def load(folder, tables):
    (folder / "plan.toml").write_text(f'[workload]\njournal = "append-log"\n{tables}')
    return plans.load(folder / "plan.toml").cells


@pytest.mark.parametrize(
    ("tables", "message"),
    [
        ('[crash]\nchecks = 0\n[gate]\ncoverage = "sample"', "a sample with no budget"),
        ("[crash]\nfail_write = 1", 'retired. Write faults = "io-error"'),
        ("[crash]\nfail_flush = 0", 'retired. Write faults = "io-error"'),
        ('[crash]\nmethod = "kill"\nfaults = "all"', "full-disk needs method replay"),
        ('[crash]\nfaults = "ful-disk"', "Did you mean 'full-disk'"),
        ("[crash]\nfaults = []", "names no fault"),
        ("[crash]\nfaults = true", "is not known"),
        ('[crash]\nfaults = "all"\n[matrix]\nfault = [1]', "makes an axis of this name"),
        ('[crash]\nfaults = "{{ which }}"\n[matrix]\nwhich = ["all"]', "names one fault"),
        ('[crash]\nmethod = "reset"\nrestart = true', "only method replay reads it"),
        ('[crash]\nrestart = false\n[gate]\npromises = "resumable"', "checked by a restart"),
        ("[crash]\nsecond_crashes = 1", "retired. Delete the line"),
    ],
)
def test_a_fault_that_cannot_work_is_refused(tmp_path, tables, message):
    with pytest.raises(UsageError, match=message):
        load(tmp_path, tables)


@pytest.mark.parametrize("name", ["redis", "postgresql", "replicas"])
def test_each_server_plan_has_both_controls(name):
    expected = [cell.expected for cell in plans.load(name).cells]
    assert (expected[0], expected[-1]) == ("pass", "fail")


ALL = ("quiet", "any-order", "commit", "writeback", "both", "slow")


@pytest.mark.parametrize(
    ("crash", "schedules"),
    [
        ("", ALL),
        ('schedules = ["slow", "Quiet"]', ("quiet", "slow")),
        ('schedules = "commit, both"', ("commit", "both")),
        ('schedules = "all"', ALL),
        ('method = "reset"', ("quiet",)),
        ('method = "kill"\nschedules = "slow"', ("slow",)),
        ('schedules = "any-order"', ("quiet", "any-order")),
        ('method = "reset"\nschedules = "all"', ("quiet", *ALL[2:])),
        ('faults = "io-error"\nschedules = "commit"', ("quiet",)),
    ],
)
def test_the_schedules_that_a_cell_has(tmp_path, crash, schedules):
    assert load(tmp_path, f"[crash]\n{crash}")[0].schedules == schedules


@pytest.mark.parametrize(
    ("crash", "message"),
    [
        ('schedules = ["comit"]', "Did you mean 'commit'"),
        ("schedules = []", "names no schedule"),
    ],
)
def test_schedules_that_cannot_apply_are_refused(tmp_path, crash, message):
    with pytest.raises(UsageError, match=f"crash.schedules: .*{message}"):
        load(tmp_path, f"[crash]\n{crash}")


@pytest.mark.parametrize(
    ("after", "promises", "check", "scope"),
    [
        (None, ["durable", "intact"], None, None),
        ("(exit)", ["durable", "intact"], None, "(exit)"),
        ("(exit)", ["durable", "intact"], "true", None),
        ("(exit)", ["durable", "clean"], None, None),
        ("(exit)", ["atomic", "intact"], None, None),
        ("(exit)", ["intact"], None, None),
    ],
)
def test_a_wrapped_command_is_crashed_before_its_exit_unless_only_the_exit_is_asked_of(
    tmp_path, after, promises, check, scope
):
    workload = {"journal": "any-command", "check": check}
    tables = {"workload": workload, "crash": {"after": after}, "gate": {"promises": promises}}
    (cell,) = plans.cells_of(tables, tmp_path)
    assert cell.crash.after == scope


def test_a_wrapped_command_needs_a_whole_execution(tmp_path):
    with pytest.raises(UsageError, match="Use method replay"):
        plans.cells_of({"workload": {"journal": "any-command"}, "crash": {"method": "reset"}}, tmp_path)


def test_each_fault_has_a_cell_that_an_expectation_can_name(tmp_path):
    expect = '[[expect]]\nwhere = { fault = "bit-rot" }\nverdict = "fail"'
    cells = load(tmp_path, f'[crash]\nfaults = "All"\n[gate]\npromises = ["resumable"]\n{expect}')
    assert [(cell.params["fault"], cell.crash.restart, cell.expected) for cell in cells] == [
        ("power", True, "pass"),
        ("full-disk", True, "pass"),
        ("io-error", True, "pass"),
        ("bad-sector", False, "pass"),
        ("bit-rot", False, "fail"),
    ]
    assert "fault" not in load(tmp_path, "")[0].params


@pytest.mark.parametrize("faults", ["all", "bad-sector", "bit-rot"])
def test_a_damaged_sector_needs_more_than_a_check(tmp_path, faults):
    tables = {"workload": {"run": "save", "check": "verify"}, "crash": {"faults": faults}}
    with pytest.raises(UsageError, match=r"may refuse.*name only power, full-disk, io-error"):
        plans.cells_of(tables, tmp_path)
