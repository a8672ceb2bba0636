"""From each form of a container image to a root image. The tools are real; no guest is needed to look at it."""

import bz2
import gzip
import hashlib
import json
import lzma
import os
import random
import shutil
import subprocess
import sys
import tarfile

import pytest
from support.containers import docker_save, member, oci_archive, packed, registry
from support.direct import cell_of

from testbed.base.cancellation import Cancellation
from testbed.base.processes import require_tool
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


def with_two_tags(path, layers, env):
    with tarfile.open(oci_archive(path, layers, env)) as archive:
        files = {one.name: archive.extractfile(one).read() for one in archive}
    index = json.loads(files["index.json"])
    tags = [{"annotations": {"org.opencontainers.image.ref.name": tag}} for tag in ("1.0", "latest")]
    index["manifests"] = [index["manifests"][0] | tag for tag in tags]
    files["index.json"] = json.dumps(index).encode()
    path.write_bytes(packed(member(name, data) for name, data in files.items()))


@pytest.mark.parametrize("write", [docker_save, oci_archive, gzipped, layout, with_zstd, with_two_tags])
def test_layers_whiteouts_and_env_are_honoured(tmp_path, write):
    write(tmp_path / "my image:1", LAYERS, ["A=b=c", "EMPTY="])
    entry = obtain(tmp_path, "my image:1")
    assert files_of(entry, tmp_path) == AFTER
    assert entry.facts["environment"] == {"A": "b=c", "EMPTY": ""}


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
        manifest = subprocess.check_output(["skopeo", "inspect", "--raw", "--tls-verify=false", name])
        pinned = f"{name}@sha256:{hashlib.sha256(manifest).hexdigest()}"
        assert files_of(obtain(tmp_path, pinned), tmp_path / "registry") == expected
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


def test_no_name_in_an_oci_archive_leaves_its_scratch_folder(tmp_path):
    with tarfile.open(oci_archive(tmp_path / "image.tar", [SHELL]), "a") as archive:
        for name in (f"{tmp_path}/absolute", f"blobs/../../../../../..{tmp_path}/dots"):
            archive.addfile(member(name)[0])
    obtain(tmp_path, "image.tar")
    assert sorted(os.listdir(tmp_path)) == ["cache", "image.tar"]


# Root becomes `nobody`, with subordinate ids in a mount namespace of its own.
WITHOUT_ROOT = """
import os, subprocess, sys
from testbed.image import container
if os.geteuid() == 0:
    for name in ("subuid", "subgid"):
        subprocess.run(["mount", "--bind", "ids", f"/etc/{name}"], check=True)
    os.setgroups([]), os.setgid(65534), os.setuid(65534)
for image in sys.argv[1:]:
    try:
        print(container.obtain(os.path.abspath(image), container.Cancellation()).folder)
    except container.BadSetting as error:
        print(error)
"""


def test_an_ordinary_user_keeps_the_owners_or_is_told_why_not(myself):
    folder, layers = myself.folder, [[*SHELL, member("private", b"1", 0o600, owner=999)]]
    folder.chmod(0o777)
    myself.write("ids", "nobody:300000:65536\n")
    docker_save(folder / "saved", layers)
    oci_archive(folder / "oci", layers)
    docker_save(folder / "high", [[*SHELL, member("far", owner=1_000_650_000)]])
    apart = ["unshare", "--mount"] if os.geteuid() == 0 else []
    own = {"HOME": str(folder), "TMPDIR": "/tmp", "TESTBED_CACHE": str(folder / "cache")}
    words = [*apart, sys.executable, "-c", WITHOUT_ROOT, "saved", "oci", "high"]
    printed = subprocess.check_output(words, cwd=folder, env=myself.environment | own, text=True)
    *entries, refusal = printed.splitlines()
    assert "/far has a number beyond this user's subordinate ids" in refusal
    for entry in entries:
        words = [require_tool("dump.erofs"), "--path=/private", f"{entry}/{rootfs.IMAGE}"]
        assert "Uid: 999" in subprocess.check_output(words, text=True), printed


@pytest.mark.parametrize("compress", [lzma.compress, bz2.compress, gzip.compress])
def test_damage_in_the_middle_of_a_compressed_archive_is_named(tmp_path, compress):
    layer = [*SHELL, member("noise", random.Random(0).randbytes(300_000))]
    whole = docker_save(tmp_path / "image", [layer]).read_bytes()
    damaged = bytearray(compress(whole, 1) if compress is bz2.compress else compress(whole))
    damaged[250_000:250_064] = bytes(64)
    (tmp_path / "image").write_bytes(damaged)
    with pytest.raises(BadSetting, match="not a whole archive"):
        obtain(tmp_path, "image")


def test_a_gzip_file_whose_damage_hides_the_manifest_is_not_taken_for_a_root(tmp_path):
    whole = docker_save(tmp_path / "image", [SHELL]).read_bytes()
    (tmp_path / "image").write_bytes(gzip.compress(whole, 0).replace(b"config.json\0", b"damaged.json"))
    with pytest.raises(BadSetting, match="not a whole archive"):
        obtain(tmp_path, "image")


def root_folder(path, shell):
    (path / "usr/bin").mkdir(parents=True)
    (path / "bin").symlink_to("/usr/bin")
    (path / "usr/bin/sh").symlink_to("../../../shell")
    (path / "shell").write_bytes(shell)


def test_an_absolute_link_at_bin_is_followed_inside_the_image(tmp_path):
    oci_archive(tmp_path / "with", [[member("bin", link="/opt/b"), member("opt/b/sh", b"#!shell", 0o755)]])
    assert files_of(obtain(tmp_path, "with"), tmp_path) == {"opt/b/sh": b"#!shell"}
    oci_archive(tmp_path / "without", [[member("bin", link="/usr/bin")]])
    with pytest.raises(BadSetting, match="no /bin/sh"):
        obtain(tmp_path, "without")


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
