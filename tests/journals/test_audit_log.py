"""The audit log and its verifier."""

import random

import pytest
from nacl.public import PrivateKey
from support.destination_rig import journal, pairs

import audit_log  # isort: skip
from audit_chain import GENESIS, TAMPERED, Entry, verify  # isort: skip

KEY = PrivateKey.generate()


@pytest.fixture(scope="module", params=["plain", "sealed"])
def lines(request, tmp_path_factory):
    path = tmp_path_factory.mktemp("log") / "audit.log"
    audit_log.create(str(path))
    public_key = bytes(KEY.public_key) if request.param == "sealed" else None
    log = audit_log.Writer(str(path), "write", audit_log.load(str(path)), public_key)
    for evidence in audit_log.EVIDENCE:
        log.stage({"evidence": evidence, "operation": "release-1", "digest": "d" * 64})
    log.write()
    log.close()
    return path.read_bytes().splitlines(keepends=True)


def head(lines):
    return len(lines), lines[-1].split()[-1].decode()


def test_only_the_private_key_reads_a_sealed_entry(lines):
    entry = verify(b"".join(lines)).entries[0]
    assert entry.fields(bytes(KEY))["operation"] == "release-1"
    if b"sealed:" in lines[0]:
        assert b"release-1" not in b"".join(lines)
        with pytest.raises(ValueError, match="private key"):
            entry.fields()


def test_a_log_cut_at_any_byte_is_short_or_torn_and_never_tampered(lines):
    data = b"".join(lines)
    assert verify(data, head(lines)).state == "intact"
    for size in [*range(len(lines[0]) + 2), *range(len(data) - len(lines[-1]) - 2, len(data))]:
        whole = data[:size].endswith(b"\n") or not size
        assert verify(data[:size], head(lines)).state == ("short" if whole else "torn")
        assert verify(data[:size] + bytes(700)).state == ("zero-filled" if whole else "torn")
        assert len(verify(data[:size]).entries) == data[:size].count(b"\n")


@pytest.mark.parametrize("filler", [bytes, random.Random(0).randbytes], ids=["zeroes", "stale"])
def test_no_set_of_lost_sectors_looks_like_tampering(lines, filler):
    data = b"".join(lines)
    states = set()
    for durable in (0, len(lines[0]), len(lines[0] + lines[1])):
        sectors = range(durable // 512 * 512, len(data), 512)
        for lost in range(1, 1 << len(sectors)):
            disk = bytearray(data)
            for bit, start in enumerate(sectors):
                if lost >> bit & 1:
                    first, end = max(start, durable), min(start + 512, len(data))
                    disk[first:end] = filler(end - first)
            states.add(verify(bytes(disk)).state)
    assert {"torn", "hole"} <= states <= {"torn", "hole", "zero-filled"}


def test_any_changed_byte_is_altered(lines):
    data = b"".join(lines)
    # All but the very last end of line: without it, the last entry is one that was not finished.
    for place in [*range(len(lines[0]) + 1), *range(len(data) - len(lines[-1]) - 1, len(data) - 1)]:
        changed = data[:place] + bytes([data[place] ^ 1]) + data[place + 1 :]
        assert verify(changed).state == "altered", place


@pytest.mark.parametrize(
    ("order", "state", "good"),
    [
        ("013452", "reordered", 2),
        ("012354", "reordered", 4),
        ("0112345", "reordered", 2),
        ("0145", "removed", 2),
        ("12345", "removed", 0),
    ],
)
def test_entries_out_of_place(lines, order, state, good):
    chain = verify(b"".join(lines[int(number)] for number in order))
    assert (chain.state, len(chain.entries)) == (state, good)


def test_a_forged_hash_breaks_the_next_link_and_a_forged_chain_misses_the_head(lines):
    forged = Entry(1, GENESIS, b"{}")
    assert verify(forged.line + b"".join(lines[1:])).state in TAMPERED
    assert verify(forged.line).state == "intact"
    assert verify(forged.line, head(lines[:1])).state == "altered"


@pytest.mark.parametrize(("mode", "sealed"), [("group-commit", "yes"), ("buffered", "no"), ("msync", "no")])
def test_the_journal_recovers_what_it_acknowledged_with_each_evidence_class(tmp_path, mode, sealed):
    marks = []
    for step in ("setup", "run", "recover"):
        done = journal("audit-log", step, tmp_path, on_mark=marks.append, mode=mode, sealed=sealed)
    acks = [line.split()[2:] for line in marks if line.startswith("ack --evidence")]
    assert tuple(evidence for evidence, _, _ in acks) == audit_log.EVIDENCE
    assert pairs(done) == {key: value for _, key, value in acks}
    assert (b"release-1" in (tmp_path / "audit.log").read_bytes()) == (sealed == "no")
