"""A server with a log, and a snapshot after every tenth write. $FLAW plants a fault."""

import os
import sys
import threading

FLAW = os.environ["FLAW"]


def load():
    records = {}
    for name in ("snapshot", "log"):
        if os.path.exists(name):
            with open(name) as file:
                lines = [line.split() for line in file.read().split("\n")[:-1] if "\0" not in line]
            records |= {words[0]: words[1] for words in lines if len(words) == 3 and words[2] == "end"}
    return records


def write(name, mode, records):
    with open(name, mode) as file:
        file.write("".join(f"{key} {len(value)}:{value[-6:]} end\n" for key, value in records))
        file.flush()
        os.fsync(file.fileno())


def take_a_snapshot():
    with open("snapshot.new", "w") as file:
        file.writelines(f"{key} {value} end\n" for key, value in load().items())
        file.flush()
        if FLAW == "snapshot":
            pass
        elif FLAW == "timeout":
            syncing = threading.Thread(target=os.fsync, args=[os.dup(file.fileno())])
            syncing.start()
            syncing.join(5)
        else:
            os.fsync(file.fileno())
    os.rename("snapshot.new", "snapshot")
    os.fsync(os.open(".", os.O_RDONLY))
    write("log", "w", [])


def serve():
    with open("/tmp/requests", "r+b", buffering=0) as pipe, open(pipe.fileno(), closefd=False) as requests:
        for count, line in enumerate(requests, 1):
            write("log", "a", [line.split()])
            if count % 10 == 0:
                take_a_snapshot()
            with open("/tmp/answers", "w") as answers:
                answers.write("ok\n")


serve() if sys.argv[1] == "serve" else print(sorted(load().items()))
