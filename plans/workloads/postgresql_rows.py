"""Three commits to a PostgreSQL server, under the one setting that $SETTING changes."""

import os
import pwd
import subprocess
import sys
import time

from marker import mark

PROGRAMS = "/usr/lib/postgresql/15/bin/"
CLUSTER = "/data/cluster"
LOCK = CLUSTER + "/postmaster.pid"
PSQL = [PROGRAMS + "psql", "-XAtq", "--field-separator= ", "--set=ON_ERROR_STOP=1", "--host=/tmp", "postgres"]


def start() -> None:
    """Returns once the server takes connections, which after a crash is once it has replayed its log."""
    # A crash early in the start can leave no process id in it. The server then refuses, until someone removes it.
    if os.path.exists(LOCK) and not "".join(words_of_the_lock()[:1]).isdigit():
        os.unlink(LOCK)
    setting = [] if os.environ["SETTING"] == "defaults" else ["-c", os.environ["SETTING"]]
    server = subprocess.Popen(
        [PROGRAMS + "postgres", "-D", CLUSTER, "-k", "/tmp", *setting], stdout=sys.stderr
    )
    while not is_ready(server.pid):
        if server.poll() is not None:
            sys.exit("postgres did not start")
        time.sleep(0.1)


def words_of_the_lock() -> list[str]:
    try:
        with open(LOCK) as file:
            return file.read().split()
    except FileNotFoundError:
        return []


def is_ready(pid: int) -> bool:
    words = words_of_the_lock()
    return words[:1] == [str(pid)] and words[-1] == "ready" and os.path.exists("/tmp/.s.PGSQL.5432")


def setup() -> None:
    subprocess.run([PROGRAMS + "initdb", "--no-sync", "--locale=C", "--wal-segsize=1", CLUSTER], check=True)
    table = b"CREATE TABLE notes (name text PRIMARY KEY, body text)\n"
    subprocess.run([PROGRAMS + "postgres", "--single", "-D", CLUSTER, "postgres"], input=table, check=True)


def run() -> None:
    start()
    with subprocess.Popen(PSQL, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as psql:

        def execute(statement: str) -> None:
            assert psql.stdin and psql.stdout
            print(f"{statement};\n\\echo done", file=psql.stdin, flush=True)
            if psql.stdout.readline() != "done\n":
                sys.exit(f"{statement} failed")

        # The first connection writes the catalog's cache, which is start-up too.
        execute("SET enable_seqscan = on")
        mark("point", "ready")
        for name, body in [("row0", "v0"), ("row1", "v1"), ("row2", "v2")]:
            mark("begin", name, body)
            execute(f"INSERT INTO notes VALUES ('{name}', '{body}')")
            mark("ack", name, body)


def recover() -> None:
    start()
    # Through the index, so that a row counts only if the index and the table both have it.
    query = "SET enable_seqscan = off; SELECT name, body FROM notes ORDER BY name"
    subprocess.run([*PSQL, "--command", query], check=True)


if __name__ == "__main__":
    owner = pwd.getpwnam("postgres")
    if sys.argv[1] == "setup":
        os.mkdir(CLUSTER)
        os.chown(CLUSTER, owner.pw_uid, owner.pw_gid)
    os.setgid(owner.pw_gid)
    os.setuid(owner.pw_uid)
    {"setup": setup, "run": run, "recover": recover}[sys.argv[1]]()
