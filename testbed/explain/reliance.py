"""The notes on what a program relies on: orders that its filesystem keeps, and that no sync has asked for.

They change no verdict.
"""

import tempfile
from collections.abc import Iterator
from pathlib import Path

from testbed.crash.method import CrashResult
from testbed.crash.session import CellSession
from testbed.explain import elsewhere
from testbed.explain.explainer import Explainer
from testbed.explain.explanation import Explanation
from testbed.explain.model_failures import Failure, failures, on_a_model
from testbed.judge.evidence import Evidence
from testbed.judge.violations import JudgedViolation, LocatedAnomaly
from testbed.spaces.followed import Followed
from testbed.spaces.space import witness_of
from testbed.store.cell_folder import BASELINE_TRACE, CellFolder

_MOST_EXPLAINED = 12


class Reliance:
    """For one cell on a real filesystem. It counts its own `checks`."""

    def __init__(self, session: CellSession, found: CrashResult) -> None:
        self.checks = 0
        self._session = session
        self._found = found

    def notes(self) -> Iterator[str]:
        """Raises `Inconclusive` if the calls do not tell enough to build a model."""
        session, evidence = self._session, self._found.evidence
        kinds = {one.kind for one in session.oracle.violations(evidence) if one.promised}
        if (kinds and not self._found.followed) or session.cell.may_keep_power:
            return
        followed = self._found.followed or Followed(
            session.recovery, session.folder, BASELINE_TRACE, session.folder.base(BASELINE_TRACE)
        )
        before = followed.checks.recoveries
        try:
            with tempfile.TemporaryDirectory() as scratch:
                folder = CellFolder(Path(scratch))
                relied_on = (
                    [] if kinds else list(self._missing_syncs(on_a_model(session, followed, (), folder)))
                )
                yield from relied_on
                if self._found.followed:
                    yield from elsewhere.notes(session, followed, kinds, folder)
        finally:
            self.checks += followed.checks.recoveries - before

    def _missing_syncs(self, on_posix: CellSession) -> Iterator[str]:
        """One note for each place in the program at which an experiment shows that a sync is missing."""
        first: dict[object, Failure] = {}
        for failure in failures(on_posix):
            first.setdefault((failure.anomaly.kind, failure.site), failure)
        explanations = list(map(_unexplained, first.values()))[:_MOST_EXPLAINED]
        if not explanations:
            return
        explainer = Explainer(on_posix, CrashResult(Evidence(on_posix.cell.crash.method)))
        explainer.find_causes(explanations, each_in_full=True)
        self.checks += explainer.checks
        by_finding = {
            one.finding: one for one in reversed(explanations) if one.cause and one.cause.missing_syncs
        }
        for one in sorted(by_finding.values(), key=lambda one: one.cut):
            yield self._worded(on_posix, one)

    def _worded(self, on_posix: CellSession, one: Explanation) -> str:
        assert one.cause
        cell, evidence = self._session.cell, self._found.evidence
        is_proven = "any-order" in cell.schedules and self._session.oracle.is_exhaustive(evidence)
        kinds = " with ".join(dict.fromkeys(filesystem.type for filesystem in cell.filesystems))
        seen = on_posix.oracle.describe(one.anomaly, one.trace, one.seen, one.cut)
        return (
            f"The program relies on more than it asks for: {one.why()[0]}. Here {kinds} provides that"
            f"{'' if is_proven else ' in each crash state that was tried'}, but POSIX does not promise it. On the "
            f"model filesystem posix, {seen}. To be safe on any filesystem, {one.cause.advice}."
        )


def _unexplained(one: Failure) -> Explanation:
    violation = JudgedViolation([LocatedAnomaly(0, one.trace, 0, one.anomaly)], True, True, 0)
    return Explanation(violation, one.cut, witness_of(one.state, one.scenario), one.seen, one.anomaly)
