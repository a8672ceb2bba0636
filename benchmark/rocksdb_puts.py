"""Thirty synced puts to RocksDB. It runs in the guest."""

import sys

from rocksdict import Options, Rdict, WriteOptions


def open_database() -> Rdict:
    return Rdict("db", Options(raw_mode=True))


def setup() -> None:
    open_database().close()


def run() -> None:
    from marker import mark

    database, synced = open_database(), WriteOptions()
    synced.sync = True
    for number in range(30):
        key, value = f"k{number}", f"v{number}"
        mark("begin", key, value)
        database.put(key.encode(), value.encode(), synced)
        mark("ack", key, value)


def recover() -> None:
    for key, value in open_database().items():
        print(key.decode(), value.decode())


if __name__ == "__main__":
    {"setup": setup, "run": run, "recover": recover}[sys.argv[1]]()
