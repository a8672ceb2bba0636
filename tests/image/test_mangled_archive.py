"""Image archives with random damage, and one that is nearly all zeroes."""

import gzip
import hashlib
import json
import tarfile
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.mutations import TWO_BYTES, assert_reached, one_in, overwritten

from testbed.base.cancellation import Cancellation
from testbed.errors import UsageError
from testbed.image import archive, cache

MEMBER = f"root/{'a' * 20}/image"


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.setenv("TESTBED_CACHE", str(tmp_path / "deep/cache"))

    def load(data):
        (tmp_path / "archive").unlink(missing_ok=True)  # overwriting makes ext4 flush, which is slow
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


JUNK = st.sampled_from([b"../", b"/", b"\xff", b"\x80", b"7777", b"-1", b"x", b"S"]) | TWO_BYTES
HEADER_FIELDS = 0, 124, 156, 265, 345  # name, size, type, owner, and the name's prefix


@st.composite
def mangled(draw, whole):
    block = draw(st.sampled_from([0, 1024]))
    offsets = st.sampled_from([block + field for field in HEADER_FIELDS]) | st.integers(0, 2047)
    data = bytearray(draw(overwritten(whole, JUNK, offsets=offsets)))
    # With a right checksum, the damage gets past tar's own check.
    data[block + 148 : block + 156] = b" " * 8
    data[block + 148 : block + 156] = b"%06o\0 " % sum(data[block : block + 512])
    return draw(overwritten(gzip.compress(data, mtime=0))) if draw(one_in(3)) else bytes(data)


def test_a_mangled_archive_is_refused_or_gives_the_very_file(load, tmp_path):
    content, outcomes = b"root" * 128, Counter()
    whole = opening(content, 512) + content + bytes(1024)
    load(whole)

    @settings(max_examples=150)
    @given(mangled(whole))
    def check(data):
        try:
            load(data)
            outcomes["accepted"] += 1
        except UsageError:
            outcomes["refused"] += 1
        assert (cache.root() / MEMBER).read_bytes() == content

    check()
    assert_reached(outcomes, accepted=0.01, refused=0.25)
    files = {path.name for path in tmp_path.rglob("*") if path.is_file() and path.suffix != ".lock"}
    assert (files, cache.leftovers()) == ({"archive", "entry.json", "image"}, [])


def test_a_small_archive_may_not_unpack_to_gigabytes(load):
    with pytest.raises(UsageError, match="would unpack to over 64 MiB"):
        load(gzip.compress(opening(b"", 1 << 30)))
    with pytest.raises(UsageError, match="ends early"):
        load(gzip.compress(opening(b"", 1 << 20)))
