"""Image archives with random damage, and one that is nearly all zeroes."""

import gzip
import hashlib
import json
import random
import tarfile
from contextlib import suppress

import pytest

from testbed.base.cancellation import Cancellation
from testbed.errors import UsageError
from testbed.image import archive, cache

MEMBER = f"root/{'a' * 20}/image"


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.setenv("TESTBED_CACHE", str(tmp_path / "deep/cache"))

    def load(data):
        (tmp_path / "archive").write_bytes(data)
        return archive.import_(tmp_path / "archive", Cancellation())

    return load


def header(name, size):
    member = tarfile.TarInfo(name)
    member.size = size
    return member.tobuf(tarfile.GNU_FORMAT)


def opening(content, size):
    """An archive's blocks up to the content of its one file: a header, the index, a header."""
    files = {"image": hashlib.sha256(content).hexdigest()}
    entry = {"kind": "root", "name": "a" * 20, "label": "", "files": files, "facts": {}}
    index = json.dumps({"entries": [entry]}).encode().ljust(512)
    return header(f"{hashlib.sha256(index).hexdigest()}.json", 512) + index + header(MEMBER, size)


def test_a_mangled_archive_is_refused_or_gives_the_very_file(load, tmp_path, seeds=range(150)):
    content = b"root" * 128
    whole = opening(content, 512) + content + bytes(1024)
    load(whole)
    for chance in map(random.Random, seeds):
        data = bytearray(whole)
        junk = chance.choice(
            [b"../", b"/", b"\xff", b"\x80", b"7777", b"-1", b"x", b"S", chance.randbytes(2)]
        )
        block = chance.choice([0, 1024])
        at = chance.choice([block, block + 124, block + 156, block + 345, chance.randrange(2048)])
        data[at : at + len(junk)] = junk
        # With a right checksum, the damage gets past tar's own check.
        data[block + 148 : block + 156] = b" " * 8
        data[block + 148 : block + 156] = b"%06o\0 " % sum(data[block : block + 512])
        if chance.random() < 0.3:
            data = bytearray(gzip.compress(data, mtime=0))
            data[chance.randrange(len(data))] ^= chance.randrange(256)
        with suppress(UsageError):
            load(data)
    files = {path.name: path for path in tmp_path.rglob("*") if path.is_file() and path.suffix != ".lock"}
    assert (files.keys(), cache.leftovers()) == ({"archive", "entry.json", "image"}, [])
    assert (cache.root() / MEMBER).read_bytes() == content


def test_a_small_archive_may_not_unpack_to_gigabytes(load):
    with pytest.raises(UsageError, match="would unpack to over 64 MiB"):
        load(gzip.compress(opening(b"", 1 << 30)))
    with pytest.raises(UsageError, match="ends early"):
        load(gzip.compress(opening(b"", 1 << 20)))
