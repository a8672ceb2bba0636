"""The writes that a crash state lacks, and what each held."""

from collections.abc import Iterable, Sequence
from contextlib import suppress

from testbed.disk.crash_states import BlockCrashModel, CrashState
from testbed.explain.disk_inspector import MAX_SECTORS, Held, Looks, Unknown
from testbed.results import Dropped, Violation

MAX_LISTED = 64


def last_writes(model: BlockCrashModel, cut: int, sectors: Iterable[int]) -> dict[int, int]:
    """For each pending sector, the cut at which the disk received its last write."""
    found, left = {}, set(sectors)
    for index in range(cut - 1, -1, -1):
        if not left:
            break
        if (event := model.trace.events[index]).writes:
            covered = event.sectors(model.sector)
            for sector in (
                [s for s in left if s in covered] if len(left) < len(covered) else left.intersection(covered)
            ):
                found[sector] = index + 1
                left.remove(sector)
    return found


def describe(model: BlockCrashModel, looks: Looks, violations: Sequence[Violation]) -> list[dict[int, Held]]:
    """Fill in each violation's `dropped`. Returns what its dropped sectors held, as far as they were looked at."""
    wanted = [_sample(model, violation) for violation in violations]
    known: dict[tuple[int, int], Held] = {}  # by sector and content
    # The last cut comes first: a journal there mostly still holds what earlier cuts dropped from it.
    for cut in sorted({v.cut for v, sample in zip(violations, wanted, strict=True) if sample}, reverse=True):
        open_ = {
            s
            for sample in wanted
            for s, c in sample.items()
            if (s, c) not in known and model.content_at(s, cut) == c
        }
        with suppress(Unknown):
            for sector, held in looks.held(CrashState(cut), sorted(open_)[:MAX_SECTORS]).items():
                if held.paths or held.metadata:
                    known[sector, model.content_at(sector, cut)] = held
    found = [
        {sector: known.get((sector, content), Held()) for sector, content in sample.items()}
        for sample in wanted
    ]
    for violation, held_by_sector in zip(violations, found, strict=True):
        violation.dropped = _grouped(model, violation.cut, held_by_sector)
    return found


def _sample(model: BlockCrashModel, violation: Violation) -> dict[int, int]:
    sectors = sorted(violation.state.changes)[:MAX_LISTED] if violation.state else []
    return {sector: model.content_at(sector, violation.cut) for sector in sectors}


def _grouped(model: BlockCrashModel, cut: int, held: dict[int, Held]) -> list[Dropped]:
    groups: list[Dropped] = []
    for sector, written in sorted(last_writes(model, cut, held).items(), key=lambda item: item[::-1]):
        part = Dropped(
            cut=written,
            offset=sector * model.sector,
            length=model.sector,
            held="data" if held[sector].paths else "metadata" if held[sector].metadata else "unknown",
            path=held[sector].path,
        )
        last = groups[-1] if groups else None
        if last and (last.cut, last.offset + last.length, last.held, last.path) == (
            written,
            part.offset,
            part.held,
            part.path,
        ):
            last.length += part.length
        else:
            groups.append(part)
    return groups
