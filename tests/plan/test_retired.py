"""A plan that an earlier release took is refused with its upgrade step, and that step works."""

import pytest

from testbed.errors import UsageError
from testbed.runner.plans import cells_of

WORKLOAD = {"run": "save", "recover": "read"}


@pytest.mark.parametrize("method", ["replay", "reset", "kill"])
@pytest.mark.parametrize("value", ["none", ["commit", "writeback"], "{{ how }}"])
def test_provoke(tmp_path, method, value):
    with pytest.raises(UsageError, match=r'crash\.provoke: .*retired.*schedules.*"both"'):
        cells_of({"workload": WORKLOAD, "crash": {"method": method, "provoke": value}}, tmp_path)
    (cell,) = cells_of({"workload": WORKLOAD, "crash": {"method": method, "schedules": "both"}}, tmp_path)
    assert cell.schedules == ("both",)


@pytest.mark.parametrize(
    "tables",
    [
        {"workload": {"journal": "changed-paths"}},
        {"workload": {"journal": "{{ which }}"}, "matrix": {"which": ["append-log", "Changed_Paths"]}},
    ],
)
def test_changed_paths(tmp_path, tables):
    with pytest.raises(UsageError, match=r'retired\. Write journal = "any-command"'):
        cells_of(tables | {"crash": {"after": "exit"}}, tmp_path)
    (cell,) = cells_of({"workload": {"journal": "any-command"}, "crash": {"after": "(exit)"}}, tmp_path)
    assert cell.crash.after == cell.exit_point  # it asks of the exit alone, as the old workload did
