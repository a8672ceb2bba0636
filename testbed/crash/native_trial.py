"""Before `--native` is used in a cell, the host must recover the baseline's two trees as the guest did."""

import logging

from testbed.check import native
from testbed.crash.session import CellSession
from testbed.store.cell_folder import BASELINE_TRACE
from testbed.workload import remote

_log = logging.getLogger(__name__)

_WORTH_SAYING_SECONDS = 60


def run(session: CellSession) -> None:
    use = session.guest.native
    if use.is_wanted and session.cell.workload.after_a_crash:
        session.working("trying recovery on the host")
        use.why_off = _difference(session)
        use.is_on, use.recoveries = use.why_off is None, 0


def _difference(session: CellSession) -> str | None:
    prepared, cell = session.prepared, session.cell
    if not prepared.final:
        return "its trace was imported"
    untouched = remote.Scenario(None, 0, 0, lambda: remote.fresh(cell))
    at_the_end = remote.at_the_end(cell, session.folder.trace(BASELINE_TRACE))[0]
    trials = [
        (prepared.base, untouched, prepared.baseline.after_setup),
        (prepared.final, at_the_end, prepared.baseline.after_run),
    ]
    for disk, scenario, due in trials:
        if not (copy := session.recovery.copy_of(disk)):
            return f"/data holds over {native.LARGEST_TREE >> 20} MiB"
        if not (found := native.recover(session.guest, None, copy.steps, scenario, session.recovery.timeout)):
            return session.guest.native.last_mishap
        if (seen := found[0].observation) != due:
            said = f" ({seen.detail.splitlines()[-1].rstrip('.')})" if seen.detail else ""
            return f"even with no crash, recovery gives something else on the host{said}"
    return None


def suggest(session: CellSession, seconds: float) -> None:
    """`seconds` went into recoveries that could have run on the host."""
    guest = session.guest
    is_slow = seconds >= _WORTH_SAYING_SECONDS and not guest.native.is_wanted
    if is_slow and guest.launcher.accelerator == "tcg" and guest.launcher.can_run_on_the_host:
        _log.info(
            f"{session.cell.name}: {seconds:.0f} s went into recoveries under emulation. "
            "--native would run those on the host, and save most of that time"
        )
