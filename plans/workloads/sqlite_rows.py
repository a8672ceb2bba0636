"""Three SQLite commits, under the journal mode and the `synchronous` level that $MODE names."""

import os
import sqlite3
import sys

# A second run, after a crash, adds a row of its own.
ROWS = {"1": [("row0", "v0"), ("row1", "v1"), ("row2", "v2")], "2": [("row3", "v3")]}


def open_database() -> sqlite3.Connection:
    journal_mode, _, synchronous = os.environ["MODE"].partition("-")
    database = sqlite3.connect("app.db", isolation_level=None)
    database.executescript(f"PRAGMA journal_mode = {journal_mode}; PRAGMA synchronous = {synchronous};")
    return database


def setup() -> None:
    open_database().execute("CREATE TABLE notes (name TEXT PRIMARY KEY, body TEXT)")


def run() -> None:
    import subprocess  # here, since it would double the time of each recovery

    database = open_database()
    for row in ROWS[os.environ["TESTBED_LIFE"]]:
        subprocess.run(["mark", "begin", *row], check=True)
        database.execute("INSERT INTO notes VALUES (?, ?)", row)
        subprocess.run(["mark", "ack", *row], check=True)


def recover() -> None:
    database = open_database()
    (health,) = database.execute("PRAGMA integrity_check").fetchone()
    if health != "ok":
        sys.exit(health)
    for name, body in database.execute("SELECT name, body FROM notes"):
        print(name, body)


if __name__ == "__main__":
    {"setup": setup, "run": run, "recover": recover}[sys.argv[1]]()
