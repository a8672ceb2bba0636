"""What each way of crashing catches, and that the hypervisor makes no difference to it."""

import pytest
from support.driving import ROOT, classes, kinds

LOST, PASSES = {"lost"}, set()
# By method, lose_cache, filesystem and mode.
RUNGS = {
    ("kill", False, "ext4", "buffered"): (LOST, {"unwritten"}),
    ("kill", False, "ext4", "write"): (PASSES, {"unproven"}),
    ("kill", False, "ext4:nobarrier", "fsync"): (PASSES, {"unproven"}),
    ("reset", False, "ext4", "write"): (LOST, {"unsynced"}),
    ("reset", False, "ext4:nobarrier", "fsync"): (PASSES, {"unproven"}),
    ("reset", True, "ext4", "fsync"): (PASSES, {"unproven"}),
    ("reset", True, "ext4:nobarrier", "fsync"): (LOST, {"unflushed"}),
    ("replay", False, "ext4", "fsync"): (PASSES, {"durable"}),
    ("replay", False, "ext4:nobarrier", "fsync"): (LOST, {"unflushed"}),
}


def losses(cell):
    """With no barriers, replay may also tear the journal."""
    may_tear = (cell["params"]["method"], cell["params"]["filesystem"]) == ("replay", "ext4:nobarrier")
    return kinds(cell) - ({"unmountable"} if may_tear else set())


def outcomes(run):
    axes = ("method", "lose_cache", "filesystem", "mode")
    return {tuple(cell["params"][axis] for axis in axes): (losses(cell), classes(cell)) for cell in run.cells}


def climb(account, hypervisor, *flags):
    ladder = (ROOT / "plans/ladder.toml").read_text()
    run = account.run(f'{ladder}\n[guest]\nhypervisor = "{hypervisor}"\n', *flags)
    assert run.status == 0, [(cell["params"], cell["verdict"], cell["reason"]) for cell in run.cells]
    assert {cell["context"]["hypervisor"] for cell in run.cells} == {hypervisor}
    return run


@pytest.mark.guest
@pytest.mark.long
def test_each_rung_catches_more_than_the_one_below(testbed):
    seen = outcomes(climb(testbed, "qemu", "--only", "filesystem=ext4"))
    assert seen == {rung: RUNGS[rung] for rung in RUNGS if "ext4" in rung}  # the next test has the rest
    assert not any("durable" in found for (method, *_), (_, found) in seen.items() if method != "replay")


@pytest.mark.guest
@pytest.mark.long
def test_libvirt_gives_the_same_to_an_ordinary_user_with_no_daemon(ordinary):
    """These four cells have every way of crashing, and tell them apart."""
    assert ordinary.uid != 0
    run = climb(ordinary, "libvirt", "--only", "filesystem=ext4:nobarrier")
    assert outcomes(run) == {rung: RUNGS[rung] for rung in RUNGS if "ext4:nobarrier" in rung}
    assert (run.folder / "result.json").stat().st_uid == ordinary.uid
    assert "tainted" not in run.stderr
    assert not ordinary.leftovers()
