"""`testbed audit-log`: verify a hash-chained audit log offline."""

import importlib.util
import json
import re
from pathlib import Path
from types import ModuleType

import click

from testbed.base import bundled
from testbed.errors import UsageError
from testbed.report.terminal import output

# A crash and a wiped sector leave the same hole, so that one is neither passed nor failed.
_EXIT_STATUS = {"altered": 1, "removed": 1, "reordered": 1, "hole": 3}
_MEANING = {
    0: "This is a gap to reconcile with the destination, not tampering.",
    1: "No crash does this: the log was changed after it was written.",
    3: "A crash before a sync can do this, and so can an edit. Compare the log with a copy.",
}


@click.command("audit-log")
@click.argument("log", type=click.Path(path_type=Path))
@click.option("--head", metavar="SEQUENCE:HASH", help="An entry that the log is known to have held.")
@click.option("--json", "as_json", is_flag=True, help="Print the answer as JSON.")
def command(log: Path, head: str | None, as_json: bool) -> int:
    """Verify an audit log's hash chain. A sealed log needs no key.

    Exits 0 if it is intact or merely ends early, 1 if it was tampered with, and 3 if that cannot be told.
    """
    known = _parse_head(head) if head is not None else None
    try:
        if log.is_char_device() or log.is_block_device():
            raise UsageError(f"{log} is a device. Give the path of an audit log.")
        data = log.read_bytes()
    except OSError as error:
        raise UsageError(f"cannot read {log}: {error.strerror}. Give the path of an audit log.") from None
    verifier = _verifier()
    if not verifier.may_be_log(data):
        raise UsageError(
            f"{log} holds nothing like an audit log's entries. Check the path, or restore a copy."
        )
    chain = verifier.verify(data, known)
    status = _EXIT_STATUS.get(chain.state, 0)
    count = len(chain.entries)
    last = f"{count}:{chain.head}" if count else None
    if as_json:
        output.say(json.dumps({"state": chain.state, "explanation": chain.explanation, "head": last}))
    else:
        meaning = "" if chain.state == "intact" else f" {_MEANING[status]}"
        output.say(f"{chain.state}: {chain.explanation}.{meaning}\nverified up to: {last or 'no entry'}")
    return status


def _parse_head(text: str) -> tuple[int, str]:
    if not (match := re.fullmatch("([1-9][0-9]{0,17}):([0-9a-f]{64})", text)):
        raise UsageError("--head takes SEQUENCE:HASH. Use what this command printed for the log earlier.")
    return int(match[1]), match[2]


def _verifier() -> ModuleType:
    """The very file that guests verify with; journals are programs, and not part of this package."""
    spec = importlib.util.spec_from_file_location("audit_chain", bundled.JOURNALS / "audit_chain.py")
    assert spec and spec.loader
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
