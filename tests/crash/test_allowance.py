"""A budget in checks always ends."""

from testbed.crash.allowance import Allowance
from testbed.plan.tables.crash import CrashTable


def test_states_that_need_no_mount_use_it_up_too_but_slowly():
    allowance = Allowance(CrashTable(checks=2))
    with allowance.running():
        allowance.count_a_check()
        for _ in range(128):
            assert not allowance.is_used_up
            allowance.count_a_check(has_mounted=False)
        assert allowance.is_used_up
