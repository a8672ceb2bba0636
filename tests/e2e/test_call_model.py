"""The model of calls, given the supervisor's record of random calls, against the tree that a real filesystem has."""

import pytest
from support.driving import WORKLOADS
from support.recording import flat, read_tree

from benchmark.rig import prepared
from testbed.workload.trees import TreeReader

pytestmark = pytest.mark.guest


@pytest.mark.parametrize(("filesystem", "seeds"), [("ext4", "1 2 3 4 5 6"), ("xfs", "7 8 9 10 11 12")])
def test_the_models_tree_is_the_filesystems(filesystem, seeds):
    plan = f"""
        guest.files = ["{WORKLOADS}/random_calls.py"]
        matrix.filesystem = "{filesystem}"
        [workload]
        setup = "for n in {seeds}; do mkdir -p $n/d; seq 3000 > $n/a; ln $n/a $n/d/b; done; echo > mapped"
        run = "python3 -S /files/random_calls.py 100 {seeds}"
        check = "true"
        """
    with prepared(plan) as session:
        disks, record = session.folder.crash_model("run"), session.folder.record("run")
        model = TreeReader(session.recovery.mounted, record, disks.base).model
        with session.recovery.mounted(session.prepared.final) as guest:
            real = flat(read_tree(guest.files))
    assert model.blind is None and len({effect.call.call.name for effect in model.effects}) >= 20
    ours = flat(model.final)
    assert ours.keys() == real.keys() and ours != flat(model.after(len(model.effects) // 2))
    untouched = {path for path, facts in ours.items() if facts[-1] is None}  # the model has not read those
    assert [path for path in ours.keys() - untouched if ours[path] != real[path]] == [] and len(untouched) < 6
