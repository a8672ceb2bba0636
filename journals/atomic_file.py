"""The bundled workload `atomic-file`: one file, such as settings, replaced whole as $MODE says."""

import os
import sys

import frames

FILE = "state"


def save(generation: int, mode: str) -> None:
    from durable_file import sync_directory, write_all

    path = FILE if mode == "overwrite" else FILE + ".new"
    fd = os.open(path, os.O_WRONLY | os.O_CREAT, 0o644)
    write_all(fd, frames.encode(FILE, str(generation), int(os.environ["RECORD_SIZE"])), 0)
    if mode != "rename":
        os.fsync(fd)
    os.close(fd)
    if mode != "overwrite":
        os.rename(path, FILE)
    if mode == "fsync-rename-fsync-dir":
        sync_directory()


def setup() -> None:
    save(0, "fsync-rename-fsync-dir")


def run() -> None:
    import marks

    for generation in range(1, int(os.environ["RECORDS"]) + 1):
        marks.begin(FILE, str(generation))
        save(generation, os.environ["MODE"])
        marks.ack(FILE, str(generation))


def recover() -> None:
    if os.path.exists(FILE):
        with open(FILE, "rb") as file:
            print("\n".join(frames.decode(file.read())[0]))


if __name__ == "__main__":
    {"setup": setup, "run": run, "recover": recover}[sys.argv[1]]()
