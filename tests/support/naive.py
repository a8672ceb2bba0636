"""Small random traces, and the disk model written a second time, as plainly as it can be."""

import itertools
import tempfile
from pathlib import Path

from hypothesis import strategies as st

from testbed.disk.crash_state_disk import CrashStateDisk
from testbed.disk.crash_states import BlockCrashModel
from testbed.disk.overlay import Overlay
from testbed.trace.format import Trace, TraceWriter
from testbed.trace.marks import Mark

SECTORS = 4


@st.composite
def small_traces(draw):
    """Sector size, base bytes, and steps. Few byte values, so that contents often repeat."""
    sector = draw(st.sampled_from([512, 4096]))
    half = sector // 2
    base = b"".join(bytes([draw(st.integers(0, 1))]) * sector for _ in range(SECTORS))
    steps = []
    for _ in range(draw(st.integers(0, 9))):
        kind = draw(st.sampled_from(["write"] * 5 + ["zero", "trim", "flush", "ack"]))
        start = draw(st.integers(0, 2 * SECTORS - 1))
        halves = draw(st.integers(1, min(4, 2 * SECTORS - start)))
        fill = draw(st.integers(0, 3)) if kind == "write" else 0
        steps.append((kind, start * half, bytes([fill]) * (halves * half), draw(st.integers(0, 5)) == 5))
    return sector, base, steps


def model_of(sector, base, steps):
    layer = Overlay(len(base), sector)
    layer.write(0, base)
    with tempfile.TemporaryDirectory() as folder:
        writer = TraceWriter(Path(folder) / "trace", len(base), sector)
        for kind, offset, data, fua in steps:
            if kind == "write":
                writer.write(offset, data, fua)
            elif kind in ("zero", "trim"):
                writer.zero(offset, len(data), fua, trim=kind == "trim")
            elif kind == "flush":
                writer.flush()
            else:
                writer.mark(Mark("ack", "key"))
        writer.close()
        return BlockCrashModel(Trace(Path(folder) / "trace"), layer)


def legal_disks(sector, base, steps):
    """For each cut, the set of disks that it may leave."""
    cache = bytearray(base)
    options = [{base[n * sector : (n + 1) * sector]} for n in range(len(base) // sector)]
    by_cut = [{base}]
    for kind, offset, data, fua in steps:
        if kind == "flush":
            options = [{bytes(cache[n * sector : (n + 1) * sector])} for n in range(len(options))]
        elif kind != "ack":
            cache[offset : offset + len(data)] = data
            for n in range(offset // sector, (offset + len(data) - 1) // sector + 1):
                version = bytes(cache[n * sector : (n + 1) * sector])
                options[n] = {version} if fua else options[n] | {version}
        by_cut.append({b"".join(choice) for choice in itertools.product(*options)})
    return by_cut


def disk_of(model, state):
    return CrashStateDisk(model, state).read(0, model.base.size)
