"""A bootable disk image, such as a user might ship: Debian with systemd and sshd, on three partitions."""

import fcntl
import hashlib
import os
import shutil
import struct
import subprocess
import tarfile
from pathlib import Path

from testbed.base.cancellation import Cancellation
from testbed.image import rootfs

SOURCE = "deb http://deb.debian.org/debian bookworm main"
PACKAGES = (
    "e2fsprogs linux-image-cloud-amd64 tiny-initramfs mtools openssh-server python3 sudo syslinux "
    "syslinux-common systemd-sysv udev"
)
# Runs inside the new system. Nothing is mounted, so it needs no more rights than building any image.
INSTALL = r"""
set -e
mkdir -p /tmp/out /tmp/opt /tmp/root /home/tester/.ssh
cd /tmp/out
ssh-keygen -q -t ed25519 -N '' -f key
cp /etc/ssh/ssh_host_ed25519_key.pub host.pub
useradd -p '*' tester
install -Dm600 key.pub /root/.ssh/authorized_keys
install -m644 key.pub /home/tester/.ssh/authorized_keys
echo 'tester ALL=NOPASSWD: ALL' > /etc/sudoers.d/tester
echo shipped > /etc/hostname
echo '127.0.0.1 localhost shipped' > /etc/hosts
echo 'UsePAM no' > /etc/ssh/sshd_config.d/quick.conf
printf '[Match]\nType=ether\n[Network]\nDHCP=ipv4\n' > /etc/systemd/network/any.network
printf '/dev/vda2 / ext4 rw 0 0\n/dev/vda3 /opt ext4 rw 0 0\n' > /etc/fstab
systemctl enable systemd-networkd
systemctl mask getty.target timers.target e2scrub_reap systemd-logind ldconfig systemd-sysusers \
    systemd-journal-catalog-update
echo 'on its own partition' > /tmp/opt/note

release=$(ls /lib/modules)
mktirfs -o /tmp/initrd -m no -M no --include-modules=virtio_pci,virtio_blk "$release"
cat > /tmp/syslinux.cfg <<END
DEFAULT linux
LABEL linux
KERNEL vmlinuz
APPEND initrd=initrd root=/dev/vda2 rw console=ttyS0 quiet mitigations=off nokaslr norandmaps cryptomgr.notests
END
mformat -C -T 65536 -h 64 -s 32 -H 2048 -i 1.part ::
mcopy -i 1.part /boot/vmlinuz-* ::vmlinuz
mcopy -i 1.part /tmp/initrd /tmp/syslinux.cfg ::
syslinux 1.part
cp /usr/lib/syslinux/mbr/mbr.bin .
cp -al /bin /etc /home /lib /lib64 /root /sbin /usr /var /tmp/root
(cd /tmp/root; mkdir dev opt proc run sys tmp; rm -r var/cache/apt var/lib/apt)
mke2fs -q -t ext4 -d /tmp/root 2.part 600M
mke2fs -q -t ext4 -d /tmp/opt 3.part 8M
cp /boot/vmlinuz-* bzImage
cp /boot/config-* config
cp -al "/lib/modules/$release" modules
tar -cSf /tmp/out.tar .
"""


def obtain(cache: Path) -> Path:
    """A folder with disk.raw, the login `key`, `host.pub`, and the kernel's bzImage, config and modules."""
    folder = cache / hashlib.sha256((PACKAGES + INSTALL).encode()).hexdigest()[:12]
    with (cache / "lock").open("ab") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "disk.raw").exists():
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            _install(folder)
            _partition(folder)
    return folder


def _install(folder):
    with rootfs.keyring_option([SOURCE], Cancellation()) as keys:
        _bootstrap(folder, keys)
    with tarfile.open(folder / "out.tar") as archive:
        archive.extractall(folder)
    (folder / "out.tar").unlink()


def _bootstrap(folder, keys):
    subprocess.run(
        [
            *("mmdebstrap", keys, "--skip=check/signed-by"),
            f"--mode={'root' if rootfs.unshare_obstacle() else 'unshare'}",
            *("--variant=essential", "--format=null", "--quiet", f"--include={PACKAGES}"),
            '--customize-hook=chroot "$1" sh -c "$INSTALL"',
            "--customize-hook=download /tmp/out.tar out.tar",
            *("bookworm", "/dev/null", SOURCE),
        ],
        cwd=folder,
        env={**os.environ, "INSTALL": INSTALL, "TMPDIR": "/var/tmp"},
        check=True,
    )


def _partition(folder):
    table, start = b"", 2048
    with (folder / "disk.partial").open("wb") as disk:
        for number, (active, kind) in enumerate([(0x80, 0x0E), (0, 0x83), (0, 0x83)], 1):
            part = folder / f"{number}.part"
            sectors = part.stat().st_size // 512
            table += struct.pack("<B3xB3xII", active, kind, start, sectors)
            disk.seek(start * 512)
            with part.open("rb") as source:
                shutil.copyfileobj(source, disk)
            part.unlink()
            start += sectors
        disk.seek(0)
        disk.write((folder / "mbr.bin").read_bytes().ljust(446, b"\0") + table.ljust(64, b"\0") + b"\x55\xaa")
    (folder / "disk.partial").rename(folder / "disk.raw")
