"""Explaining one cell's violations: shrink each crash state, trace the workload, and name each cause."""

from collections.abc import Sequence
from functools import cache

from testbed.crash.crash_points import first_allowed
from testbed.crash.method import CrashResult
from testbed.crash.session import CellSession
from testbed.disk.crash_states import BlockCrashModel, CrashState
from testbed.errors import GuestLost, Inconclusive
from testbed.explain import dropped, kernel_action, tracing
from testbed.explain.alignment import Alignment, ExactAlignment, RetracedAlignment
from testbed.explain.causes import registry, sentences
from testbed.explain.context import Traced, ViolationContext
from testbed.explain.disk_inspector import DiskInspector, Unknown
from testbed.explain.explanation import Explanation
from testbed.judge.anomaly import PROMISE_OF
from testbed.judge.evidence import Observation
from testbed.results import RecordResult, Witness
from testbed.search.shrink import Candidate, Shrinker, ShrinkTest, at_the_cut
from testbed.store import schema
from testbed.syscalls import recorded
from testbed.syscalls.changes import Changes
from testbed.syscalls.record import Record
from testbed.syscalls.strace import Syscall
from testbed.trace import disk_faults
from testbed.workload import remote
from testbed.workload.recovery import state_of

# Real checks for shrinking, in each cell: a few, and more where exploration was long too.
_MIN_CHECKS, _MAX_CHECKS, _EXPLORED_PER_CHECK = 8, 64, 50


class Explainer:
    """Fills in the explanations of confirmed violations. It counts its own `checks`, and keeps its own `notes`."""

    def __init__(self, session: CellSession, result: CrashResult, records: Sequence[RecordResult]) -> None:
        self.checks = 0
        self.notes: list[str] = []
        self._session, self._result, self._oracle = session, result, session.oracle
        self._classes = {(record.key, record.value): record.durability for record in records}
        self._checks_left = min(_MAX_CHECKS, _MIN_CHECKS + result.coverage.checks // _EXPLORED_PER_CHECK)
        self._model = cache(session.folder.crash_model)
        self._retraces: dict[bool, tracing.Retrace | Unknown] = {}  # by whether an error was injected

    def explain(self, explanations: Sequence[Explanation]) -> None:
        """Each is changed in place, so an error leaves what was found before it."""
        confirmed = [one for one in explanations if one.violation.confirmed and one.witness]
        kinds = set()
        for one in sorted(confirmed, key=lambda one: not one.violation.promised):
            self._session.working(f"shrinking {one.violation.kind}")
            self._shrink(one, first_of_its_kind=one.violation.kind not in kinds)
            kinds.add(one.violation.kind)
        histories = self._oracle.histories
        marks = max(
            (sum(cut <= one.cut for cut, _ in histories[one.trace].marks) for one in confirmed), default=0
        )
        for trace in dict.fromkeys(one.trace for one in confirmed):
            self._session.working("explaining")
            self._find_causes(trace, [one for one in confirmed if one.trace == trace], marks)

    def _shrink(self, one: Explanation, first_of_its_kind: bool) -> None:
        """Only the first violation of each kind is searched with real checks; the rest take what is known."""
        assert one.witness
        model = self._model(one.trace)
        state = at_the_cut(model, state_of(one.witness), one.cut)
        best = Candidate(one.cut, dict(state.changes), one.seen)
        if not self._oracle.method.keeps_page_cache and self._result.coverage.inference != "discarded":
            budget = self._checks_left if first_of_its_kind else min(1, self._checks_left)
            budget = 0 if best.seen.timed_out else budget
            shrinker = Shrinker(model, self._shrink_test(one, one.witness), best, budget)
            best = shrinker.run(self._earliest(one, one.witness))
            self._checks_left = max(0, self._checks_left - (budget - shrinker.checks))
        anomaly = self._oracle.find(one.anomaly.subject, one.trace, best.seen, best.cut)
        if anomaly and (best.state == state or model.is_legal(best.state, best.cut)):
            one.cut, one.seen, one.anomaly = best.cut, best.seen, anomaly
            one.witness = _with_state(one.witness, best.state)

    def _shrink_test(self, one: Explanation, witness: Witness) -> ShrinkTest:
        explored = self._result.lookups.get(one.violation.first.execution)

        def lookup(state: CrashState) -> Observation | None:
            number = explored(_with_state(witness, state), state.upto) if explored else None
            return None if number is None else self._result.evidence.observations[number]

        def check(state: CrashState) -> Observation:
            self.checks += 1
            return self._session.recovery.check_witness(self._model(one.trace), _with_state(witness, state))

        def shows(seen: Observation, cut: int) -> bool:
            return self._oracle.find(one.anomaly.subject, one.trace, seen, cut) is not None

        return ShrinkTest(lookup, check, shows)

    def _earliest(self, one: Explanation, witness: Witness) -> int:
        """The first crash point worth trying. A live crash keeps its own, and a loss cannot come before its ack."""
        if self._oracle.method.live:
            return one.cut
        cell, trace = self._session.cell, self._model(one.trace).trace
        records = self._oracle.histories[one.trace].by_key.get(one.violation.key or "", [])
        acks = [
            r.alive[0] for r in records if r.alive[0] <= one.cut and one.violation.kind in ("lost", "hole")
        ]
        scenario = remote.scenario_named(cell, trace, witness.scenario)
        first = first_allowed(cell.crash.after, trace)  # `try` also crashes before it
        return max(scenario.first, first if first <= one.cut else 0, *acks)

    def _find_causes(self, trace: str, explanations: list[Explanation], marks_needed: int) -> None:
        model = self._model(trace)
        inspector = DiskInspector(self._session.recovery, model)
        record = self._session.folder.record(trace)
        for one in explanations:
            if record and (schedule := one.violation.first.schedule):
                one.kernel_action = kernel_action.sentence(schedule, record, model.trace, one.cut)
        traced = self._traced(trace, model, record, marks_needed)
        for one, held in zip(explanations, dropped.identify(model, inspector, explanations), strict=True):
            one.dropped = dropped.as_writes(model, one.cut, held)
            # For a remote action, the anomaly already says what happened.
            if PROMISE_OF[one.violation.kind] != "accountable":
                context = ViolationContext(
                    cell=self._session.cell,
                    method=self._oracle.method,
                    explanation=one,
                    model=model,
                    history=self._oracle.histories[trace],
                    classes=self._classes,
                    inspector=inspector,
                    held=held,
                    traced=traced,
                )
                one.cause = registry.diagnose(context)

    def _traced(
        self, trace: str, model: BlockCrashModel, record: Record | None, marks_needed: int
    ) -> Traced | Unknown:
        """The workload's system calls, placed on this trace. They are saved for reports too."""
        if self._result.evidence.baseline.imported or disk_faults.has_power_cut(model.trace):
            return Unknown("the trace was not made by a run of the workload, so there are no calls to read")
        errors = bool(disk_faults.failed_requests(model.trace))
        if errors not in self._retraces:  # one serves every trial, as each is the start of the same workload
            self._retraces[errors] = self._retrace(model, marks_needed, errors)
        if isinstance(second := self._retraces[errors], Unknown):
            return second
        calls: Sequence[Syscall] = second.calls
        alignment: Alignment
        if record and (placed := recorded.syscalls(record)):
            recorded.add_sources(placed, second.calls)
            calls, alignment = placed, ExactAlignment(model.trace, placed)
        else:
            alignment = RetracedAlignment(model.trace, second)
        shown = [
            schema.Call(cut, call.name, call.text, sentences.source_of(call))
            for cut, call in zip(alignment.cuts, calls, strict=False)
            if call.is_worth_showing
        ]
        self._session.folder.save_calls(trace, shown)
        return Traced(Changes(second.before, calls), alignment, second.final)

    def _retrace(self, model: BlockCrashModel, marks_needed: int, errors: bool) -> tracing.Retrace | Unknown:
        try:
            return tracing.retrace(self._session, model.base, marks_needed, errors)
        except (Inconclusive, GuestLost) as error:
            self._session.guest.discard()
            self.notes.append(f"The workload's calls could not be traced: {error}")
            return Unknown("the workload's calls could not be traced")


def _with_state(witness: Witness, state: CrashState) -> Witness:
    return witness.model_copy(update={"upto": state.upto, "changes": dict(state.changes)})
