"""Where each thing goes on a timeline. Steps are evenly spaced: order decides a crash, and time does not."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from testbed.base import spans
from testbed.base.text import printable
from testbed.report import wording
from testbed.report.html.steps import CALLS, FAULTS, FLUSHES, LANES, MARKS, REMOTE, WRITES, Step, Steps
from testbed.results import RecordResult

WIDTH, LEFT, RIGHT = 1100, 104, 1088

_TOP, _ROW, _LABEL_ROW, _LETTER = 24, 22, 13, 6.7
_LABEL_ROWS = {MARKS: 2, CALLS: 2, FAULTS: 1, REMOTE: 2}
_GRAIN = 4  # glyphs of one shape that are nearer than this are drawn as one
_EXPOSURE_ROWS = 6
_FIRST_LABELLED = ("ack", "point", "sync")


@dataclass
class Glyph:
    """The shape of one step, which stands for `more` others at the same spot too."""

    shape: str
    x: float
    y: float
    tip: str
    more: int = 0


@dataclass(frozen=True)
class Box:
    """A lane, a bar or a label."""

    x: float
    y: float
    text: str = ""
    width: float = 0
    height: float = 0


@dataclass
class Picture:
    """All that the template needs to draw one timeline."""

    caption: str
    height: float = _TOP
    lanes: list[Box] = field(default_factory=list)
    glyphs: list[Glyph] = field(default_factory=list)
    labels: list[Box] = field(default_factory=list)
    stems: list[Box] = field(default_factory=list)  # from a glyph to its label
    shades: list[Box] = field(default_factory=list)
    exposures: list[Box] = field(default_factory=list)
    cuts: list[float] = field(default_factory=list)
    flags: list[Box] = field(default_factory=list)
    ticks: list[Box] = field(default_factory=list)


def draw(
    steps: Steps, window: range, records: Sequence[RecordResult], cuts: Mapping[int, str], caption: str
) -> Picture:
    """`window` is the steps to show; `cuts` has the words for each crash point to draw."""
    layout = _Layout(steps, window, Picture(caption))
    used = {step.lane for step in steps.steps} | {MARKS, WRITES, FLUSHES}
    for lane in (lane for lane in LANES if lane in used):
        layout.lane(lane)
    layout.exposures([record for record in records if record.exposure])
    layout.cuts(cuts)
    layout.axis()
    return layout.picture


class _Layout:
    def __init__(self, steps: Steps, window: range, picture: Picture) -> None:
        self._steps, self._window, self.picture = steps, window, picture
        # One step's room is left over, so that the last crash point and what is at risk there can be seen.
        self._pitch = (RIGHT - LEFT) / (len(window) + max(1, len(window) / 50))

    def _x(self, position: float) -> float:
        return round(min(RIGHT, max(LEFT, LEFT + (position - self._window.start) * self._pitch)), 1)

    def _add_lane(self, name: str, height: float) -> float:
        top = self.picture.height
        self.picture.lanes.append(Box(0, top, name, WIDTH, height))
        self.picture.height += height
        return top

    def lane(self, lane: str) -> None:
        shown = [
            (self._x(n + 0.5), step) for n in self._window if (step := self._steps.steps[n]).lane == lane
        ]
        crowded = len(shown) > (RIGHT - LEFT) / 8  # a label would not say which glyph it names
        rows = [] if crowded else _label_rows(shown, _LABEL_ROWS.get(lane, 0))
        top = self._add_lane(lane, _ROW + 6 + len(rows) * _LABEL_ROW + 3 * bool(rows))
        if not shown:
            self.picture.labels.append(Box(LEFT + 3 * _LETTER, top + 18, "none"))
        glyphs: dict[tuple[str, int], Glyph] = {}
        for x, step in shown:
            if glyph := glyphs.get(spot := (step.shape, int(x / _GRAIN))):
                glyph.more += 1
            else:
                glyphs[spot] = Glyph(step.shape, x, top + 14, f"crash point {step.cut}: {step.text}")
        self.picture.glyphs += glyphs.values()
        for number, row in enumerate(rows):
            y = top + _ROW + 15 + number * _LABEL_ROW
            self.picture.labels += [Box(box.x, y, box.text) for _, box in row]
            self.picture.stems += [Box(x, top + 14, height=y - top - 23) for x, _ in row]

    def exposures(self, records: Sequence[RecordResult]) -> None:
        shown = [(record, span) for record in records if (span := self._exposed(record))]
        if not shown:
            return
        alone = shown if len(shown) <= _EXPOSURE_ROWS else shown[: _EXPOSURE_ROWS - 1]
        rows = [(f"{wording.shortened(r.key, 24)} {r.durability}", [span]) for r, span in alone]
        if rest := [span for _, span in shown[len(alone) :]]:
            rows.append((f"{len(rest):,} more records", spans.union(rest)))
        top = self._add_lane("at risk", 10 + 17 * len(rows))
        for number, (text, stretches) in enumerate(rows):
            y = top + 7 + 17 * number
            self.picture.exposures += [Box(first, y, text, last - first, 12) for first, last in stretches]
            self.picture.labels.append(_beside(stretches[0][0], stretches[-1][1], y + 10, text))
        for first, last in spans.union(span for _, span in shown):
            self.picture.shades.append(Box(first, _TOP, "", last - first, self.picture.height - _TOP))

    def _exposed(self, record: RecordResult) -> spans.Span | None:
        assert record.exposure
        first, last = self._steps.edge(record.exposure.first), record.exposure.last
        end = float("inf") if last is None else self._steps.edge(last + 1)
        if first > self._window.stop or end <= self._window.start:
            return None
        return int(self._x(first)), max(int(self._x(first)) + 3, int(self._x(end)))

    def cuts(self, cuts: Mapping[int, str]) -> None:
        for cut, words in cuts.items():
            if self._window.start <= (edge := self._steps.edge(cut)) <= self._window.stop:
                self.picture.cuts.append(self._x(edge))
                flag = _centred(self._x(edge), wording.shortened(words, 80))
                if _fits(flag, self.picture.flags):
                    self.picture.flags.append(flag)

    def axis(self) -> None:
        for cut in _round_numbers(self._steps, self._window):
            tick = _centred(self._x(self._steps.edge(cut)), f"{cut:,}")
            if _fits(tick, self.picture.ticks):
                self.picture.ticks.append(tick)


def _round_numbers(steps: Steps, window: range) -> Iterator[int]:
    cuts = [cut for cut, edge in enumerate(steps.before) if window.start <= edge <= window.stop]
    stride = next(m * 10**e for e in range(9) for m in (1, 2, 5) if m * 10**e * 12 >= len(cuts))
    return (cut for cut in cuts if cut % stride == 0)


def _centred(x: float, text: str) -> Box:
    width = len(printable(text)) * _LETTER + 8
    return Box(round(min(max(x, LEFT - 14 + width / 2), WIDTH - width / 2), 1), 0, text, round(width, 1))


def _beside(first: float, last: float, y: float, text: str) -> Box:
    """A bar's label: before it where there is room, else after it, else on it."""
    half = _centred(0, text).width / 2
    x = (
        first - half
        if first - 2 * half > LEFT - 14
        else last + half
        if last + 2 * half < WIDTH
        else first + half
    )
    return Box(round(x, 1), y, text)


def _fits(box: Box, row: Sequence[Box]) -> bool:
    return all(abs(box.x - other.x) >= (box.width + other.width) / 2 for other in row)


def _label_rows(shown: Sequence[tuple[float, Step]], most: int) -> list[list[tuple[float, Box]]]:
    """Where not all fit, the steps that make a promise or keep one come first."""
    rows: list[list[tuple[float, Box]]] = [[] for _ in range(most)]
    for x, step in sorted(shown, key=lambda item: item[1].shape not in _FIRST_LABELLED):
        box = _centred(x, step.label)
        for row in rows:
            if _fits(box, [other for _, other in row]):
                row.append((x, box))
                break
    return [row for row in rows if row]
