"""Writing an append-only, hash-chained audit log, in any durability mode. audit_chain.py has the format."""

import binascii
import json
import os

from audit_chain import SEALED, TAMPERED, Chain, Entry, Fields, verify
from durable_file import Appender, sync_directory

EVIDENCE = (
    "authorization",
    "intent-accepted",
    "dispatch-started",
    "remote-receipt",
    "local-completion",
    "reconciliation-read",
)


def create(path: str) -> None:
    fd = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    os.fsync(fd)
    os.close(fd)
    sync_directory(os.path.dirname(path) or ".")


def load(path: str) -> Chain:
    """Verify a log after a restart, and cut off a damaged end. Exit if it was tampered with."""
    with open(path, "rb") as log:
        data = log.read()
    chain = verify(data)
    if chain.state in TAMPERED:
        raise SystemExit(f"{path} was tampered with: {chain.explanation}. Restore it from a copy.")
    if rest := data[chain.size :].rstrip(b"\0"):
        # An investigator may need the damaged end, so it is saved in a file of its own.
        with open(f"{path}.after-{len(chain.entries)}", "ab") as aside:
            aside.write(rest)
            aside.flush()
            os.fsync(aside.fileno())
        sync_directory(os.path.dirname(path) or ".")
    if chain.size < len(data):
        os.truncate(path, chain.size)
    return chain


class Writer:
    """Appends entries to a loaded chain. With a public key it seals them, and cannot read them back."""

    def __init__(self, path: str, mode: str, chain: Chain, public_key: bytes | None = None) -> None:
        self._file = Appender(path, mode, chain.size)
        self._chain = chain
        self._public_key = public_key
        self._staged = b""

    def stage(self, fields: Fields) -> Entry:
        """Add an entry to the chain. It reaches the file with the next `write`."""
        if fields.get("evidence") not in EVIDENCE:
            raise ValueError(f"an entry needs an evidence class, one of {', '.join(EVIDENCE)}")
        body = json.dumps(fields, separators=(",", ":")).encode()
        if self._public_key is not None:
            from nacl.public import PublicKey, SealedBox

            box = SealedBox(PublicKey(self._public_key)).encrypt(body)
            body = SEALED + binascii.b2a_base64(box, newline=False)
        entry = Entry(len(self._chain.entries) + 1, self._chain.head, body)
        self._chain.extend(entry)
        self._staged += entry.line
        return entry

    def write(self) -> bool:
        """Write the staged entries. Return True if the mode counts them as saved, without a `commit`."""
        data, self._staged = self._staged, b""
        return self._file.append(data)

    def commit(self) -> None:
        self._file.commit()

    def close(self) -> None:
        self._file.close()
