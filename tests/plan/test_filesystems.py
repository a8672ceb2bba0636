"""The command that makes a filesystem, and what counts as damage in the output of fsck."""

import pytest

from testbed.plan.tables.filesystems import FILESYSTEMS, Filesystem


def test_the_dirty_bit_of_vfat_does_not_excuse_other_damage():
    dirty = (
        "fsck.fat 4.2\nDirty bit is set. Fs was not properly unmounted.\n Automatically removing dirty bit.\n"
    )
    end = "\nLeaving filesystem unchanged.\n/dev/vdc: 2 files, 3/261627 clusters"
    assert not FILESYSTEMS["vfat"].finds_damage(1, dirty + end)
    assert FILESYSTEMS["vfat"].finds_damage(1, dirty + "Reclaimed 1 unused cluster (4096 bytes).\n" + end)


@pytest.mark.parametrize(
    ("options", "extended", "rest"),
    [
        ("-Enodiscard", ",nodiscard", []),
        ("-E nodiscard -b4096 -E stride=4", ",nodiscard,stride=4", ["-b", "4096"]),
        ("-jEnodiscard", ",nodiscard", ["-j"]),
        ("-jE nodiscard", ",nodiscard", ["-j"]),
        ("-R stride=4", ",stride=4", []),
        ("-E '' -L ''", "", ["-L", ""]),
        ("-L -E -LEve", "", ["-L", "-E", "-L", "Eve"]),
        ("-j -E", "", ["-j", "-E"]),
    ],
)
def test_mke2fs_gets_all_extended_options_in_one(options, extended, rest):
    command = Filesystem(type="ext4", mkfs=options).mkfs_command
    assert command[3:] == ["-E", f"lazy_itable_init=0,lazy_journal_init=0{extended}", *rest]


def test_the_options_of_other_tools_are_left_as_they_are():
    assert Filesystem(type="btrfs", mkfs="-R quota").mkfs_command[-2:] == ["-R", "quota"]
