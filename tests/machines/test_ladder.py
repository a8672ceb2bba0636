"""What each way of crashing catches, and that the hypervisor makes no difference to it."""

import pytest
from driving import ROOT, classes, kinds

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
    ("replay", False, "ext4:nobarrier", "fsync"): (LOST, {"unflushed"}),
}


def outcomes(run):
    axes = ("method", "lose_cache", "filesystem", "mode")
    return {tuple(cell["params"][axis] for axis in axes): (kinds(cell), classes(cell)) for cell in run.cells}


@pytest.mark.guest
def test_the_ladder_is_the_same_under_both_hypervisors(testbed):
    ladder = (ROOT / "plans/ladder.toml").read_text()
    runs = {name: testbed.run(f'{ladder}\n[guest]\nhypervisor = "{name}"\n') for name in ("qemu", "libvirt")}
    for name, run in runs.items():
        assert run.status == 0, [(cell["params"], cell["verdict"], cell["reason"]) for cell in run.cells]
        assert {cell["context"]["hypervisor"] for cell in run.cells} == {name}
        seen = outcomes(run)
        assert {rung: seen[rung] for rung in RUNGS} == RUNGS
        assert not any("durable" in found for (method, *_), (_, found) in seen.items() if method != "replay")
    assert outcomes(runs["qemu"]) == outcomes(runs["libvirt"])
    assert [c["verdict"] for c in runs["qemu"].cells] == [c["verdict"] for c in runs["libvirt"].cells]
