"""Inference against brute force, on real guests; and the audit that guards it."""

from dataclasses import replace

import pytest
from support.cells import session_of
from support.driving import classes, kinds

from benchmark.brute_force import compare
from testbed.base.slots import Slots
from testbed.crash.replay import Replay
from testbed.crash.spare_guests import SpareGuests

pytestmark = pytest.mark.guest

# An overwrite that can tear, and an append that goes through the filesystem's log.
OVERWRITE = """mark begin a new
    printf %8192s | tr ' ' n | dd of=a bs=8k iflag=fullblock conv=notrunc,fdatasync; mark ack a new"""
APPEND = "mark begin b new; printf 'new\\n%12000s' >> b; sync b; mark ack b new"
WORKLOAD = {
    "setup": "printf %8192s | tr ' ' o > a; : > b",
    "recover": """read -r a < a; case $a in *n*o* | *o*n*) echo a torn;; n*) echo a new;; *) echo a old;; esac
        read -r b < b && echo b $b; true""",
}


@pytest.mark.parametrize(
    ("filesystem", "run"),
    [
        ("ext4", f"{OVERWRITE}; {APPEND.replace('12000', '10')}"),  # its journal alone makes over 100 states
        ("xfs", f"{OVERWRITE}; {APPEND}"),
        # btrfs never tears an overwrite, so its failing states come from a missing flush.
        ("btrfs:nobarrier", APPEND),
    ],
    ids=["ext4", "xfs", "btrfs"],
)
def test_inference_and_brute_force_agree_on_every_state(tmp_path, filesystem, run):
    tables = {
        "workload": {**WORKLOAD, "run": run},
        "matrix": {"filesystem": filesystem},
        "crash": {"checks": 9999},
    }
    if filesystem.startswith("btrfs"):
        # One copy of small nodes, to keep the states few.
        tables["filesystems"] = {
            "small": {"type": "btrfs", "mkfs": "-m single -n 4096", "mount": "nobarrier"}
        }
        tables["matrix"] = {"filesystem": "small"}
    with session_of(tmp_path, tables) as session:
        found = compare(session)
        assert session.oracle.judge(found.evidence).verdict == "fail"
    assert not found.disagreements
    assert found.inferring_checks < found.disks, "nothing was inferred, so nothing was compared"


def test_five_appends_are_decided_in_few_checks(testbed):
    run = testbed.run(
        """
        crash.schedules = "quiet"
        crash.restart = false
        workload.journal = "append-log"
        matrix = { filesystem = ["ext4", "xfs"], records = 5, record_size = "64KiB" }
        crash.checks = 1000
        gate.coverage = "exhaustive"
        """
    )
    assert run.status == 0, run.stderr
    for cell in run.cells:
        assert cell["coverage"]["checks"] - cell["coverage"]["audited"] <= 20
        assert int(cell["coverage"]["states"]) > 300_000 and cell["coverage"]["audited"] > 0
        assert classes(cell) == {"durable"}


def test_the_audit_catches_a_recover_that_is_not_deterministic(testbed):
    """Each of its answers is allowed, so only the audit can object."""
    run = testbed.run(
        """
        crash.schedules = "quiet"
        crash.restart = false
        matrix = { filesystem = "xfs", coin = ["fixed", "tossed"] }
        crash.checks = 30
        gate.coverage = "exhaustive"
        [workload]
        setup = ": > log"
        run = '''for n in 1 2 3 4 5 6 7 8; do mark begin maybe $n; done
            mark begin log full; head -c 65536 /dev/urandom >> log; sync log
            head -c 65536 /dev/urandom > more; sync more; mark ack log full'''
        recover = '''[ -s log ] && echo log full
            [ ! -s log ] || [ $COIN = fixed ] || echo maybe $(shuf -i 1-8 -n 1)'''
        """
    )
    fixed, tossed = run.cells
    assert (fixed["verdict"], fixed["coverage"]["inference"], fixed["notes"]) == ("pass", "used", [])
    assert (tossed["verdict"], tossed["coverage"]["inference"]) == ("inconclusive", "discarded")
    assert int(tossed["coverage"]["decided"]) <= 2 * tossed["coverage"]["checks"]
    assert "not deterministic" in tossed["notes"][0] and "durable" not in classes(tossed)
    assert run.status == 3


@pytest.mark.long
def test_two_jobs_in_one_cell_find_what_one_job_finds(tmp_path):
    """Both explore the same trace, since no two captures are alike."""
    tables = {
        "workload": {**WORKLOAD, "run": f"{OVERWRITE}; {APPEND}"},
        "matrix": {"filesystem": "ext4:nobarrier"},
        "crash": {"checks": 40, "schedules": "quiet"},
    }
    started, found = [], []
    with session_of(tmp_path, tables) as session:
        start = session.guest.launcher.start
        session.guest.launcher.start = lambda: started.append(1) or start()
        for spare in (0, 1):
            started.clear()
            with SpareGuests(session.guest, Slots(spare)) as spares:
                judged = session.oracle.judge(Replay(replace(session, spares=spares)).run().evidence)
            found.append(
                ([(v.kind, v.key, v.first.cut) for v in judged.violations], judged.records, len(started))
            )
    assert found[0][:2] == found[1][:2] and found[0][0]
    assert found[1][2] == found[0][2] + 1


def test_a_budget_that_ends_first_leaves_records_unproven(testbed):
    # Recovery reads an overwrite of 16 sectors, so the basic states leave most of its variants undecided.
    plan = """
        crash = { checks = 0, schedules = ["quiet"] }
        [workload]
        setup = "printf %65536s > scratch; : > b"
        run = '''mark begin b new; echo new >> b; sync b; mark ack b new
            yes | dd of=scratch bs=64k count=1 iflag=fullblock conv=notrunc,fdatasync'''
        recover = "cat scratch > /dev/null; read -r b < b && echo b $b; true"
        """
    run = testbed.run(plan)
    assert run.status == 0
    assert run.cells[0]["records"][0]["class"] == "unproven"
    assert not run.cells[0]["coverage"]["exhaustive"] and not kinds(run.cells[0])


def test_a_spare_guest_is_warmed_early_and_serves_every_schedule(tmp_path):
    tables = {"workload": {**WORKLOAD, "run": APPEND}, "crash": {"schedules": ["quiet", "commit"]}}
    with session_of(tmp_path, tables) as session, SpareGuests(session.guest, Slots(1)) as spares:
        started, start = [], session.guest.launcher.start
        session.guest.launcher.start = lambda: started.append(1) or start()
        spares.warm_one_up()
        found = Replay(replace(session, spares=spares)).run()
        assert session.oracle.judge(found.evidence).verdict == "pass"
        assert len(started) == 1 and spares.take_idle()
    assert spares.slots.has_spare
