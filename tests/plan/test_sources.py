"""What a plan may say about its guest."""

import base64

import pytest
from support.direct import cell_of

from testbed.errors import BadSetting

KEY = "ssh-ed25519 " + base64.b64encode(b"\0\0\0\x0bssh-ed25519\0\0\0\x20" + bytes(32)).decode()
LOGIN = {"key": "id", "host_key": KEY}
DISK = {"image": "disk.img", "ssh": LOGIN}


@pytest.fixture
def folder(tmp_path):
    for name in ("disk.img", "id", "bzImage"):
        (tmp_path / name).touch()
    (tmp_path / "host.pub").write_text(f"{KEY} root@shipped\r\n")
    return tmp_path


@pytest.mark.parametrize("given", [KEY, "host.pub", f"[localhost]:22 {KEY} a comment"])
def test_a_cell_holds_all_that_its_disk_needs(folder, given):
    guest = cell_of(folder, {**DISK, "ssh": {**LOGIN, "host_key": given}}).guest
    assert (guest.image, guest.ssh.key, guest.ssh.host_key) == (f"{folder}/disk.img", f"{folder}/id", KEY)


def mine(**kernel):
    return {"kernels": {"mine": kernel}, "matrix": {"kernel": ["mine"]}}


def test_a_cell_holds_its_kernels_paths(folder):
    kernel = cell_of(folder, {}, **mine(image="bzImage", modules=".")).kernel
    assert (kernel.image, kernel.modules) == (f"{folder}/bzImage", str(folder))


@pytest.mark.parametrize(
    ("guest", "tables", "message"),
    [
        ({"image": "hots"}, {}, "Did you mean 'host'"),
        ({"image": "disk.img"}, {}, r"add \[guest.ssh\]"),
        ({"ssh": LOGIN}, {}, "guest.ssh: it is for a disk image"),
        ({**DISK, "ssh": {"key": "id"}}, {}, "guest.ssh.host_key: this is required"),
        ({**DISK, "ssh": {**LOGIN, "host_key": "id"}}, {}, "neither a public key"),
        ({**DISK, "ssh": {**LOGIN, "host_key": "ssh-rsa AAAA"}}, {}, "neither a public key"),
        ({**DISK, "ssh": {**LOGIN, "key": "absent"}}, {}, "guest.ssh.key: there is no file"),
        ({**DISK, "packages": ["redis"]}, {}, "Install them in the disk image"),
        ({"image": "host", "pip": ["redis"]}, {}, "Install them on the host"),
        (DISK, {"matrix": {"kernel": ["6.12"]}}, "boots its own kernel"),
        ({}, {"kernels": {"mine": {"image": "bzImage"}}}, "kernels.mine: no cell boots it"),
        ({}, mine(image="absent"), "kernels.mine.image: there is no file"),
        ({}, mine(image="bzImage", modules="absent"), "kernels.mine.modules: there is no folder"),
        ({"hypervisor": "libvirt", "uri": "qemu+ssh://elsewhere.invalid/system"}, {}, "on this host"),
        ({"uri": "qemu:///session"}, {}, "uri is for libvirt"),
    ],
)
def test_a_mistake_is_named(folder, guest, tables, message):
    with pytest.raises(BadSetting, match=message):
        cell_of(folder, guest, **tables)
