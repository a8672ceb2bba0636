"""Each planted fault gets its own cause and its own line. Several programs share a guest, since that is faster."""

import pytest
from support.planted import PROGRAMS, plan_for

pytestmark = pytest.mark.first_life
# A cell lists only eight keys for each kind of violation.
QUIET = [one for one in PROGRAMS.values() if one.schedule == "quiet"]
BATCHES = [*(QUIET[start : start + 8] for start in range(0, len(QUIET), 8))]
BATCHES.append([one for one in PROGRAMS.values() if one.schedule == "commit"])


def test_the_batches_have_every_program_and_every_language():
    assert sum(map(len, BATCHES)) == len(PROGRAMS) >= 30
    assert {one.path.suffix for one in PROGRAMS.values()} == {
        ".c",
        ".cpp",
        ".rs",
        ".go",
        ".py",
        ".sh",
        ".bash",
    }


@pytest.mark.guest
@pytest.mark.parametrize(
    "programs", BATCHES, ids=lambda programs: f"{programs[0].schedule}-{programs[0].name}"
)
def test_each_fault_gets_its_cause_and_its_line(testbed, programs):
    (cell,) = testbed.run(plan_for(programs, testbed.folder)).cells
    assert [mistake for one in programs for mistake in one.mistakes_in(cell)] == [], (
        cell["reason"] or cell["notes"]
    )
    assert not any(
        "debug.log" in violation["explanation"].split(". The kernel")[0] for violation in cell["violations"]
    )
