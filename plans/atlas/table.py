"""Turn a run of the atlas into the Markdown tables of docs/atlas.md: `python plans/atlas/table.py RUN`."""

import sys
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from testbed.errors import TestbedError, UsageError
from testbed.judge.evidence import Evidence
from testbed.report.wording import count
from testbed.results import CellResult, RunResult, Violation
from testbed.store import folder as store

_KEY = "files"


@dataclass(frozen=True)
class Entry:
    """What one cell says of its property."""

    cell: CellResult
    answer: str  # broken, held, not seen or inconclusive
    counterexample: Violation | None
    damage: list[Violation]  # what is wrong in other ways, and says nothing of the property

    def __str__(self) -> str:
        states, decided = count(self.cell.coverage.states), count(self.cell.coverage.decided)
        words = {
            "broken": f"**broken** {self.counterexample.id if self.counterexample else ''}",
            "held": f"held in all {states}",
            "not seen": f"not seen in {decided} of {states}",
            "inconclusive": "inconclusive",
        }
        return words[self.answer] + (" †" if self.damage else "")


def entry(cell: CellResult, evidence: Evidence) -> Entry:
    kind = "lost" if cell.params["litmus"] == "fsync-new-file" else "corrupt"
    counterexample = next((v for v in cell.violations if (v.kind, v.key) == (kind, _KEY)), None)
    damage = [violation for violation in cell.violations if violation is not counterexample]
    seen = [evidence.observations[s.observation] for run in evidence.executions for s in run.observed]
    if counterexample and counterexample.confirmed:
        answer = "broken"
    elif counterexample or cell.verdict == "inconclusive" or evidence.stop or not evidence.basic_decided:
        answer = "inconclusive"
    elif not {"old", "new"} <= {observation.values.get(_KEY) for observation in seen}:
        answer = "inconclusive"  # it would hold merely because nothing reached the disk
    else:
        # Where the files could not be read, nobody knows whether the property held.
        answer = "held" if cell.coverage.exhaustive and not any(o.failure for o in seen) else "not seen"
    return Entry(cell, answer, counterexample, damage)


def entries(path: Path) -> tuple[RunResult, list[Entry]]:
    run, folder = store.read_result(path), store.RunFolder(path)
    if not all({"kernel", "filesystem", "litmus"} <= cell.params.keys() for cell in run.cells):
        raise UsageError(f"{path} is not a run of the atlas. Make one with `testbed run atlas`.")
    return run, [entry(cell, folder.cell(cell.name).evidence()) for cell in run.cells]


def _table(heads: list[str], rows: list[list[str]]) -> Iterator[str]:
    for row in (heads, ["---"] * len(heads), *rows):
        yield "| " + " | ".join(text.replace("|", "\\|") for text in row) + " |"
    yield ""


def _kernel(found: list[Entry]) -> Iterator[str]:
    by_place = {(str(e.cell.params["litmus"]), str(e.cell.params["filesystem"])): str(e) for e in found}
    litmuses, filesystems = (list(dict.fromkeys(names)) for names in zip(*by_place, strict=True))
    yield f"### Linux {max(e.cell.context.kernel for e in found) or found[0].cell.params['kernel']}\n"
    rows = [[f"`{name}`", *(by_place.get((name, fs), "") for fs in filesystems)] for name in litmuses]
    yield from _table(["litmus", *filesystems], rows)


def _damage(found: list[Entry]) -> Iterator[str]:
    rows = [
        [*map(str, e.cell.params.values()), f"{v.kind} {v.id}{'' if v.confirmed else ', did not repeat'}"]
        for e in found
        for v in e.damage
    ]
    if rows:
        yield "### † Damage of other kinds\n"
        yield from _table([*found[0].cell.params, "violation"], rows)


def lines(run: RunResult, found: list[Entry]) -> Iterator[str]:
    context, totals = run.context, Counter(e.answer for e in found)
    yield (
        f"{len(found)} cells: {', '.join(f'{number} {name}' for name, number in totals.most_common())}. "
        f"{sum(e.cell.coverage.checks for e in found):,} checks in {context.seconds / 60:.0f} minutes, from "
        f"{context.started}, with testbed {context.testbed} and QEMU {context.qemu} ({context.accelerator}).\n"
    )
    for kernel in dict.fromkeys(e.cell.params["kernel"] for e in found):
        yield from _kernel([e for e in found if e.cell.params["kernel"] == kernel])
    yield from _damage(found)


if __name__ == "__main__":
    try:
        if len(sys.argv) != 2:
            raise UsageError("give the folder of one run of the atlas.")
        print("\n".join(lines(*entries(Path(sys.argv[1])))).rstrip())
    except TestbedError as error:
        print(f"table.py: {error}", file=sys.stderr)
        sys.exit(error.exit_status)
