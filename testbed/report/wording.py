"""Phrases that every kind of report shares."""

import os
import shlex
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from testbed.base.text import plural, printable
from testbed.crash.registry import METHODS
from testbed.faults.fault import POWER
from testbed.faults.registry import NAMES
from testbed.judge.checkers.paths import ATOMIC_PROMISES
from testbed.judge.checkers.registry import PROMISES
from testbed.results import (
    CLASSES,
    RESTART_NAMES,
    SCHEDULE_NAMES,
    CellResult,
    Coverage,
    Durability,
    Exposure,
    RunResult,
    Trial,
    is_whole,
)

MEANINGS: dict[Durability, str] = {
    "unacknowledged": "begun, never acknowledged: either outcome is right",
    "unwritten": "killing the process loses it",
    "unsynced": "not intact at its ack, even if the disk keeps every write that it received",
    "unflushed": "intact at its ack only if the disk's cache survives",
    "fragile": "safe at its ack, but a crash during later work damages it",
    "durable": "intact in every crash state, from its ack until it is superseded",
    "unproven": "never seen lost, but not shown durable",
}


def count(digits: str) -> str:
    """A count of states, which may have thousands of digits."""
    return f"{int(digits):,}" if len(digits) <= 9 else f"{digits[0]}.{digits[1]}e{len(digits) - 1}"


def coverage(cell: CellResult) -> str:
    covered = cell.coverage
    if cell.trials:
        return plural(len(cell.trials), "trial")
    if cell.operations:
        return f"{plural(cell.operations.crashed, 'step')} of {plural(covered.sequences, 'sequence')}"
    if cell.sweep:
        return f"{count(covered.decided)} of {plural(int(covered.states), 'place')}"
    if covered.sequences:
        return f"{count(covered.decided)} in {plural(covered.sequences, 'sequence')}"
    if covered.states == "0":
        return "none"
    return decided(covered)


def schedules(cell: CellResult) -> str:
    """The schedules that a cell's result speaks for."""
    covered = [one.name for one in cell.schedules if is_whole(one.status)]
    if len(covered) == len(SCHEDULE_NAMES):
        return f"all {len(covered)}"
    if len(covered) < len(cell.schedules):
        return f"{len(covered)} of {len(cell.schedules)}"
    return ", ".join(covered) or "none"


def restarts(cell: CellResult) -> str:
    """The continuations after a restart that a cell's result speaks for."""
    covered = sum(is_whole(one.status) for one in cell.restarts)
    if not cell.restarts:
        return "none"
    if all(one.status == "skipped" for one in cell.restarts):
        return "not needed"
    if cell.sweep:  # not each of the three has a meaning there
        return "covered" if covered == len(cell.restarts) else "in part"
    return f"all {covered}" if covered == len(cell.restarts) else f"{covered} of {len(cell.restarts)}"


def decided(covered: Coverage) -> str:
    return (
        f"all {count(covered.states)}"
        if covered.exhaustive
        else f"{count(covered.decided)} of {count(covered.states)}"
    )


def classes(cell: CellResult) -> str:
    counts = Counter(record.durability for record in cell.records)
    return ", ".join(f"{counts[name]:,} {name}" for name in CLASSES if counts[name])


def outcome(cell: CellResult) -> str:
    if cell.verdict == "inconclusive" or (cell.verdict == "pass" and cell.as_expected):
        return f"pass ({cell.passed_on})" if cell.passed_on else cell.verdict
    words = f"fail: {', '.join(cell.kinds)}" if cell.kinds else cell.verdict
    if cell.as_expected:
        return f"{words} (expected)"
    if cell.expected == "fail":
        return f"{words} (should fail{': ' + ', '.join(cell.expected_kinds) if cell.expected_kinds else ''})"
    return words


def exposure(exposed: Exposure | None) -> str:
    if exposed is None:
        return ""
    return f"from crash point {exposed.first} to {'the end' if exposed.last is None else exposed.last}"


def summary(run: RunResult) -> str:
    surprises = Counter(cell.verdict == "inconclusive" for cell in run.cells if not cell.as_expected)
    parts = [f"{len(run.cells) - surprises.total()} of {plural(len(run.cells), 'cell')} as expected"]
    parts += [f"{surprises[False]} not"] if surprises[False] else []
    parts += [f"{surprises[True]} inconclusive"] if surprises[True] else []
    return f"{run.verdict}: {', '.join(parts)}"


def trial(one: Trial) -> str:
    return f"{one.struck}: {', '.join(one.kinds) or 'no violation'}"


def shortened(text: str, width: int) -> str:
    return text if len(text) <= width else text[: width - 1] + "…"


def shell_word(word: str) -> str:
    """Quoted for a shell. What a report cannot show as it is gets spelt as bytes, on one line."""
    if printable(word) == word and word.isprintable():
        return shlex.quote(word)
    plain = set(range(32, 127)) - set(b"'\\")
    return "$'" + "".join(chr(byte) if byte in plain else f"\\{byte:03o}" for byte in os.fsencode(word)) + "'"


def inspect_command(folder: Path | None, violation: str) -> str:
    return f"testbed inspect {_run_word(folder)} {shell_word(violation)}"


def reproduce_command(folder: Path | None, plan: str) -> str:
    return f"testbed run {_run_word((folder or Path('RUN')) / plan)}"


def fix_hint(folder: Path) -> str:
    return f"to find the syncs that fix it: testbed fix {_run_word(folder)}"


def _run_word(folder: Path | None) -> str:
    return shell_word(
        "RUN" if folder is None else f"./{folder}" if str(folder).startswith("-") else str(folder)
    )


def untried_faults(run: RunResult, among: Sequence[str] = NAMES) -> str | None:
    """A sentence, if the run has left some out."""
    tried = {cell.sweep.fault if cell.sweep else POWER for cell in run.cells}
    untried = [name for name in among if name not in tried]
    has_a_program = any(cell.schedules for cell in run.cells)
    return f"Faults that were not tried: {', '.join(untried)}." if untried and has_a_program else None


def not_covered(run: RunResult) -> Iterator[str]:
    """What a pass leaves open: first what is particular to this run."""
    yield from filter(None, [untried_faults(run)])
    if any(cell.sweep for cell in run.cells):
        yield "Of the other faults: the places that were not tried, two at once, and the filesystem's own sectors."
    passed = [
        cell for cell in run.cells if cell.verdict == "pass" and not (cell.coverage.sequences or cell.sweep)
    ]
    if any(cell.operations for cell in run.cells):
        yield "Of the operations: other sequences, other keys and values, and the steps that were not crashed."
    if any(cell.coverage.sequences and not cell.operations for cell in run.cells):
        yield (
            "Of generated workloads: other sequences, a crash before a sync returns, and most of the damage that "
            "only fsck sees."
        )
    partial = Counter(cell.context.method for cell in passed if not cell.coverage.exhaustive)
    for name, method in METHODS.items():
        if partial[name]:
            yield method.traits.not_covered.format(cells=plural(partial[name], "passing cell"))
    replayed = [cell for cell in passed if not cell.trials]
    if few := [
        cell for cell in replayed if sum(is_whole(one.status) for one in cell.schedules) < len(SCHEDULE_NAMES)
    ]:
        yield (
            f"What the kernel may do between two calls, in {plural(len(few), 'passing cell')} that did not cover "
            "all schedules."
        )
    if few := [
        cell for cell in passed if sum(is_whole(one.status) for one in cell.restarts) < len(RESTART_NAMES)
    ]:
        yield f"What happens after a restart, in {plural(len(few), 'passing cell')} that did not cover all three ways."
    # Not every plan can ask for these.
    own = [name for name in PROMISES if name not in ("accountable", *ATOMIC_PROMISES)]
    if unasked := [name for name in own if any(name not in cell.promises for cell in passed)]:
        yield f"Promises that the gate does not ask of every cell: {', '.join(unasked)}."
    if any(cell.coverage.inference == "used" for cell in passed):
        yield "Nondeterminism in recovery that the audit's sample did not meet: most states are inferred."
    yield "Other executions: a kernel that acts after some calls and not others, or another order of threads."
    yield "Records that the workload does not mark, and whatever recover, check or state does not look at."
    yield "Other kernels, filesystems, mount options and disk sizes."
    yield "Faults of the medium: misdirected writes, a sector torn within itself."
    yield "A third crash. And ignored flushes, unless the plan asks for them."


def size(length: int) -> str:
    return f"{length >> 10:,} KiB" if length and length % 1024 == 0 else plural(length, "byte")
