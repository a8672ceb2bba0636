"""The audit log's format, and its offline verifier.

An entry is one line: `SEQUENCE PREVIOUS BODY HASH`. HASH is the SHA-256 of all that stands before its space,
and PREVIOUS is the HASH of the entry before. BODY is a JSON object, or `sealed:` and the base64 of that
object in a libsodium sealed box. The chain covers the ciphertext, so verifying needs no key.

The chain has no secret. It cannot show that entries were cut off its end, or that all of it was written
anew from some entry on, unless the verifier is given a head that was kept somewhere else.
"""

import binascii
import hashlib
import json
import re

GENESIS = "0" * 64
TAMPERED = ("altered", "removed", "reordered")
SECTOR_BYTES = 512

Fields = dict[str, str]

SEALED = b"sealed:"
_LINE = re.compile(rb"([0-9]{1,18}) ([0-9a-f]{64}) ([ -~]+) ([0-9a-f]{64})\n")
_PRINTABLE = re.compile(rb"[ -~]+\n?")
_END = re.compile(rb" [0-9a-f]{64}\n")
_TEXT = bytes(range(32, 127)) + b"\n"


class Entry:
    """One line of the log, with its hash."""

    def __init__(self, sequence: int, previous: str, body: bytes) -> None:
        self.sequence = sequence
        self.previous = previous
        self.body = body
        signed = f"{sequence} {previous} ".encode() + body
        self.hash = hashlib.sha256(signed).hexdigest()
        self.line = signed + f" {self.hash}\n".encode()

    def fields(self, private_key: bytes | None = None) -> Fields:
        text = self.body
        if text.startswith(SEALED):
            if private_key is None:
                raise ValueError(f"entry {self.sequence} is sealed: reading it takes the private key")
            from nacl.public import PrivateKey, SealedBox

            text = SealedBox(PrivateKey(private_key)).decrypt(binascii.a2b_base64(text[len(SEALED) :]))
        fields: Fields = json.loads(text)
        return fields


class Chain:
    """The result of `verify`: the entries before the first fault, their size in bytes, and the fault."""

    def __init__(self) -> None:
        self.entries: list[Entry] = []
        self.size = 0
        self.state = "intact"
        self.explanation = "every entry follows the one before"

    @property
    def head(self) -> str:
        return self.entries[-1].hash if self.entries else GENESIS

    def extend(self, entry: Entry) -> None:
        self.entries.append(entry)
        self.size += len(entry.line)


def verify(data: bytes, head: tuple[int, str] | None = None) -> Chain:
    """Verify a log's chain of hashes, up to its first fault.

    The result's state is intact, short, torn, zero-filled, hole, altered, removed or reordered. `head` is the
    sequence number and hash of an entry that the log is known to have held.
    """
    chain = Chain()
    while chain.size < len(data):
        entry = _sound(_LINE.match(data, chain.size))
        if entry is None or (entry.sequence, entry.previous) != (len(chain.entries) + 1, chain.head):
            chain.state, chain.explanation = (
                _misplaced(entry, data, chain) if entry else _damaged(data, chain)
            )
            break
        chain.extend(entry)
    if head and chain.state not in TAMPERED:
        sequence, digest = head
        if sequence <= len(chain.entries) and chain.entries[sequence - 1].hash != digest:
            chain.state, chain.explanation = "altered", f"entry {sequence} is not the head that was given"
        elif sequence > len(chain.entries) and chain.state == "intact":
            chain.state, chain.explanation = "short", f"the chain ends before entry {sequence}"
    return chain


def may_be_log(data: bytes) -> bool:
    """Whether the data looks like an audit log. `verify` takes any file for one with a torn first entry."""
    opening = f"1 {GENESIS} ".encode()
    return opening.startswith(data[: len(opening)].rstrip(b"\0")) or bool(_lines(data, 0))


def _lines(data: bytes, start: int) -> list[re.Match[bytes]]:
    """Find the lines that look like entries. `_LINE.finditer` would take quadratic time on unended ones."""
    texts = (text.span() for text in _PRINTABLE.finditer(data, start))
    ended = ((begin, end) for begin, end in texts if _END.fullmatch(data, max(begin, end - 66), end))
    return [match for begin, end in ended if (match := _LINE.search(data, begin, end))]


def _sound(match: re.Match[bytes] | None) -> Entry | None:
    if match is None:
        return None
    entry = Entry(int(match[1]), match[2].decode(), match[3])
    return entry if entry.line == match[0] else None


def _following(data: bytes, start: int) -> list[tuple[int, Entry]]:
    """Return the entries from `start` on that match their hash, each with its offset."""
    lines = ((match.start(), _sound(match)) for match in _lines(data, start))
    return [(offset, entry) for offset, entry in lines if entry]


def _misplaced(entry: Entry, data: bytes, chain: Chain) -> tuple[str, str]:
    due = len(chain.entries) + 1
    if entry.sequence == due:
        return "altered", f"entry {due} does not follow the one before: one of the two was written anew"
    if entry.sequence < due or any(later.sequence == due for _, later in _following(data, chain.size)):
        return "reordered", f"entry {entry.sequence} stands where entry {due} belongs"
    return "removed", f"entry {due} is missing: entry {entry.sequence} stands in its place"


def _damaged(data: bytes, chain: Chain) -> tuple[str, str]:
    due = len(chain.entries) + 1
    rest = data[chain.size :]
    if not rest.strip(b"\0"):
        return "zero-filled", f"zeroes stand where entry {due} would begin"
    following = _following(data, chain.size)
    end = following[0][0] if following else len(data)
    lost = _lost_sectors(data, chain.size, end)
    if following and lost:
        return "hole", f"entry {due} is in sectors that were lost or wiped, and later entries are there"
    # A write that was cut short has no end of line, and one that lost a sector is no longer text.
    if following or _LINE.match(rest) or (b"\n" in rest and not lost):
        return "altered", f"entry {due} does not match its hash"
    return "torn", f"entry {due} was written only in part"


def _lost_sectors(data: bytes, start: int, end: int) -> bool:
    """Whether this damage can be sectors that were never written, and so hold zeroes or stale bytes."""
    for boundary in range(start - start % SECTOR_BYTES, end, SECTOR_BYTES):
        piece = data[max(boundary, start) : min(boundary + SECTOR_BYTES, end)]
        foreign = len(piece.translate(None, _TEXT))
        if foreign > len(piece) // 4 or (piece.endswith(b"\0") and boundary + SECTOR_BYTES <= end):
            return True
    return False
