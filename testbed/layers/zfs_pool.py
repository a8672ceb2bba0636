"""The pool under `type = "zfs"`. A plan does not name it."""

from testbed.layers.layer import Layer

# ZFS would partition a whole disk, and wait for udev. It takes a device of the device mapper as it is.
_MAP = """
export ZFS_VDEV_DEVID_OPT_OUT=YES
dmsetup create $NAME --table "0 $(blockdev --getsz $DISKS) linear $DISKS 0"
"""
_ATTACH = """
if [ "$HOLDS_TIMERS" ]; then echo 86400; else echo 5; fi > /sys/module/zfs/parameters/zfs_txg_timeout
zpool import -f -N -o cachefile=none -d /dev/mapper/$NAME $NAME
"""

ZFS_POOL = Layer(
    "zfs",
    create=_MAP
    + 'eval "zpool create -f -m legacy -o ashift=12 -o cachefile=none $OPTIONS $NAME /dev/mapper/$NAME"',
    attach=_MAP + _ATTACH,
    detach="zpool export $NAME || true; dmsetup remove $NAME",
    device="{name}",
    packages=("zfsutils-linux", "dmsetup"),
    modules=("dm-mod", "zfs"),
    hides_data=True,  # it may compress them
)
