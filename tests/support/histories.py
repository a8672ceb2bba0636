"""Tiny histories and observations, written as text."""

from dataclasses import replace

from testbed.judge.checkers.registry import choose
from testbed.judge.evidence import Observation, parse_records
from testbed.judge.history import History
from testbed.judge.verdict import Gate
from testbed.trace import marks


def gate_of(promises, *more, for_records="records", **fields):
    """With the checkers that a plan's cell would get."""
    gate = Gate(promises, *more, **fields)
    return replace(gate, checkers=choose(gate, for_records))


def saw(printed):
    return Observation(records=parse_records(printed.replace(";", "\n").encode()))


def history(script, base=""):
    """One event for each `;`-separated step; `-` is an event that is not a mark."""
    steps = [step.strip() for step in script.split(";")]
    made = [(cut, marks.parse(step.encode())) for cut, step in enumerate(steps, 1) if step != "-"]
    return History(saw(base).records, made, len(steps))
