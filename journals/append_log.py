"""The bundled workload `append-log`: a log of checksummed records, each saved as $MODE says."""

import os
import sys

import frames

LOG = "log"


def setup() -> None:
    size = int(os.environ["RECORDS"]) * int(os.environ["RECORD_SIZE"])
    with open(LOG, "wb") as log:
        if os.environ["LAYOUT"] == "preallocated":
            log.write(bytes(size))
        log.flush()
        os.fsync(log.fileno())


def run() -> None:
    import marks
    from durable_file import Appender

    log = Appender(LOG, os.environ["MODE"])
    count = int(os.environ["RECORDS"])
    batch = marks.Batch()
    for number in range(1, count + 1):
        record = f"r{number}", f"v{number}"
        batch.begin(*record)
        saved = log.append(frames.encode(*record, int(os.environ["RECORD_SIZE"])))
        if saved or number == count:
            log.commit()
            batch.ack()
    log.close()


def recover() -> None:
    with open(LOG, "rb") as log:
        data = log.read()
    lines, end = frames.decode(data)
    if end < len(data) and os.environ["LAYOUT"] == "growing":
        os.truncate(LOG, end)
    print("\n".join(lines))


if __name__ == "__main__":
    {"setup": setup, "run": run, "recover": recover}[sys.argv[1]]()
