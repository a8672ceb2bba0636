"""The writes that a crash state lacks, and what each held."""

from collections.abc import Iterable, Sequence
from contextlib import suppress

from testbed.disk.crash_states import BlockCrashModel, CrashState
from testbed.explain.disk_inspector import MAX_SECTORS, DiskInspector, Held, Unknown
from testbed.explain.explanation import Explanation
from testbed.results import Dropped

MAX_LISTED = 64


def last_writes(model: BlockCrashModel, cut: int, sectors: Iterable[int]) -> dict[int, int]:
    """For each pending sector, the crash point at which the disk received its last write."""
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


def identify(
    model: BlockCrashModel, inspector: DiskInspector, explanations: Sequence[Explanation]
) -> list[dict[int, Held]]:
    """For each violation, what the first of its dropped sectors held."""
    wanted = [_sample(model, one) for one in explanations]
    known: dict[tuple[int, int], Held] = {}  # by sector and content
    cuts = {one.cut for one, sample in zip(explanations, wanted, strict=True) if sample}
    # The last crash point comes first: a journal there mostly still holds what earlier ones dropped from it.
    for cut in sorted(cuts, reverse=True):
        unknown = {
            sector
            for sample in wanted
            for sector, content in sample.items()
            if (sector, content) not in known and model.content_at(sector, cut) == content
        }
        with suppress(Unknown):
            for sector, held in inspector.held(CrashState(cut), sorted(unknown)[:MAX_SECTORS]).items():
                if held.paths or held.metadata:
                    known[sector, model.content_at(sector, cut)] = held
    return [
        {sector: known.get((sector, content), Held()) for sector, content in sample.items()}
        for sample in wanted
    ]


def _sample(model: BlockCrashModel, one: Explanation) -> dict[int, int]:
    sectors = sorted(one.witness.changes)[:MAX_LISTED] if one.witness else []
    return {sector: model.content_at(sector, one.cut) for sector in sectors}


def as_writes(model: BlockCrashModel, cut: int, held: dict[int, Held]) -> list[Dropped]:
    """Join the neighbouring sectors that came in one write, and held the same thing."""
    groups: list[Dropped] = []
    for sector, written in sorted(last_writes(model, cut, held).items(), key=lambda item: item[::-1]):
        disk, offset = model.trace.layout.locate(sector * model.sector)
        part = Dropped(
            cut=written,
            disk=disk,
            offset=offset,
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
