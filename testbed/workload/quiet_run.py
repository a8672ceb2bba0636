"""The first execution of `run`. It shows whether and how the supervisor can follow this workload."""

from dataclasses import dataclass
from functools import partial
from typing import get_args

from testbed.disk.overlay import Overlay
from testbed.errors import HostError
from testbed.store.cell_folder import BASELINE_TRACE, CellFolder
from testbed.workload import capture
from testbed.workload.capture import Capture, PastRunTimeout
from testbed.workload.cell_guest import CellGuest
from testbed.workload.schedules import QUIET, Activity, Method
from testbed.workload.supervision import Obstacle, Setting


@dataclass(frozen=True)
class Supervised:
    """The setting that worked, and what the workload did under it."""

    setting: Setting
    activity: Activity


def run(guest: CellGuest, base: Overlay, folder: CellFolder) -> tuple[Capture, Supervised | None, str]:
    """Under the supervisor if the cell has schedules; or else without it, and then the text says why."""

    def captured(setting: Setting | None) -> Capture:
        return guest.retrying(partial(capture.run_to_the_end, guest, base, folder, BASELINE_TRACE, setting))

    if not guest.cell.schedules:
        return captured(None), None, ""
    try:
        program = guest.launcher.supervisor()
    except HostError as error:
        return captured(None), None, str(error).partition("\n")[0].rstrip(".:")
    obstacles = []
    for method in get_args(Method):
        try:
            done = captured(setting := Setting(program, method, QUIET))
        except (Obstacle, PastRunTimeout) as error:
            guest.discard()
            if isinstance(error, PastRunTimeout):
                obstacles.append("under it, run takes longer than run_timeout")
                break
            obstacles.append(str(error))
        else:
            assert done.supervision
            return done, Supervised(setting, done.supervision.activity), ""
    folder.drop_record(BASELINE_TRACE)
    return captured(None), None, ", and ".join(dict.fromkeys(obstacles))
