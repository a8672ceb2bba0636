"""`[crash] second_crashes`: the power goes again, while the guest recovers from the first cut.

Each recovery gets a trace that tells the whole story: the run up to the first cut; the writes that turn the
disk into the crash state, and a flush; then all that repair, mount, `recover` and unmount wrote. Only the cuts
of that last part are explored. No mark follows the first cut, so they are judged by what was promised at it,
and a witness in such a trace is like any other.
"""

import os
import shutil
from dataclasses import replace
from decimal import Decimal
from functools import partial
from itertools import chain, zip_longest

from testbed.base.text import plural
from testbed.crash.replay import Replay
from testbed.crash.session import Study
from testbed.disk.crash_states import BlockCrashModel
from testbed.disk.recorder import SOURCE, Recorder
from testbed.results import Coverage, decimal
from testbed.search.explorer import Probe
from testbed.trace.format import Event, EventKind, Note, Trace
from testbed.workload import capture, remote


def crash_recoveries(study: Study, first: Replay) -> None:
    execution, total = study.evidence.executions[-1], study.coverage
    chosen = _choose(study, first)[: study.cell.crash.second_crashes]
    total.exhaustive = False
    study.notes.append(
        f"Second crashes covered the recovery of {len(chosen)} of the {Decimal(total.states):.9g} crash states, "
        f"in {plural(len(chosen), 'trace')} named recovery-N. The counts of states include theirs."
    )
    try:
        for number, probe in enumerate(chosen, 1):
            study.say(f"recording recovery {number} of {len(chosen)}")
            name, study.coverage = f"recovery-{number}", Coverage()
            since = study.checker.retrying(partial(_record, study, first.model, probe, name))
            study.add_history(name, Trace(capture.trace_path(study.folder, name)))
            second = Replay(study, trace=name, since=since, share=1 / len(chosen))
            try:
                second.run()
            finally:
                _add(total, study.coverage)
                # How each record stood at its ack was settled by the first crash.
                study.evidence.executions[-1].kept = [s for s in execution.kept if s.last <= probe.cut]
    finally:
        if total.inference == "discarded":
            execution.decided = []
        study.coverage = total
        study.recall = lambda witness, cut: None  # it knows one trace only


def _choose(study: Study, first: Replay) -> list[Probe]:
    """States that recovered: one of each observation, then a second of each; the latest cuts first."""
    model, groups = first.model, dict[int, dict[int, Probe]]()
    latest = [(_at_its_last_cut(model, probe), seen) for probe, seen in first.recovered]
    for probe, seen in sorted(latest, key=lambda pair: -pair[0].cut):
        if not study.evidence.observations[seen].failure:
            groups.setdefault(seen, {}).setdefault(model.fingerprint(probe.state), probe)
    rounds = zip_longest(*(group.values() for group in groups.values()))
    return [probe for probe in chain.from_iterable(rounds) if probe]


def _at_its_last_cut(model: BlockCrashModel, probe: Probe) -> Probe:
    """Of the cuts that can leave a state, the last has promised the most."""
    return replace(probe, cut=model.cuts_allowing(model.contents(probe.state))[-1][1])


def _record(study: Study, model: BlockCrashModel, probe: Probe, name: str) -> int:
    """Write the trace and its base. Returns the cut at which the recovery starts."""
    recorder = Recorder(model.base)
    recorder.start(capture.trace_path(study.folder, name))
    try:
        for event in model.trace.events[: probe.cut]:
            _copy(model.trace, event, recorder)
        _cut_the_power(model, probe, recorder)
        since, recorder.faults = recorder.cut, capture.faults_of(study.cell, errors=False)
        study.coverage.checks += 1
        study.checker.check_recorded(recorder, remote.Scenario(None, since, since))
    finally:
        recorder.stop()
    source, target = model.trace.path.stem, capture.base_path(study.folder, name)
    try:
        os.link(capture.base_path(study.folder, source), target)
    except OSError:  # some filesystems have no links
        shutil.copyfile(capture.base_path(study.folder, source), target)
    return since


def _copy(trace: Trace, event: Event, recorder: Recorder) -> None:
    if event.mark:
        recorder.mark(event.mark)
    elif event.note:
        recorder.note(event.note)
    elif event.kind == EventKind.FLUSH:
        recorder.flush()
    elif event.kind == EventKind.WRITE:
        recorder.write(event.offset, trace.payload(event), event.fua)
    else:
        recorder.zero(event.offset, event.length, event.fua, trim=event.kind == EventKind.TRIM)


def _cut_the_power(model: BlockCrashModel, probe: Probe, recorder: Recorder) -> None:
    recorder.note(Note(SOURCE, {"event": "power cut"}))
    for sector, content in model.state(probe.cut, model.contents(probe.state)).changes.items():
        recorder.write(sector * model.sector, model.data(sector, content))
    recorder.flush()


def _add(total: Coverage, part: Coverage) -> None:
    for count in ("states", "decided", "violating"):
        # Through Decimal, since `int` refuses a string of over 4,300 digits.
        setattr(total, count, decimal(sum(int(Decimal(getattr(one, count))) for one in (total, part))))
    total.checks += part.checks
    total.audited += part.audited
    if part.inference == "discarded":
        total.inference = part.inference
