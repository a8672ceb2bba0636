"""Explaining one cell's violations: shrink each crash state, find its cause by experiment, and find the line."""

import posixpath
import tempfile
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from testbed.base.processes import ToolFailed
from testbed.check.trees import TreeReader
from testbed.crash.method import CrashResult
from testbed.crash.session import CellSession
from testbed.disk.crash_states import BlockCrashModel
from testbed.explain import details, dropped, fault_story, kernel_action, story
from testbed.explain.causes import registry
from testbed.explain.context import TraceContext, ViolationContext
from testbed.explain.disk_inspector import DiskInspector, Unknown
from testbed.explain.experiments import Recoveries, path_of
from testbed.explain.explanation import Explanation
from testbed.explain.shrinking import WitnessShrinker
from testbed.explain.sources.locator import Locator, Source
from testbed.judge.checkers.registry import PROMISE_OF
from testbed.store import schema
from testbed.syscalls.record import Record, RecordedCall
from testbed.syscalls.wording import describe, error_of

# Checks for experiments, in each cell: as many as exploration made, and at least these.
_MIN_CHECKS = 40
_CALLS_BEFORE_A_CRASH = 12  # that get their source lines ahead of the rest


class Explainer:
    """Fills in the explanations of confirmed violations. It counts its own `checks`, and keeps its own `notes`."""

    def __init__(self, session: CellSession, result: CrashResult, locator: Locator | None = None) -> None:
        self.notes: list[str] = []
        self._session, self._result = session, result
        self._locator = locator
        self._space = cache(session.space)
        self._record = cache(lambda trace: self._space(trace).record())
        self._shrinker = WitnessShrinker(session, result, self._space)
        self._recoveries: list[Recoveries] = []
        self._firsts: list[Explanation] = []  # of each kind; no budget keeps these from their experiments

    @property
    def checks(self) -> int:
        return self._shrinker.checks + self._experiments

    @property
    def _budget(self) -> int:
        return max(_MIN_CHECKS, self._result.coverage.checks)

    @property
    def _experiments(self) -> int:
        return sum(one.checks for one in self._recoveries)

    def explain(self, explanations: Sequence[Explanation]) -> None:
        """Each is changed in place, so an error leaves what was found before it."""
        confirmed = [one for one in explanations if one.violation.confirmed and one.witness]
        confirmed.sort(key=lambda one: not one.violation.promised)
        for one in confirmed:
            self._session.working(f"shrinking {one.violation.kind}")
            if is_first := all(one.violation.kind != other.violation.kind for other in self._firsts):
                self._firsts.append(one)
            self._shrinker.shrink(one, first_of_its_kind=is_first)
        self.find_causes(confirmed)

    def find_causes(self, confirmed: Sequence[Explanation], each_in_full: bool = False) -> None:
        """For the crash states as they are. With `each_in_full`, they do not share one budget of checks."""
        self._firsts += confirmed if each_in_full else []
        with tempfile.TemporaryDirectory() as scratch:
            locator = self._locator or Locator(self._session.cell, Path(scratch), self._session.cancellation)
            for trace in dict.fromkeys(one.trace for one in confirmed):
                self._session.working("explaining")
                self._explain_trace(trace, [one for one in confirmed if one.trace == trace], locator)

    def _context(self, trace: str, explanations: Sequence[Explanation]) -> tuple[TraceContext, DiskInspector]:
        session, space = self._session, self._space(trace)
        model, record = space.model, self._record(trace)
        inspector = DiskInspector(session.recovery, model)
        self._recoveries.append(Recoveries(session.recovery, space))
        recorded = self._why_no_calls(record) or _with_reader(session, inspector, model, record, explanations)
        history = session.oracle.histories.get(trace) or session.oracle.for_a_later_life().add_trace(
            trace, model.trace, session.prepared.baseline
        )
        return TraceContext(session, space, history, self._recoveries[-1], recorded), inspector

    def _explain_trace(self, trace: str, explanations: list[Explanation], locator: Locator) -> None:
        shared, inspector = self._context(trace, explanations)
        space, model, record = shared.space, shared.model, self._record(trace)
        crash = explanations[0].first_crash
        first_trace, first_inspector = self._context(crash.trace, []) if crash else (None, None)
        has_disk = space.traits.has_disk
        held = dropped.identify(model, inspector, explanations) if has_disk else [{} for _ in explanations]
        # Violations of one crash state come together, so that its files are read once.
        for one, sectors in sorted(zip(explanations, held, strict=True), key=lambda pair: pair[0].cut):
            one.dropped, one.outage = dropped.as_writes(model, one.cut, sectors), model.trace.layout.outage
            if record and (schedule := one.violation.first.schedule):
                one.kernel_action = kernel_action.sentence(schedule, record, model.trace, one.cut)
            if (restart := shared.history.restart) and not shared.history.strike:
                one.story = list(story.sentences(restart, model.trace, record, one.cut, one.seen.stuck))
            # For a remote action, the anomaly already says what happened.
            if PROMISE_OF[one.violation.kind] != "accountable":
                is_first = any(one is first for first in self._firsts)
                context = ViolationContext(
                    shared, one, sectors, self._budget - (0 if is_first else self._experiments), first_trace
                )
                one.cause = registry.diagnose(context)
                one.files = details.files(context.compared, one.cause) if context.compared else []
        if crash and first_inspector and (first_record := self._record(crash.trace)):
            self._add_calls(crash.trace, first_record, explanations, first_inspector, locator)
        if record:
            self._add_calls(trace, record, explanations, inspector, locator)
        for one in explanations:
            if one.cause and record:
                one.steps = details.steps(one.cause, model.trace, one.cut, one.sources)
            if shared.history.strike:
                struck = self._record(crash.trace) if crash else record
                one.story = list(
                    fault_story.sentences(shared.history, struck, one.sources, one.cut, one.seen.stuck)
                )

    def _why_no_calls(self, record: Record | None) -> Unknown | None:
        evidence = self._result.evidence
        if evidence.baseline.imported:
            return Unknown("the trace was not made by a run of the workload, so there are no calls to read")
        if evidence.nondeterministic:
            return Unknown("recovery is not deterministic, so no experiment would show anything")
        if not record or not record.has_results:
            why = self._session.prepared.why_not_traced
            return Unknown("the workload's calls could not be traced" + (f" ({why})" if why else ""))
        return None

    def _add_calls(
        self,
        trace: str,
        record: Record,
        explanations: list[Explanation],
        inspector: DiskInspector,
        locator: Locator,
    ) -> None:
        """Find where the calls were made, and store them for reports."""
        model = self._space(trace).model
        shown = [one for one in record.calls.values() if error_of(one) != "ENOENT" and not one.call.is_close]
        blamed = [one.cause.call for one in explanations if one.cause and one.cause.call]
        blamed += (call for one in explanations if one.cause for call in one.cause.remarks)
        blamed += (sync.after for one in explanations if one.cause for sync in one.cause.missing_syncs)
        blamed = [one for one in blamed if record.calls.get(one.call.id) is one]  # others are of another life
        lead_ups = (
            [c for c in shown if c.had_begun(one.cut)][-_CALLS_BEFORE_A_CRASH:] for one in explanations
        )
        sources: dict[RecordedCall, Source] = {}
        try:
            with inspector.mounted(model.files_disk) as guest:
                sources = locator.locate(
                    record, [*blamed, *(c for calls in lead_ups for c in calls), *shown], guest.files
                )
        except (Unknown, ToolFailed) as error:
            self.notes.append(f"The source lines of the calls could not be found: {error}")
        for one in explanations:
            if one.cause:
                one.sources = {**one.sources, **sources}
        self._session.folder.save_calls(trace, [_stored(one, sources.get(one)) for one in shown])


def _with_reader(
    session: CellSession,
    inspector: DiskInspector,
    model: BlockCrashModel,
    record: Record | None,
    explanations: Sequence[Explanation],
) -> tuple[Record, TreeReader]:
    """Where each violation is about one path, no other file needs to be read."""
    assert record
    keys = [one.violation.key for one in explanations]
    by_path = (
        session.oracle.keys_are_paths and None not in keys and not any(one.restart for one in explanations)
    )
    only = {posixpath.basename(path_of(key)) for key in keys if key} if by_path else set()
    return record, TreeReader(inspector.mounted, record, model.files_disk, only)


def _stored(one: RecordedCall, source: Source | None) -> schema.Call:
    return schema.Call(
        (one.returned or one.call).cut, one.call.name, describe(one), source.place if source else None
    )
