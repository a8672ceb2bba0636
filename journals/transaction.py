"""The bundled workload `transaction`: transfers across three files, all or nothing, with an undo log.

$VARIANT is `careful`, or one of two mistakes that real code makes:

    late-undo        writes a step's undo record after the step. Every named point is between steps,
                     so a crash at one does not show the bug.
    unsynced-commit  commits by removing the undo log, and does not fsync the directory. After a power
                     cut the log is back, and recovery undoes committed work.
"""

import binascii
import os
import sys

from durable_file import sync_directory, write_all

UNDO = "undo.log"
OPENING = {"payer": 100, "payee": 0, "fees": 0}
TRANSFER = {"payer": -11, "payee": 10, "fees": 1}
KEY = "accounts"
# An account keeps its balance in several rows, as a table does in its indexes: a step is more than one write.
ROWS = 6


def rows(account: str) -> list[int]:
    with open(account, "rb") as file:
        return [int(row) for row in file]


def store(account: str, amount: int) -> None:
    """Overwrite an account in place, row by row. A row lies within one sector, so it cannot tear."""
    row = b"%12d\n" % amount
    fd = os.open(account, os.O_WRONLY | os.O_CREAT | os.O_DSYNC, 0o644)
    for number in range(ROWS):
        write_all(fd, row, number * len(row))
    os.close(fd)


def summary(accounts: dict[str, list[int]]) -> str:
    """Format the balances. An account whose rows disagree shows as `payer=89/100`."""
    return " ".join(f"{name}={'/'.join(map(str, dict.fromkeys(held)))}" for name, held in accounts.items())


def note_undo(account: str, amount: int) -> None:
    text = f"{account} {amount}".encode()
    with open(UNDO, "ab") as undo:
        undo.write(b"%s %08x\n" % (text, binascii.crc32(text)))
        undo.flush()
        os.fsync(undo.fileno())


def transfer(variant: str) -> None:
    import marks

    before = {account: rows(account)[0] for account in OPENING}
    after = {account: before[account] + change for account, change in TRANSFER.items()}
    value = summary({account: [amount] for account, amount in after.items()})
    marks.begin(KEY, value)
    os.close(os.open(UNDO, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o644))
    sync_directory()
    marks.point("opened")
    for account in after:
        if variant == "late-undo":
            store(account, after[account])
            note_undo(account, before[account])
        else:
            note_undo(account, before[account])
            store(account, after[account])
        marks.point(f"changed-{account}")
    os.unlink(UNDO)
    if variant != "unsynced-commit":
        sync_directory()
    marks.ack(KEY, value)
    marks.point("committed")


def setup() -> None:
    for account, amount in OPENING.items():
        store(account, amount)
    sync_directory()


def run() -> None:
    for _ in range(int(os.environ["TRANSACTIONS"])):
        transfer(os.environ["VARIANT"])


def recover() -> None:
    if os.path.exists(UNDO):
        with open(UNDO, "rb") as undo:
            lines = undo.read().split(b"\n")
        for line in lines:
            text, _, checksum = line.rpartition(b" ")
            if not text or checksum != b"%08x" % binascii.crc32(text):
                break  # A torn record: its step had not begun.
            account, amount = text.decode().split()
            store(account, int(amount))
        os.unlink(UNDO)
        sync_directory()
    print(KEY, summary({account: rows(account) for account in OPENING}))


if __name__ == "__main__":
    {"setup": setup, "run": run, "recover": recover}[sys.argv[1]]()
