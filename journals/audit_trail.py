"""The bundled workload `audit-log`: an entry for each evidence label, saved by $MODE, sealed if $SEALED."""

import hashlib
import os
import sys

import audit_log
from audit_chain import Entry

LOG = "audit.log"
PUBLIC_KEY = "audit.pub"


def _record(entry: Entry) -> tuple[str, str]:
    """Return an entry's key and value for marks. The value is its hash, since a sealed body is unreadable."""
    return f"entry-{entry.sequence}", entry.hash[:16]


def setup() -> None:
    audit_log.create(LOG)
    if os.environ["SEALED"] == "yes":
        from nacl.public import PrivateKey

        # An auditor would keep the private key. Here nobody does, which shows that recovery needs none.
        with open(PUBLIC_KEY, "wb") as key:
            key.write(bytes(PrivateKey.generate().public_key))


def run() -> None:
    import marks

    public_key = None
    if os.environ["SEALED"] == "yes":
        with open(PUBLIC_KEY, "rb") as key:
            public_key = key.read()
    log = audit_log.Writer(LOG, os.environ["MODE"], audit_log.load(LOG), public_key)
    identity = {"operation": "release-1", "digest": hashlib.sha256(b"a release").hexdigest()}
    batch = marks.Batch()
    for evidence in audit_log.EVIDENCE:
        batch.begin(*_record(log.stage({"evidence": evidence, **identity})), evidence)
        if log.write() or evidence == audit_log.EVIDENCE[-1]:
            log.commit()
            batch.ack()
    log.close()


def recover() -> None:
    for entry in audit_log.load(LOG).entries:
        print(*_record(entry))


if __name__ == "__main__":
    {"setup": setup, "run": run, "recover": recover}[sys.argv[1]]()
