"""The layers that a plan may ask for."""

import pkgutil

from testbed.layers.layer import Layer

# To add a layer, write its file and add its line here.
_NAMES = (
    "testbed.layers.raid:RAID1",
    "testbed.layers.raid:RAID5",
    "testbed.layers.lvm_thin:LVM_THIN",
    "testbed.layers.luks:LUKS",
)

LAYERS: dict[str, Layer] = {layer.name: layer for layer in map(pkgutil.resolve_name, _NAMES)}
