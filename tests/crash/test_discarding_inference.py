"""What survives when inference is discarded. A function of the disk stands in for the guest, to stage the moment."""

import itertools

from support.naive import model_of

from testbed.base.cancellation import Cancellation
from testbed.base.slots import Slots
from testbed.crash.replay import Replay
from testbed.crash.session import Study
from testbed.judge.evidence import Observation
from testbed.plan.loader import cells_of
from testbed.workload import capture
from testbed.workload.recovery import Checked

SAVED = Observation(records=(("key", ""),))


class Recovery:
    """It prints junk on one early state, and other junk each time that a fresh guest looks."""

    def __init__(self, cell):
        self.cell, self._fresh, self._junk = cell, False, itertools.count()

    def discard_guest(self):
        self._fresh = True

    def check(self, disk, scenario, known=None, timeout_factor=1):
        records = [("junk", str(next(self._junk)) if self._fresh else "")] if disk.read(1024, 512)[0] else []
        records += SAVED.records if disk.read(0, 512)[0] else []
        self._fresh = False
        return Checked(Observation(records=tuple(records)))


def test_a_loss_that_was_only_inferred_is_not_forgotten(tmp_path, monkeypatch):
    def write(sector, byte):
        return "write", sector * 512, bytes([byte]) * 512, False

    flush, ack = ("flush", 0, b"", False), ("ack", 0, b"", False)
    # The noise keeps the audit's sample away from the one state that loses the record, which is not a basic one.
    noise = [step for byte in range(2, 200) for step in (write(1, byte), flush)]
    steps = [write(2, 9), flush, write(2, 0), flush, *noise, write(0, 1), write(1, 1), flush, ack]
    model = model_of(512, bytes(2048), [*steps, write(0, 0), write(0, 1), flush])
    monkeypatch.setattr(capture, "load_model", lambda *_: model)
    tables = {
        "workload": {"run": "x", "recover": "x"},
        "gate": {"promises": "durable"},
        "crash": {"checks": 0},
    }
    study = Study(Recovery(cells_of(tables, tmp_path)[0]), tmp_path, Slots(), Cancellation())
    study.evidence.base = Observation()
    study.add_history("run", model.trace)
    assert study.passes_control(Checked(SAVED))
    Replay(study).run()
    assert study.coverage.inference == "discarded"
    assert study.judgement().verdict == "fail"
