"""The steps for one cell: shrink each violation, trace the workload, and name each cause."""

from functools import cache, partial

from testbed.base.text import printable
from testbed.crash.replay import first_cut
from testbed.crash.session import CONTROL_TRACE, Study
from testbed.disk.crash_states import BlockCrashModel, CrashState
from testbed.errors import GuestLost, Inconclusive
from testbed.explain import dropped, tracing
from testbed.explain.alignment import Alignment
from testbed.explain.causes import faults, rules, sentences
from testbed.explain.context import Case, Traced
from testbed.explain.disk_inspector import Looks
from testbed.judge import verdict
from testbed.judge.evidence import Observation
from testbed.judge.records import PROMISE_OF, Breach, breaches, describe
from testbed.judge.verdict import Judgement, Showing
from testbed.results import Violation, Witness
from testbed.search import shrink
from testbed.search.shrink import Candidate, Oracle, Shrinker
from testbed.store import calls
from testbed.syscalls.changes import Changes
from testbed.trace.format import Trace
from testbed.workload import capture, remote

# Real checks for shrinking, in each cell: a few, and more where exploration was long too.
_CHECKS, _MAX_CHECKS, _EXPLORED_PER_CHECK = 8, 64, 50
_NEVER_SAFE = ("unwritten", "unsynced", "unflushed")


class Inquiry:
    def __init__(self, study: Study, judgement: Judgement) -> None:
        self._study = study
        pairs = zip(judgement.violations, judgement.showings, strict=True)
        self._found = [(v, showings[0]) for v, showings in pairs if v.confirmed and v.state]
        self._in_one_crash = {
            (s.breach.kind, s.breach.key) for all_ in judgement.showings for s in all_ if s.execution == 0
        }
        self._classes = {(r.key, r.value): r.durability for r in judgement.records}
        self._checks = min(_MAX_CHECKS, _CHECKS + study.coverage.checks // _EXPLORED_PER_CHECK)
        self._model = cache(partial(capture.load_model, study.folder))
        self._retraces: dict[bool, tracing.Retrace | str] = {}

    def run(self) -> None:
        kinds = set()
        for violation, showing in sorted(self._found, key=lambda pair: not pair[0].promised):
            self._study.say(f"shrinking {violation.kind}")
            self._shrink(violation, showing, searching=violation.kind not in kinds)
            kinds.add(violation.kind)
        for trace in dict.fromkeys(violation.trace for violation, _ in self._found):
            self._study.say("explaining")
            self._explain(trace, [violation for violation, _ in self._found if violation.trace == trace])

    def _shrink(self, violation: Violation, showing: Showing, searching: bool) -> None:
        """Only the first violation of each kind is searched with real checks; the rest take what is known."""
        study, witness, model = self._study, violation.state, self._model(violation.trace)
        assert witness
        state = shrink.at_the_cut(model, CrashState(witness.upto, witness.changes), violation.cut)
        best = Candidate(violation.cut, dict(state.changes), study.evidence.observations[showing.observation])
        if study.cell.crash.method != "kill" and study.coverage.inference != "discarded":
            budget = 0 if best.seen.timed_out else self._checks if searching else min(1, self._checks)
            shrinker = Shrinker(model, self._oracle(violation, showing), best, budget)
            best = shrinker.run(self._earliest(violation))
            self._checks = max(0, self._checks - (budget - shrinker.checks))
        breach = self._breach(violation, best.seen, best.cut)
        if breach and (best.state == state or model.is_legal(best.state, best.cut)):
            violation.cut, violation.state = best.cut, _witness(witness, best.state)
            violation.explanation = describe(study.histories[violation.trace], best.seen, breach, best.cut)
            violation.detail = best.seen.detail if violation.key is None else ""

    def _oracle(self, violation: Violation, showing: Showing) -> Oracle:
        study, witness, model = self._study, violation.state, self._model(violation.trace)
        assert witness
        explored = showing.execution == len(study.evidence.executions) - 1

        def recall(state: CrashState) -> Observation | None:
            number = study.recall(_witness(witness, state), state.upto) if explored else None
            return None if number is None else study.evidence.observations[number]

        return Oracle(
            recall,
            lambda state: study.check_state(model, _witness(witness, state)).observation,
            lambda seen, cut: self._breach(violation, seen, cut) is not None,
        )

    def _breach(self, violation: Violation, seen: Observation, cut: int) -> Breach | None:
        history = self._study.histories[violation.trace]
        found = breaches(history, seen, [(cut, cut)], verdict.is_strict(self._study.evidence, history))
        return next((b for b in found if (b.kind, b.key) == (violation.kind, violation.key)), None)

    def _earliest(self, violation: Violation) -> int:
        """A live crash keeps its cut. A loss cannot come before its ack."""
        cell, trace = self._study.cell, self._model(violation.trace).trace
        if cell.crash.method != "replay":
            return violation.cut
        assert violation.state
        scenario = next(s for s in remote.scenarios(cell, trace) if s.name == violation.state.scenario)
        records = self._study.histories[violation.trace].by_key.get(violation.key or "", [])
        acks = [
            r.alive[0] for r in records if r.alive[0] <= violation.cut and violation.kind in ("lost", "hole")
        ]
        return max(scenario.first, first_cut(cell.crash.after, trace), *acks)

    def _explain(self, trace: str, violations: list[Violation]) -> None:
        study, model = self._study, self._model(trace)
        looks, traced = Looks(study, model), self._traced(trace, model)
        for violation, held in zip(violations, dropped.describe(model, looks, violations), strict=True):
            assert violation.state
            case = Case(study.cell, violation, model, study.histories[trace], looks, held, traced)
            parts = [violation.explanation]
            if PROMISE_OF[violation.kind] != "accountable":  # there, the judge's sentence is the whole story
                in_one_crash = (violation.kind, violation.key) in self._in_one_crash
                cause = rules.diagnose(case, self._was_never_safe(case), in_one_crash)
                violation.cause = cause.name
                violation.source = _source(cause.call.source) if cause.call else None
                parts.append(cause.sentence + (f" (at {violation.source})" if violation.source else ""))
            if violation.dropped:
                parts.append(sentences.crash(len(violation.state.changes), violation.dropped))
            violation.explanation = ". ".join(parts)

    def _was_never_safe(self, case: Case) -> bool:
        record = case.record
        lacking = case.violation.kind in ("lost", "hole")
        return bool(
            lacking
            and record
            and record.ack
            and (record.ack == case.cut or self._classes.get((record.key, record.value)) in _NEVER_SAFE)
        )

    def _traced(self, trace: str, model: BlockCrashModel) -> Traced | str:
        if self._study.evidence.imported or faults.has_second_crash(model):
            return "the trace was not made by a run of the workload, so there are no calls to read"
        errors = faults.failed_request(model, model.last_cut) is not None
        if errors not in self._retraces:
            self._retraces[errors] = self._retrace(model, errors)
        if isinstance(second := self._retraces[errors], str):
            return second
        alignment = Alignment(model.trace, second)
        placed = zip(alignment.cuts, second.calls, strict=False)
        shown = [
            calls.Call(cut, c.name, c.text, _source(c.source)) for cut, c in placed if c.is_worth_showing
        ]
        calls.save(self._study.folder, trace, shown)
        return Traced(Changes(second.before, second.calls), alignment, second.final)

    def _retrace(self, model: BlockCrashModel, errors: bool) -> tracing.Retrace | str:
        """One traced execution serves every trial, as each is the start of the same workload."""
        study = self._study
        needed = max(sum(cut <= v.cut for cut, _ in study.histories[v.trace].marks) for v, _ in self._found)
        control = Trace(capture.trace_path(study.folder, CONTROL_TRACE))
        try:
            return tracing.retrace(study, control, model.base, needed, errors)
        except (Inconclusive, GuestLost) as error:
            study.checker.discard_guest()
            study.notes.append(f"The workload's calls could not be traced: {error}")
            return "the workload's calls could not be traced"


def _witness(like: Witness, state: CrashState) -> Witness:
    return like.model_copy(update={"upto": state.upto, "changes": dict(state.changes)})


def _source(source: str | None) -> str | None:
    return printable(source).replace("\n", " ")[-200:] if source else None
