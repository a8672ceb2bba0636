"""What counts as damage in the output of fsck."""

from testbed.plan.tables.filesystems import FILESYSTEMS


def test_the_dirty_bit_of_vfat_does_not_excuse_other_damage():
    dirty = (
        "fsck.fat 4.2\nDirty bit is set. Fs was not properly unmounted.\n Automatically removing dirty bit.\n"
    )
    end = "\nLeaving filesystem unchanged.\n/dev/vdc: 2 files, 3/261627 clusters"
    assert not FILESYSTEMS["vfat"].finds_damage(1, dirty + end)
    assert FILESYSTEMS["vfat"].finds_damage(1, dirty + "Reclaimed 1 unused cluster (4096 bytes).\n" + end)
