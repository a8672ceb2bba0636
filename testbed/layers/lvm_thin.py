"""`lvm-thin`: a thin volume of LVM, as large as its pool."""

from testbed.base.limits import MiB
from testbed.layers.layer import Layer

# A guest runs no udev, and must remember nothing of an earlier disk.
_LVM = """
lvm() {
    command lvm "$@" --quiet --devices "$DISKS" --config '
        activation { udev_sync = 0 udev_rules = 0 monitoring = 0 }
        devices { obtain_device_list_from_udev = 0 hints = "none" }
        backup { backup = 0 archive = 0 }'
}
"""
_CREATE = """
lvm vgcreate $NAME $DISKS
lvm lvcreate --type thin-pool --extents 100%FREE --poolmetadataspare n --name pool $NAME
size=$(lvm lvs --noheadings --units b --options lv_size $NAME/pool)
lvm lvcreate --virtualsize $size --thinpool $NAME/pool --name thin
"""
# `vgchange` would check the pool's metadata once more, which takes as long as all the rest.
_DETACH = """
for part in thin pool pool-tpool pool_tdata pool_tmeta; do
    [ ! -e /dev/mapper/$NAME-$part ] || dmsetup remove $NAME-$part
done
"""

LVM_THIN = Layer(
    "lvm-thin",
    create=_LVM + _CREATE,
    attach=_LVM + "lvm lvchange --activate y $NAME/thin",
    detach=_DETACH,
    device="/dev/mapper/{name}-thin",
    packages=("lvm2", "thin-provisioning-tools"),
    modules=("dm-thin-pool",),
    overhead=12 * MiB,
)
