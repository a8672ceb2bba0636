"""Making the second run of a stored trace again, on any disk."""

import tempfile
from pathlib import Path

from testbed.capture.later_lives import GoingOn, Past, SecondRun
from testbed.crash.restart.lived import Lived, Runner
from testbed.disk.overlay import Overlay
from testbed.judge.evidence import Observation
from testbed.judge.steps import STATE_KEY
from testbed.store.cell_folder import CellFolder
from testbed.trace.format import Trace
from testbed.trace.restart import Restart
from testbed.workload import remote


def again(runner: Runner, trace: Trace, restart: Restart, disk: Overlay) -> Lived:
    """Raises `Abandoned` if recovery fails there. The folder of the result is gone."""
    after_setup = runner.baseline.after_setup or Observation()
    state = (after_setup.values | restart.recovered).get(STATE_KEY)
    dues = {state: restart.due} if state and restart.due else {}
    second = SecondRun(
        after_setup, runner.oracle.is_judged, dues, restart.stops_at_errors, restart.preparing_steps
    )
    said = [one for event in trace.events[: restart.at - 1] if (one := event.mark or event.note)]
    past = Past(said, remote.at_the_restart(runner.recovery.cell, trace, restart))
    with tempfile.TemporaryDirectory() as scratch:
        return runner.live(
            GoingOn(past=past, second=second, step=restart.step), disk, CellFolder(Path(scratch))
        )
