"""`raid1` and `raid5`: Linux software RAID, with mdadm."""

from testbed.base.limits import MiB
from testbed.layers.layer import Layer

# New disks hold zeroes, so their mirrors and their parity agree already.
_CREATE = "mdadm --create /dev/md$NUMBER --run --quiet --assume-clean --bitmap=none --metadata=1.2 {} $DISKS"
# A resync would read all of the disks, and at its own pace. It changes nothing that a read of the array gives, so it
# is frozen. An array that is not marked clean reads its first mirror, so that a check always reads the same sectors.
_ATTACH = """
echo 1 > /sys/module/md_mod/parameters/start_ro
mdadm --assemble /dev/md$NUMBER --run ${DEGRADED:+--force} $DISKS
cd /sys/block/md$NUMBER/md
echo frozen > sync_action
echo 0 > safe_mode_delay
"""


def _raid(name: str, members: int, module: str, options: str = "", hole: str = "") -> Layer:
    return Layer(
        name,
        create=_CREATE.format(f"--level={name} --raid-devices={members} {options}"),
        attach=_ATTACH,
        detach="mdadm --stop --quiet /dev/md$NUMBER",
        device="/dev/md{number}",
        members=members,
        packages=("mdadm",),
        modules=(module,),
        overhead=4 * MiB,
        hole=hole,
    )


RAID1 = _raid("raid1", 2, "raid1")
# With mdadm's chunks of 512 KiB, the little data of a test would share its stripes only with empty space.
RAID5 = _raid(
    "raid5",
    3,
    "raid456",
    "--chunk=4",
    hole="RAID5's write hole: the power failed between the writes of a stripe's data and of its parity, so the "
    "missing disk's block was rebuilt wrongly",
)
