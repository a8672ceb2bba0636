"""From each form of a container image to a root image. The tools are real; no guest is needed to look at it."""

import gzip
import os
import shutil
import subprocess

import pytest
from support.containers import docker_save, member, oci_archive, packed, registry
from support.direct import cell_of

from testbed.base.cancellation import Cancellation
from testbed.errors import BadSetting
from testbed.image import container, rootfs

SHELL = [member("bin/sh", b"#!shell", 0o755)]
LAYERS = [
    [*SHELL, member("deleted", b"1"), member("emptied/old", b"1"), member("replaced", b"1")],
    [
        member(".wh.deleted"),
        member("emptied/.wh..wh..opq"),
        member("emptied/new", b"2"),
        member("replaced", b"2"),
    ],
]
AFTER = {"bin/sh": b"#!shell", "emptied/new": b"2", "replaced": b"2"}


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TESTBED_CACHE", str(tmp_path / "cache"))


def obtain(folder, image):
    return container.obtain(cell_of(folder, {"image": str(image)}).guest.image, Cancellation())


def files_of(entry, folder):
    out = folder / f"out-{entry.name}"
    subprocess.run(["fsck.erofs", f"--extract={out}", entry.folder / rootfs.IMAGE], check=True)
    return {
        str(p.relative_to(out)): p.read_bytes() for p in out.rglob("*") if p.is_file() and not p.is_symlink()
    }


def gzipped(path, layers, env):
    path.write_bytes(gzip.compress(docker_save(path, layers, env).read_bytes()))


def layout(path, layers, env):
    shutil.unpack_archive(oci_archive(path.with_name("archive"), layers, env), path, "tar")


def with_zstd(path, layers, env):
    source = f"oci-archive:{oci_archive(path.with_name('archive'), layers, env)}"
    words = ["skopeo", "copy", "-q", "--dest-compress-format=zstd", source, f"oci:{path.with_name('zstd')}"]
    subprocess.run(words, check=True)
    assert any(b"+zstd" in blob.read_bytes() for blob in path.with_name("zstd").glob("blobs/*/*"))
    path.with_name("zstd").rename(path)


@pytest.mark.parametrize("write", [docker_save, oci_archive, gzipped, layout, with_zstd])
def test_layers_whiteouts_and_env_are_honoured(tmp_path, write):
    write(tmp_path / "my image:1", LAYERS, ["A=b=c", "EMPTY="])
    entry = obtain(tmp_path, "my image:1")
    assert files_of(entry, tmp_path) == AFTER
    assert entry.facts == {"environment": {"A": "b=c", "EMPTY": ""}}


def test_an_image_comes_from_a_registry_and_follows_its_tag(tmp_path):
    with registry(tmp_path) as address:
        name = f"docker://{address}/team/app:1"
        for layers, expected in ((LAYERS, AFTER), ([SHELL], {"bin/sh": b"#!shell"})):
            archive = oci_archive(tmp_path / "image.tar", layers)
            subprocess.run(
                ["skopeo", "copy", "-q", "--dest-tls-verify=false", f"oci-archive:{archive}", name],
                check=True,
            )
            assert files_of(obtain(tmp_path, name), tmp_path) == expected
        with pytest.raises(BadSetting, match="manifest unknown"):
            obtain(tmp_path, f"{name}0")


def test_no_path_in_a_layer_leaves_the_image(tmp_path):
    (outside := tmp_path / "outside").mkdir()
    (outside / "kept").write_text("mine")
    layers = [
        [*SHELL, member("way", link=str(outside)), member(f"../../../../../..{outside}/dots", b"x")],
        [member("way/through", b"x"), member("way/.wh.kept"), member(f"{outside}/absolute", b"x")],
    ]
    found = files_of(obtain(tmp_path, docker_save(tmp_path / "image.tar", layers)), tmp_path)
    assert os.listdir(outside) == ["kept"]
    assert {os.path.basename(name) for name in found} == {"sh", "dots", "through", "absolute"}


def root_folder(path, shell):
    (path / "usr/bin").mkdir(parents=True)
    (path / "bin").symlink_to("/usr/bin")
    (path / "usr/bin/sh").symlink_to("../../../shell")
    (path / "shell").write_bytes(shell)


def test_a_root_folder_is_packed_again_when_it_changes(tmp_path):
    root_folder(tmp_path / "root", b"one")
    first = obtain(tmp_path, "root")
    assert obtain(tmp_path, "root") == first
    (tmp_path / "root/shell").write_bytes(b"two")
    assert files_of(obtain(tmp_path, "root"), tmp_path) == {"shell": b"two"}


@pytest.mark.parametrize(
    ("write", "said"),
    [
        (lambda path: docker_save(path, [SHELL], architecture="arm64"), "is for linux/arm64"),
        (lambda path: root_folder(path, b"\x7fELF".ljust(18, b"\0") + b"\xb7\0"), "another architecture"),
        (lambda path: oci_archive(path, [[member("app")]]), "no /bin/sh"),
        (lambda path: path.mkdir(), "no /bin/sh"),
        (lambda path: path.write_bytes(packed(SHELL)), "docker export"),
        (lambda path: path.write_bytes(docker_save(path, LAYERS).read_bytes()[:5000]), "not a whole archive"),
        (
            lambda path: path.write_bytes(
                docker_save(path, LAYERS).read_bytes().replace(b"#!shell", b"#!other")
            ),
            "cannot",
        ),
        (lambda path: path.write_bytes(bytes(1 << 16)), r"\[guest.ssh\]"),
        (lambda path: None, "put docker:// before"),
    ],
)
def test_what_cannot_run_is_refused(tmp_path, write, said):
    write(tmp_path / "image")
    with pytest.raises(BadSetting, match=said):
        obtain(tmp_path, "image")
