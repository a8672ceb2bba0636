"""From a sequence that fails to a short and plain one that fails in the same way."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache
from itertools import combinations

from testbed.hunt.oracle import Fault
from testbed.hunt.sequence import SYNCS, WRITES, Sequence
from testbed.hunt.trial import Failure
from testbed.store.hunt_schema import Call, Kind

Attempt = Callable[[Sequence], Failure | None]

_MAX_TRIALS = 400
_FEW_CALLS = 14  # among so many, each pair is tried too
_PLAINER: dict[Kind, Kind] = {
    **dict.fromkeys(WRITES[1:], "write"),
    "mkfifo": "create",
    "symlink": "create",
    "exchange": "rename",
    "fdatasync": "fsync",
}


def shrink(failure: Failure, attempt: Attempt) -> Failure:
    """`attempt` crashes a sequence after its last call.

    At first the symptom must stay, or a rare bug would give way to a common one that the sequence also meets. If what
    is then left still fails with fewer calls, the others only changed how that failure looks.
    """
    own, attempt = failure.fault, _remembering(attempt)
    failure = _shrunk(failure, attempt, lambda fault: fault.symptom == own.symptom)
    if not own.is_of_names:
        return failure
    return _shrunk(failure, attempt, lambda fault: fault.is_of_names and fault.gravity >= own.gravity)


def _remembering(attempt: Attempt) -> Attempt:
    once = cache(lambda *calls: attempt(Sequence(calls)))
    return lambda sequence: once(*sequence.calls)


def _shrunk(failure: Failure, attempt: Attempt, is_alike: Callable[[Fault], bool]) -> Failure:
    tried = {tuple(failure.sequence.calls)}

    def improves(calls: list[Call]) -> bool:
        nonlocal failure
        sequence = Sequence(calls)
        is_new = tuple(sequence.calls) not in tried and len(tried) < _MAX_TRIALS
        if not (is_new and sequence.calls and sequence.calls[-1].kind in SYNCS):
            return False
        tried.add(tuple(sequence.calls))
        found = attempt(sequence)
        if not found or not is_alike(found.fault):
            return False
        failure = found
        return True

    while True:
        for size in (8, 4, 2, 1):
            start = len(failure.sequence.calls) - 1
            while (start := min(start, len(calls := failure.sequence.calls) - 1) - size) > -size:
                improves(calls[: max(0, start)] + calls[start + size :])
        if not any(map(improves, _rewritten(failure.sequence.calls))):
            return failure


def _rewritten(calls: list[Call]) -> Iterator[list[Call]]:
    """Each has fewer calls, or plainer ones."""
    for at, call in enumerate(calls):
        before, after = calls[:at], calls[at + 1 :]
        if call.kind in ("rename", "exchange", "link"):
            # The file has its later name from the start, or keeps its earlier one.
            yield [*_moved(before, call.path, call.other), *after]
            yield [*before, *_moved(after, call.other, call.path)]
            yield _moved([*before, *after], call.other, call.path)
        elif call.kind == "mkdir":
            yield _out_of(call.path, [*before, *after])
        elif call.kind == "open":
            yield [*before, *_moved(after, call.other, call.path)]
        elif call.kind == "tmpfile":
            for link in (one for one in after if one.kind == "link" and one.path == call.other):
                yield [*before, Call("create", link.other), *_moved(after, call.other, link.other)]
    for at, call in enumerate(calls):
        if plainer := _PLAINER.get(call.kind):
            yield [*calls[:at], replace(call, kind=plainer), *calls[at + 1 :]]
        if call.kind == "mkdir":
            yield [*calls[:at], replace(call, kind="create"), *calls[at + 1 :]]
    for first, second in combinations([at for at, call in enumerate(calls[:-1]) if call.kind in SYNCS], 2):
        # One `sync` may do for two earlier syncs.
        yield [*calls[:first], *calls[first + 1 : second], Call("sync"), *calls[second + 1 :]]
    for pair in combinations(range(len(calls) - 1), 2) if len(calls) <= _FEW_CALLS else ():
        if {calls[pair[0]].path, calls[pair[0]].other} & {calls[pair[1]].path, calls[pair[1]].other} - {""}:
            yield [call for at, call in enumerate(calls) if at not in pair]


def _moved(calls: list[Call], old: str, new: str) -> list[Call]:
    def moved(path: str) -> str:
        return new + path[len(old) :] if f"{path}/".startswith(f"{old}/") else path

    return [replace(call, path=moved(call.path), other=moved(call.other)) for call in calls]


def _out_of(folder: str, calls: list[Call]) -> list[Call]:
    """With what was in the directory in its parent, under unused names."""
    parent, paths = folder[:-1], [path for call in calls for path in (call.path, call.other)]
    inside = sorted({path[: len(folder) + 2] for path in paths if path.startswith(f"{folder}/")})
    unused = (parent + name for name in "abcdefghij" if parent + name not in (*paths, folder))
    for old, new in zip(inside, unused, strict=False):
        calls = _moved(calls, old, new)
    return [replace(call, path=parent[:-1]) if call.path == folder else call for call in calls]
