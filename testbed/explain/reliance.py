"""The note on a passing cell whose program relies on more than its syncs ask for. It changes no verdict."""

import tempfile
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from testbed.check.check import Check
from testbed.check.trees import TreeReader
from testbed.crash.crash_points import first_allowed
from testbed.crash.method import CrashResult
from testbed.crash.session import CellSession
from testbed.disk.crash_states import CrashState
from testbed.explain.explainer import Explainer
from testbed.explain.explanation import Explanation
from testbed.judge.checkers.registry import PROMISE_OF
from testbed.judge.evidence import Evidence, Observation
from testbed.judge.oracle import Oracle
from testbed.judge.violations import JudgedViolation, LocatedAnomaly
from testbed.results import SCHEDULE_NAMES
from testbed.spaces import posix
from testbed.spaces.space import witness_of
from testbed.store.cell_folder import BASELINE_TRACE, CellFolder
from testbed.syscalls import posix_trace
from testbed.syscalls.patch import Step, patch
from testbed.syscalls.posix_trace import PosixCrashModel
from testbed.workload import remote

# Of the cell's time, after which no further tree is tried. Explaining a failure takes as long again.
_SHARE = 0.1


class Reliance:
    """Checks the trees in which only what was synced survives. It counts its own `checks`."""

    def __init__(self, session: CellSession, is_exhaustive: bool = False) -> None:
        """`is_exhaustive` says that the cell has decided every crash state of its real filesystem."""
        self.checks, self._real = 0, session
        self._is_proven = is_exhaustive and session.cell.schedules == SCHEDULE_NAMES
        self._stop_at = time.monotonic() + _SHARE * (time.monotonic() - session.started)
        self._seen: dict[tuple[tuple[Step, ...], str | None], Observation] = {}
        if (after_setup := session.prepared.baseline.after_setup) and not session.cell.destination:
            self._seen[(), None] = after_setup

    def note(self) -> str | None:
        """Raises `Inconclusive` if the calls do not tell enough to build the model."""
        with tempfile.TemporaryDirectory() as scratch:
            session, model = self._on_posix(CellFolder(Path(scratch)))
            for cuts, state in _states(session, model):
                failure = self._failure(session, model, cuts, state)
                if failure and (note := self._explained(session, failure)):
                    return note
                if self.checks and time.monotonic() > self._stop_at:
                    break
        return None

    def _on_posix(self, folder: CellFolder) -> tuple[CellSession, PosixCrashModel]:
        real, name = self._real, BASELINE_TRACE
        record, start = posix.require_calls(real.folder.record(name)), real.folder.base(name)
        states = posix.states_of(TreeReader(real.recovery.mounted, record, start), real.cell.disk.sector)
        posix_trace.write(states, record, real.folder.trace(name), folder.trace_path(name))
        model, oracle = (
            PosixCrashModel(folder.trace(name), states, start),
            Oracle(real.oracle.gate, real.oracle.method),
        )
        oracle.add_trace(name, model.trace, real.prepared.baseline)
        return replace(real, folder=folder, oracle=oracle, spaces={name: posix.Posix(model)}), model

    def _failure(
        self, session: CellSession, model: PosixCrashModel, cuts: list[int], state: CrashState
    ) -> Explanation | None:
        steps, oracle = patch(model.states.calls.base, model.tree(state)), session.oracle
        for cut in cuts:
            scenario = next(
                s for s in remote.scenarios(session.cell, model.trace) if s.first <= cut <= s.last
            )
            if (identity := (tuple(steps), scenario.name)) not in self._seen:
                self.checks += 1
                self._seen[identity] = session.recovery.check(
                    Check(model.files_disk, scenario, steps, runs_fsck=False)
                ).observation
            seen = self._seen[identity]
            for anomaly in oracle.anomalies(BASELINE_TRACE, seen, cut):
                if oracle.is_promised(anomaly.kind) and PROMISE_OF[anomaly.kind] != "accountable":
                    violation = JudgedViolation(
                        [LocatedAnomaly(0, BASELINE_TRACE, 0, anomaly)], True, True, 0
                    )
                    return Explanation(violation, cut, witness_of(state, scenario), seen, anomaly)
        return None

    def _explained(self, session: CellSession, one: Explanation) -> str | None:
        """There is a note only if an experiment shows which sync is missing."""
        explainer = Explainer(session, CrashResult(Evidence(session.cell.crash.method)))
        explainer.find_causes([one])
        self.checks += explainer.checks
        if not one.cause or not one.cause.missing_syncs:
            return None
        filesystem, seen = (
            session.cell.filesystem.type,
            session.oracle.describe(one.anomaly, one.trace, one.seen, one.cut),
        )
        here = f"Here {filesystem} provides that" + (
            "" if self._is_proven else " in each crash state that was tried"
        )
        return (
            f"The program relies on more than it asks for: {one.why()[0]}. {here}, but "
            f"POSIX does not promise it. On the model filesystem posix, {seen}. To be safe on any filesystem, "
            f"{one.cause.advice}."
        )


def _states(session: CellSession, model: PosixCrashModel) -> Iterator[tuple[list[int], CrashState]]:
    """For each stretch between syncs: the crash points at which to judge its tree. Those with a promise come first."""
    history = session.oracle.histories[BASELINE_TRACE]
    first = first_allowed(session.cell.crash.after, model.trace)
    promises = {cut for cut, mark in history.marks if mark.verb == "ack" or cut == first}
    later = []
    for epoch in model.epochs_within(first, model.last_cut):
        state = model.dropped(epoch.last)
        cuts = [cut for cut in range(epoch.first, epoch.last + 1) if cut in promises]
        if cuts := [cut for cut in cuts if model.fingerprint(state) != model.fingerprint(CrashState(cut))]:
            yield cuts, state
        # If all before the last sync is safe, the real filesystem has had this tree too.
        elif model.fingerprint(state) != model.fingerprint(CrashState(epoch.first)):
            later.append(([epoch.last], state))
    yield from later
