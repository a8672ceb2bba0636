"""Small traces to export, and logs to import, with no guest."""

from support.logs import FLUSH, MARK

from testbed.disk import exchange
from testbed.disk.overlay import Overlay
from testbed.trace.format import Trace, TraceWriter

SIZE = 64 * 1024
A, B = b"a" * 4096, b"b" * 4096
FLUSHED, CLOSED = (0, FLUSH, b""), (0, MARK, "dm-log-writes-end")


def captured(folder, fill, size=SIZE, content=b""):
    folder.mkdir()
    base = Overlay(size, 4096)
    base.write(0, content)
    base.save(folder / "run.disk")
    trace = TraceWriter(folder / "run.trace", size, 4096)
    fill(trace)
    trace.close()
    return folder / "run.trace"


def imported(folder, log, image=bytes(SIZE), **options):
    (folder / "log").write_bytes(log)
    (folder / "image").write_bytes(image)
    exchange.import_log(folder / "log", folder / "image", folder / "imported", 4096, **options)
    return Trace(folder / "imported/run.trace")
