"""Hosts whose apt trusts no key of Debian's, as on Ubuntu, or whose keyring is older than the suite."""

import hashlib
import shutil
import subprocess
import tempfile
from email.utils import formatdate
from pathlib import Path

import pytest
from support.direct import cell_of

from testbed.base.cancellation import Cancellation
from testbed.errors import BadSetting, UsageError
from testbed.image import kernel, keyring, rootfs
from testbed.image.apt import Apt
from testbed.plan.tables.guest import KernelTable, Recipe
from testbed.vm import doctor


class Mirror:
    """A small archive that is signed as Debian's is. Each release has its own key and the next one's."""

    def __init__(self, folder):
        self.folder = folder
        (folder / "gpg").mkdir(mode=0o700)
        for name in ("ancient", "old", "new", "next", "stranger"):
            self.gpg("--passphrase=", "--quick-generate-key", f"Key (1/{name}) <{name}@test>", "ed25519")
        self.publish("debian", "oldoldstable", ["ancient", "old"], carries=["old", "new"])
        self.publish("debian", "oldstable", ["new"], carries=["new", "next"])
        self.publish("debian", "new", ["new", "next"])
        self.publish("debian", "next", ["next"])
        self.publish("own", "new", ["stranger"])
        self.publish("forged", "oldoldstable", ["stranger"], carries=["stranger"])
        self.publish("forged", "new", ["stranger"])

    def gpg(self, *words, data=None):
        command = ["gpg", "--homedir", self.folder / "gpg", "--batch", "--quiet", *words]
        return subprocess.run(command, input=data, stdout=subprocess.PIPE, check=True).stdout

    def keys(self, *names):
        return self.gpg("--export", *(f"<{name}@test>" for name in names))

    def publish(self, archive, suite, signers, carries=("ancient",)):
        top, tree = self.folder / archive, self.folder / f"tree-{archive}-{suite}"
        for folder in (
            tree / "DEBIAN",
            tree / "usr/share/keyrings",
            top / f"dists/{suite}/main/binary-amd64",
        ):
            folder.mkdir(parents=True)
        (tree / "DEBIAN").chmod(0o755)
        control = (
            "Package: debian-archive-keyring\nVersion: 1\nArchitecture: all\nMaintainer: m\nDescription: d\n"
        )
        (tree / "DEBIAN/control").write_text(control)
        (tree / "usr/share/keyrings/debian-archive-keyring.gpg").write_bytes(self.keys(*carries))
        subprocess.run(["dpkg-deb", "-b", tree, top / f"{suite}.deb"], check=True, capture_output=True)
        deb = (top / f"{suite}.deb").read_bytes()
        index = f"{control}Filename: {suite}.deb\nSize: {len(deb)}\nSHA256: {digest(deb)}\n".encode()
        (top / f"dists/{suite}/main/binary-amd64/Packages").write_bytes(index)
        release = (
            f"Suite: {suite}\nDate: {formatdate(usegmt=True)}\nArchitectures: amd64\nComponents: main\n"
            f"SHA256:\n {digest(index)} {len(index)} main/binary-amd64/Packages\n"
        )
        users = [f"--local-user=<{name}@test>" for name in signers]
        (top / f"dists/{suite}/InRelease").write_bytes(self.gpg(*users, "--clearsign", data=release.encode()))

    def source(self, archive="debian", suite="new", options=""):
        return f"deb {options} copy:{self.folder}/{archive} {suite} main"


def digest(data):
    return hashlib.sha256(data).hexdigest()


@pytest.fixture(scope="module")
def mirror():
    # Not under pytest's folder, which a build's own users may not enter.
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        Path(folder).chmod(0o755)
        try:
            yield Mirror(Path(folder))
        finally:
            subprocess.run(["gpgconf", "--homedir", f"{folder}/gpg", "--kill", "gpg-agent"], check=True)


@pytest.fixture(autouse=True)
def trusted(tmp_path, monkeypatch):
    """The folder of the keys that the host's apt trusts. It starts empty."""
    (folder := tmp_path / "trusted.gpg.d").mkdir()
    (tmp_path / "apt.conf").write_text(
        f'Dir::Etc::TrustedParts "{folder}"; Dir::Etc::Trusted "{tmp_path}/none.gpg";\n'
        'APT::Default-Release "jammy"; Acquire::AllowInsecureRepositories "true";\n'
    )
    monkeypatch.setenv("APT_CONFIG", str(tmp_path / "apt.conf"))
    monkeypatch.setenv("TESTBED_CACHE", str(tmp_path / "cache"))
    return folder


@pytest.fixture
def install_keyring(mirror, tmp_path, monkeypatch):
    monkeypatch.setattr(keyring, "DEBIAN", tmp_path / "debian-archive-keyring.gpg")
    return lambda *names: keyring.DEBIAN.write_bytes(mirror.keys(*names))


def recipe_of(*sources):
    return Recipe(suite="new", sources=sources, packages=["absent"], python="3.11")


def assert_kernel_lookup_reads(*sources):
    """apt says that a package is absent only once it has accepted every source."""
    with pytest.raises(UsageError, match="sources have no package 'absent'"):
        kernel.obtain(recipe_of(*sources), KernelTable(package="absent"), Cancellation())


def refusal_of(*sources):
    with pytest.raises(keyring.Untrusted) as refusal:
        rootfs.obtain(recipe_of(*sources), [], Cancellation())
    return str(refusal.value)


def test_debians_real_archive_is_accepted_though_apt_trusts_no_key(tmp_path):
    sources = cell_of(tmp_path, {}).recipe.sources
    keys = keyring.gather(sources, tmp_path, Cancellation())
    Apt(sources, keys, tmp_path / "apt", Cancellation(), signatures_only=True)
    assert len(list(tmp_path.glob("apt/lists/*InRelease"))) == len(sources)


def test_an_image_build_gets_past_the_signatures(mirror, install_keyring):
    """`old` does not sign the suite, but signs a release that carries `new`, which does."""
    install_keyring("old")
    with pytest.raises(BadSetting, match="new has no package 'absent'"):
        rootfs.obtain(recipe_of(mirror.source()), [], Cancellation())


def test_keys_are_followed_through_several_releases_and_the_host_keeps_none(mirror, install_keyring, trusted):
    install_keyring("ancient")
    assert_kernel_lookup_reads(mirror.source(suite="next", options="[arch=amd64]"))
    assert (keyring.DEBIAN.read_bytes(), list(trusted.iterdir())) == (mirror.keys("ancient"), [])


def test_a_recipes_own_sources_are_trusted_as_before(mirror, install_keyring, trusted, tmp_path):
    install_keyring("new")
    (key := tmp_path / "own.gpg").write_bytes(mirror.keys("stranger"))
    (flat := tmp_path / "flat").mkdir()
    (flat / "Packages").touch()
    own = [mirror.source("own", options=f"[signed-by={key}]"), f"deb [trusted=yes] copy:{flat} ./"]
    assert_kernel_lookup_reads(mirror.source(), *own)
    shutil.copy(key, trusted)
    with pytest.raises(BadSetting, match="new has no package 'absent'"):
        rootfs.obtain(recipe_of(mirror.source(), mirror.source("own")), [], Cancellation())


def test_no_key_is_taken_from_a_release_that_cannot_be_verified(mirror, install_keyring):
    install_keyring("old")
    refusal = refusal_of(mirror.source("forged", "oldoldstable", "[trusted=yes]"), mirror.source("forged"))
    assert f"no key on this host verifies copy:{mirror.folder}/forged new." in refusal
    assert "dpkg -i" in refusal and "signed-by" in refusal


def test_a_sources_own_key_is_not_widened(mirror, install_keyring, tmp_path):
    install_keyring("new")
    (key := tmp_path / "own.gpg").write_bytes(mirror.keys("stranger"))
    assert "debian new" in refusal_of(mirror.source(options=f"[signed-by={key}]"))


def test_with_no_keyring_the_next_step_installs_it(mirror, install_keyring):
    assert "testbed doctor --install" in refusal_of(mirror.source())


@pytest.mark.parametrize(
    ("key", "archive", "ok", "remedy"),
    [
        ("new", "unreachable", True, ""),
        ("old", "debian", True, ""),
        ("old", "own", False, "too old, and leads to no newer keys"),
        ("old", "unreachable", False, "too old, and the mirror cannot be reached"),
        (None, "debian", False, "apt-get install debian-archive-keyring"),
    ],
)
def test_doctor_says_what_a_build_would_find(
    mirror, install_keyring, tmp_path, monkeypatch, key, archive, ok, remedy
):
    if key:
        install_keyring(key)
    (tmp_path / "debian-12.toml").write_text(f'suite = "new"\nsources = ["{mirror.source(archive)}"]')
    monkeypatch.setattr(doctor.bundled, "IMAGES", tmp_path)
    monkeypatch.setattr(doctor, "_optional", list)  # it starts QEMU twice
    monkeypatch.setattr(doctor, "_outdated_mmdebstrap", lambda: None)
    (keys,) = [line for line in doctor.examine() if "archive keys" in line.text]
    assert (keys.ok, remedy in keys.remedy) == (ok, True), keys
