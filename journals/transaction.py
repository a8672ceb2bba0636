"""The journal `transaction`: transfers across three files, all or nothing, with an undo log.

$VARIANT is `careful`, or one of two mistakes that real code makes:

    late-undo        notes a step's undo record once the step has worked. Every named point stands
                     between steps, where nothing is amiss.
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


def balance(account: str) -> int:
    with open(account, "rb") as file:
        return int(file.read())


def store(account: str, amount: int) -> None:
    """In place and of a fixed width, so that it lies within one sector and cannot tear."""
    fd = os.open(account, os.O_WRONLY | os.O_CREAT, 0o644)
    write_all(fd, b"%12d\n" % amount, 0)
    os.fdatasync(fd)
    os.close(fd)


def summary(balances: dict[str, int]) -> str:
    return " ".join(f"{account}={amount}" for account, amount in balances.items())


def note_undo(account: str, amount: int) -> None:
    text = f"{account} {amount}".encode()
    with open(UNDO, "ab") as undo:
        undo.write(b"%s %08x\n" % (text, binascii.crc32(text)))
        undo.flush()
        os.fsync(undo.fileno())


def transfer(variant: str) -> None:
    import marks

    before = {account: balance(account) for account in OPENING}
    after = {account: before[account] + change for account, change in TRANSFER.items()}
    marks.begin(KEY, summary(after))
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
    marks.ack(KEY, summary(after))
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
    print(KEY, summary({account: balance(account) for account in OPENING}))


if __name__ == "__main__":
    {"setup": setup, "run": run, "recover": recover}[sys.argv[1]]()
