"""The model of calls, given the supervisor's record of random calls, against the tree that a real filesystem has."""

import pytest
from support.recording import flat

from benchmark.real_trees import random_plan, read_tree
from benchmark.rig import prepared
from testbed.check.trees import TreeReader

pytestmark = pytest.mark.guest


@pytest.mark.parametrize(("filesystem", "seeds"), [("ext4", range(1, 7)), ("xfs", range(7, 13))])
def test_the_models_tree_is_the_filesystems(filesystem, seeds):
    with prepared(random_plan(filesystem, seeds, 100, shifts=True)) as session:
        disks, record = session.folder.crash_model("run"), session.folder.record("run")
        model = TreeReader(session.recovery.mounted, record, disks.base).model
        with session.recovery.mounted(session.prepared.final) as guest:
            real = flat(read_tree(guest.files))
    assert model.blind is None and len({effect.call.call.name for effect in model.effects}) >= 20
    ours = flat(model.final)
    assert ours.keys() == real.keys() and ours != flat(model.after(len(model.effects) // 2))
    untouched = {path for path, facts in ours.items() if facts[-1] is None}  # the model has not read those
    assert [path for path in ours.keys() - untouched if ours[path] != real[path]] == [] and len(untouched) < 6
