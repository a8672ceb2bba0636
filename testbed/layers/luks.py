"""`luks`: dm-crypt, with cryptsetup."""

from testbed.base.limits import MiB
from testbed.layers.layer import Layer

# Each check opens it, and each trace stores its header. So the key is quick to derive, and the header is small.
_FORMAT = (
    "--batch-mode --type luks2 --pbkdf pbkdf2 --pbkdf-force-iterations 1000 "
    "--luks2-metadata-size 16k --luks2-keyslots-size 256k"
)

LUKS = Layer(
    "luks",
    create=f"printf testbed | cryptsetup luksFormat {_FORMAT} --key-file - $DISKS",
    attach="printf testbed | cryptsetup open --type luks2 --key-file - $DISKS $NAME",
    detach="dmsetup remove $NAME",
    create_attaches=False,
    packages=("cryptsetup-bin", "dmsetup"),
    modules=("dm-crypt", "xts", "aesni-intel"),
    overhead=2 * MiB,
    hides_data=True,
)
