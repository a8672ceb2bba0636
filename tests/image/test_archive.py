import fcntl
import gzip
import hashlib
import io
import json
import tarfile

import pytest

from testbed.base.cancellation import Cancellation
from testbed.image import archive, cache

ROOT, KERNEL = "a" * 20, "b" * 20
FILES = {f"root/{ROOT}/root.erofs": b"root" * 1000, f"kernel/{KERNEL}/kernel": b"kernel"}


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("TESTBED_CACHE", str(tmp_path / "deep/cache"))
    return tmp_path / "deep/cache"


def packed(files=FILES, index=lambda index: None, members=lambda members: members):
    """An archive made by `tarfile`. `index` edits its index, and `members` its list of names and contents."""
    entries = []
    for path, data in files.items():
        kind, name, file = path.split("/", 2)
        digests = {file: hashlib.sha256(data).hexdigest()}
        entries.append({"kind": kind, "name": name, "label": f"{kind} image", "files": digests, "facts": {}})
    index(document := {"format": 1, "entries": entries})
    text = json.dumps(document).encode()
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w", format=tarfile.GNU_FORMAT) as tar:
        for name, data in members([(f"{hashlib.sha256(text).hexdigest()}.json", text), *files.items()]):
            member = tarfile.TarInfo(name)
            if isinstance(data, str):
                member.type, member.linkname, data = tarfile.SYMTYPE, data, b""
            member.size = len(data)
            tar.addfile(member, io.BytesIO(data))
    return buffer.getvalue()


def held(folder):
    found = (path for path in folder.rglob("*") if path.is_file() and path.suffix != ".lock")
    return {str(path.relative_to(folder)): path.read_bytes() for path in found}


@pytest.fixture
def load(cli, tmp_path, home):
    def call(data):
        (tmp_path / "images.tar").write_bytes(data)
        try:
            return cli("image", "import", "images.tar")
        finally:
            (tmp_path / "images.tar").unlink()

    return call


def fates(run):
    return [line.split()[1] for line in run.stdout.splitlines()]


@pytest.mark.parametrize("name", ["out.tar", "out.tar.gz"])
def test_an_export_imports_elsewhere_and_tar_reads_it(cli, load, home, tmp_path, monkeypatch, name):
    assert fates(load(packed())) == ["imported", "imported"]
    archive.export(cache.entries(), tmp_path / name, Cancellation())
    with tarfile.open(tmp_path / name, "r:gz" if name.endswith("gz") else "r:") as tar:
        assert {member.name: tar.extractfile(member).read() for member in tar.getmembers()[1:]} == FILES
    monkeypatch.setenv("TESTBED_CACHE", str(tmp_path / "other"))
    assert fates(cli("image", "import", name)) == ["imported", "imported"]
    assert held(tmp_path / "other") == held(home)


def test_another_build_gives_way_unless_it_is_in_use(load, home):
    load(packed())
    before, other = held(home), packed({**FILES, f"kernel/{KERNEL}/kernel": b"newer", f"pip/{ROOT}/p": b"p"})
    with (home / "kernel" / KERNEL / "entry.json").open() as in_use:
        fcntl.flock(in_use, fcntl.LOCK_SH)
        assert (load(other).status, held(home)) == (3, before)
    assert fates(load(other)) == ["present", "replaced", "imported"]
    assert (home / "kernel" / KERNEL / "kernel").read_bytes() == b"newer"


def test_a_damaged_entry_is_mended(load, home):
    load(packed())
    (home / "kernel" / KERNEL / "kernel").write_bytes(b"rot")
    assert fates(load(packed())) == ["present", "imported"]
    assert (home / "kernel" / KERNEL / "kernel").read_bytes() == b"kernel"


def declaring(size):
    """The last member claims to be this long."""
    member = tarfile.TarInfo(f"kernel/{KERNEL}/kernel")
    member.size = size
    data = packed()
    return data[: data.rindex(member.name.encode())] + member.tobuf(tarfile.GNU_FORMAT) + bytes(4096)


BAD = {
    "empty": (b"", "ends early"),
    "text": (b"not an archive" * 100, "not a whole image archive"),
    "cut short": (packed()[:3000], "ends early"),
    "cut short, gzipped": (gzip.compress(packed())[:-200], "not a whole image archive"),
    "a changed file": (packed().replace(b"\0kernel\0", b"\0kernal\0"), "kernel does not match its digest"),
    "a changed index": (packed().replace(b"root image", b"ROOT image"), "index does not match its digest"),
    "no index": (packed(members=lambda members: members[1:]), "does not start with an index"),
    "a huge index": (packed(index=lambda index: index.update(x=" " * (5 << 20))), "start with an index"),
    "a newer format": (packed(index=lambda index: index.update(format=2)), "Upgrade the testbed"),
    "no entries": (packed({}), "must list from 1"),
    "an entry twice": (packed(index=lambda i: i["entries"].append(i["entries"][0])), "distinct images"),
    "a file missing": (packed(members=lambda members: members[:-1]), "it lacks kernel/"),
    "a file twice": (packed(members=lambda members: members + members[-1:]), "holds that twice"),
    "a stray path": (packed(members=lambda members: [*members, ("../../out", b"x")]), "does not list"),
    "a link": (packed(members=lambda m: [*m[:-1], (m[-1][0], "../../../out")]), "is not a plain file"),
    "a long name": (packed(members=lambda members: [*members, ("x" * 200, b"")]), "is not a plain file"),
    "a kind that escapes": (packed({f"../{ROOT}/out": b"x"}), "is not a kind of image"),
    "a name that escapes": (packed({"root/../out": b"x"}), "is not an image"),
    "a file that escapes": (packed({f"root/{ROOT}/../../../out": b"x"}), "not the name of an image's file"),
    "a description": (packed({f"root/{ROOT}/entry.json": b"{}"}), "not the name of an image's file"),
    "a saved guest": (packed({f"saved/{ROOT}/guest": b"x"}), "is not a kind of image"),
    "a bomb": (declaring(1 << 40), "would unpack to over"),
    "a negative size": (declaring(-1), "not a whole image archive"),
}


@pytest.mark.parametrize("name", BAD)
def test_a_bad_archive_changes_nothing(load, home, tmp_path, name):
    data, complaint = BAD[name]
    load(packed({f"root/{ROOT}/root.erofs": b"what was here"}))
    before = held(tmp_path)
    run = load(data)
    assert (run.status, complaint in run.stderr) == (2, True), run.stderr
    assert (held(tmp_path), cache.leftovers()) == (before, [])


def test_export_overwrites_nothing(cli, home, tmp_path):
    (tmp_path / "plan.toml").write_text("mine")
    run = cli("image", "export", "plan.toml")
    assert (run.status, (tmp_path / "plan.toml").read_text()) == (2, "mine")
    assert "exists already" in run.stderr


def test_export_takes_no_plan_for_its_file(cli, home):
    run = cli("image", "export", "sqlite")
    assert (run.status, "sqlite is a plan" in run.stderr) == (2, True)
