"""Between the stored schemas and the classes that the code works with. Only this file knows both sets of names."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import accumulate, pairwise

from testbed.base import limits
from testbed.errors import Inconclusive
from testbed.judge.evidence import (
    Baseline,
    EarlyStop,
    Evidence,
    Execution,
    Observation,
    ObservedRange,
    RestartOutcome,
    ScheduleOutcome,
)
from testbed.plan.cell import Cell
from testbed.plan.tables.disks import DATA, Volume
from testbed.store import schema, shared_lines


def store_cell(cell: Cell) -> schema.Settings:
    fields = cell.model_dump(mode="json")
    fields["journal"] = fields.pop("bundled_workload")
    first = {"path": DATA, **fields.pop("disk"), "filesystem": fields.pop("filesystem")}
    fields["disks"] = [first, *({**disk, "sector": cell.disk.sector} for disk in fields.pop("further_disks"))]
    fields["space"] = {"name": cell.space, "has_disk": fields.pop("has_disk")}
    fields["faults"] = [{"name": name, "value": value} for name, value in cell.faults.items()]
    return schema.Settings.model_validate(fields)


def load_cell(stored: schema.Settings) -> Cell:
    """The settings are validated as a plan's are, since a run folder may come from anywhere."""
    fields = stored.model_dump()
    fields["bundled_workload"] = fields.pop("journal")
    if [disk.path for disk in stored.disks[:1]] != [DATA] or len(stored.disks) > limits.DISKS:
        raise ValueError(f"a cell has from 1 to {limits.DISKS} disks, and the first is on {DATA}")
    first, *further = fields.pop("disks")
    fields["disk"] = {key: first[key] for key in ("size", "sector", "paths")}
    fields["filesystem"] = first["filesystem"]
    fields["further_disks"] = [{key: disk[key] for key in Volume.model_fields} for disk in further]
    fields["space"] = stored.space.name
    fields["has_disk"] = stored.space.has_disk
    fields["faults"] = {fault.name: fault.value for fault in stored.faults}
    return Cell.model_validate(fields)


def store_evidence(evidence: Evidence) -> schema.EvidenceFile:
    baseline = evidence.baseline
    stop = evidence.stop
    return schema.EvidenceFile(
        method=evidence.method,
        observations=_store_observations(evidence.observations),
        base=_store_observation(baseline.after_setup) if baseline.after_setup else None,
        control=_store_observation(baseline.after_run) if baseline.after_run else None,
        control_trace=baseline.trace,
        run_output=baseline.run_output,
        imported=baseline.imported,
        states=tuple(map(_store_text, baseline.states, ("", *baseline.states))),
        has_steps=baseline.has_steps,
        steps=baseline.steps,
        executions=list(map(_store_execution, evidence.executions)),
        stop=schema.Stop(stop.reason, str(stop.problem)) if stop else None,
        blind_spots=evidence.blind_spots,
        schedules={name: schema.Schedule(one.status, one.reason) for name, one in evidence.schedules.items()},
        restarts={
            name: schema.Restart(one.status, one.reason, one.lives, one.is_exhaustive)
            for name, one in evidence.restarts.items()
        },
        nondeterministic=evidence.nondeterministic,
        sweep=evidence.sweep,
    )


def load_evidence(stored: schema.EvidenceFile) -> Evidence:
    """Raises ValueError."""
    return Evidence(
        method=stored.method,
        baseline=Baseline(
            after_setup=_load_observation(stored.base) if stored.base else None,
            after_run=_load_observation(stored.control) if stored.control else None,
            trace=stored.control_trace,
            run_output=stored.run_output,
            imported=stored.imported,
            states=tuple(accumulate(stored.states, lambda last, one: _load_text(one, last), initial=""))[1:],
            has_steps=stored.has_steps,
            steps=stored.steps,
        ),
        observations=_load_observations(stored.observations),
        executions=list(map(_load_execution, stored.executions)),
        stop=EarlyStop(stored.stop.reason, Inconclusive(stored.stop.message)) if stored.stop else None,
        blind_spots=stored.blind_spots,
        schedules={name: ScheduleOutcome(one.status, one.reason) for name, one in stored.schedules.items()},
        restarts={
            name: RestartOutcome(one.status, one.reason, one.lives, one.exhaustive)
            for name, one in stored.restarts.items()
        },
        nondeterministic=stored.nondeterministic,
        sweep=stored.sweep,
    )


def _store_observations(observations: Sequence[Observation]) -> list[schema.Observation]:
    """Each refers to the next shorter one, if that saves anything."""
    stored = list(map(_store_observation, observations))
    sizes = [(len(one.records), len(one.state or "")) for one in observations]
    for like, number in pairwise(sorted(range(len(stored)), key=sizes.__getitem__)):
        seen, other = observations[number], observations[like]
        records = tuple(shared_lines.packed(seen.records, other.records))
        state = seen.state and _store_text(seen.state, other.state or "")
        if (records, state) != (seen.records, seen.state):
            stored[number] = replace(stored[number], records=records, state=state, like=like)
    return stored


def _load_observations(stored: Sequence[schema.Observation]) -> list[Observation]:
    referring: dict[int | None, list[int]] = {}
    for number, one in enumerate(stored):
        referring.setdefault(one.like, []).append(number)
    loaded, ready = dict[int | None, Observation](), referring.get(None, [])
    for number in ready:
        loaded[number] = _load_observation(stored[number], loaded.get(stored[number].like))
        ready += referring.get(number, [])
    if len(loaded) < len(stored):
        raise ValueError("an observation refers to one that is not there")
    return [loaded[number] for number in range(len(stored))]


def _store_text(whole: str, other: str) -> schema.Text:
    lines = tuple(shared_lines.packed(whole.splitlines(keepends=True), other.splitlines(keepends=True)))
    return whole if all(isinstance(line, str) for line in lines) else lines


def _load_text(stored: schema.Text, other: str) -> str:
    if isinstance(stored, str):
        return stored
    return "".join(shared_lines.unpacked(stored, other.splitlines(keepends=True)))


def _store_observation(seen: Observation) -> schema.Observation:
    return schema.Observation(
        seen.failure,
        seen.records,
        seen.unclean,
        seen.wrong_actions,
        seen.outcomes,
        seen.timed_out,
        seen.detail,
        seen.failed,
        seen.state,
        seen.stuck,
    )


def _load_observation(seen: schema.Observation, like: Observation | None = None) -> Observation:
    like = like or Observation()
    return Observation(
        seen.failure,
        tuple(shared_lines.unpacked(seen.records, like.records)),
        seen.unclean,
        seen.findings,
        seen.outcomes,
        seen.timed_out,
        seen.failed,
        None if seen.state is None else _load_text(seen.state, like.state or ""),
        seen.detail,
        stuck=seen.stuck,
    )


def _store_execution(execution: Execution) -> schema.Execution:
    def stored(ranges: Iterable[ObservedRange]) -> list[schema.Range]:
        return [schema.Range(one.observation, one.first, one.last, one.expected) for one in ranges]

    return schema.Execution(
        trace=execution.trace,
        sightings=stored(execution.observed),
        kept=stored(execution.cache_kept),
        dropped=stored(execution.cache_dropped),
        decided=execution.decided,
        repeats=stored(execution.second_checks),
        schedule=execution.schedule,
        basic=execution.basic_decided,
        directed=execution.is_directed,
        restart=execution.restart,
        first_crash=execution.first_crash,
    )


def _load_execution(stored: schema.Execution) -> Execution:
    def loaded(ranges: Iterable[schema.Range]) -> list[ObservedRange]:
        return [ObservedRange(one.observation, one.first, one.last, one.expected) for one in ranges]

    return Execution(
        trace=stored.trace,
        observed=loaded(stored.sightings),
        cache_kept=loaded(stored.kept),
        cache_dropped=loaded(stored.dropped),
        decided=stored.decided,
        second_checks=loaded(stored.repeats),
        schedule=stored.schedule,
        basic_decided=stored.basic,
        is_directed=stored.directed,
        restart=stored.restart,
        first_crash=stored.first_crash,
    )
