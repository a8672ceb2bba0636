"""Working through a range of sequences in one guest: run and check each, and shrink and confirm what fails."""

import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from testbed.base.cancellation import Cancellation
from testbed.errors import Inconclusive
from testbed.hunt import findings, generators, oracle
from testbed.hunt.sequence import SYNCS, Sequence
from testbed.hunt.shares import Share
from testbed.hunt.shrinking import shrink
from testbed.hunt.trial import CallFailed, Failure, NotJudged, Trials
from testbed.plan.cell import Cell
from testbed.store.hunt_schema import Finding, Hunt, Kind
from testbed.vm.launcher import Launcher
from testbed.workload.cell_guest import CellGuest

_FSCK_EVERY = 8  # sequences; it takes as long as several checks
_SHRUNK_AT = frozenset(2**power for power in range(32))  # a symptom is shrunk ever more rarely as it recurs


class Hunter:
    """Runs sequences in one guest, shrinks those that fail, and confirms each finding in a fresh guest."""

    def __init__(self, guest: CellGuest, scratch: Path, cancellation: Cancellation) -> None:
        self._guest, self._scratch, self._cancellation = guest, scratch, cancellation
        self._cell, self._trials = guest.cell, Trials(guest, scratch)

    def search(self, share: Share, found: Hunt) -> None:
        """`found` has the work so far even if this raises."""
        deadline = time.monotonic() + share.seconds
        found.unsupported = share.known.unsupported if share.known.context else self._unsupported(found)
        # Only now, since a context is the sign that `unsupported` is known.
        found.context = share.known.context or self._guest.retrying(self._guest.described)
        for number in share.numbers:
            self._cancellation.check()
            spent = findings.spent(found)
            # A finding is handed in at once: a worker's share is lost if the run stops.
            if found.findings or (spent and (time.monotonic() > deadline or spent >= share.checks)):
                return
            if sequence := self._sequence(number, found.unsupported):
                self.try_one(number, sequence, share.known, found)
            found.done = [(share.numbers.start, number)]

    def try_one(self, number: int, sequence: Sequence, known: Hunt, found: Hunt) -> None:
        syncs = [at for at, call in enumerate(sequence.calls, 1) if call.kind in SYNCS]
        # `sync` is the best tested of all. In `exhaustive`, a shorter sequence has ended at each earlier sync.
        is_random = self._cell.workload.generate == "random"
        crash_after = [
            at for at in syncs[:-1] if is_random and sequence.calls[at - 1].kind != "sync"
        ] + syncs[-1:]
        with_fsck = self._cell.runs_fsck and (found.sequences + known.sequences) % _FSCK_EVERY == 0
        self._trials.checks = 0
        try:
            failures = self._trials.failures(self._trials.execute(sequence, crash_after), with_fsck)
            # A fault mostly stays until the end of the sequence, so only a worse one is looked for after it.
            worst = None
            for failure in failures:
                if not worst or failure.fault.gravity > worst.fault.gravity:
                    worst = failure
                if worst.fault.is_promised:
                    break
            if worst:
                self._follow_up(number, worst, known, found)
            found.sequences += 1
        except NotJudged as reason:
            self._not_judged(f"sequence {number}", sequence, reason, found)
        found.checks += self._trials.checks

    def _sequence(self, number: int, unsupported: list[Kind]) -> Sequence | None:
        if self._cell.workload.generate == "random":
            return generators.random_sequence(self._cell.crash.seed, number, unsupported)
        return generators.exhaustive_sequence(number, unsupported)

    def _unsupported(self, found: Hunt) -> list[Kind]:
        refused: list[Kind] = []
        for sequence in generators.one_of_each_kind():
            try:
                self._trials.execute(sequence, [])
            except NotJudged as reason:
                if sequence.calls[-1].kind in ("create", "mkdir", "write"):
                    raise Inconclusive(f"on a new filesystem, {reason}. Check its mount options.") from None
                if isinstance(reason, CallFailed):
                    refused.append(sequence.calls[-1].kind)
                else:
                    self._not_judged(f"trying {sequence.calls[-1].kind}", sequence, reason, found)
        return refused

    def _not_judged(self, title: str, sequence: Sequence, reason: NotJudged, found: Hunt) -> None:
        found.unjudged[str(reason)] = found.unjudged.get(str(reason), 0) + 1
        self._guest.log(f"{title}: {reason}", "\n".join(sequence.lines))

    def _follow_up(self, number: int, failure: Failure, known: Hunt, found: Hunt) -> None:
        symptom = failure.fault.symptom
        times = known.symptoms.get(symptom, 0) + found.symptoms.get(symptom, 0) + 1
        so_far = [*known.findings, *found.findings]
        if times in _SHRUNK_AT:
            needs_fsck = failure.fault.kind == "unclean"
            failure = shrink(failure, lambda sequence: _attempt(self._trials, sequence, needs_fsck))
            finding = Finding(failure.sequence.calls, failure.seen, number, confirmed=True)
            if any(one is finding for one in findings.with_(so_far, finding, self._cell)):
                found.findings.append(self._confirmed(finding, failure))
        found.symptoms[symptom] = found.symptoms.get(symptom, 0) + 1

    def _confirmed(self, finding: Finding, failure: Failure) -> Finding:
        sequence, needs_fsck = failure.sequence, failure.fault.kind == "unclean"
        with self._guest.another() as fresh:
            trials = Trials(fresh, self._scratch)
            executed = trials.execute(sequence, [len(sequence.calls)], looks=True)
            if not oracle.is_as_the_calls_left_it(sequence, executed.live, self._cell.filesystem.traits):
                raise NotJudged(
                    "even with no crash, the files were not as the calls describe; guest.log has those"
                )
            again = next(trials.failures(executed, needs_fsck), None)
            if not again or again.fault.symptom != failure.fault.symptom:
                return replace(finding, confirmed=False)
            with_the_cache = next(trials.failures(executed, needs_fsck, keeps_cache=True), None)
            finding = replace(finding, seen=again.seen, needs_cache_loss=not with_the_cache)
            if with_the_cache and (with_the_cache.fault, with_the_cache.seen.tree) != (
                again.fault,
                again.seen.tree,
            ):
                finding.seen_with_cache = with_the_cache.seen
            return finding


def _attempt(trials: Trials, sequence: Sequence, with_fsck: bool) -> Failure | None:
    with suppress(NotJudged):
        return next(trials.failures(trials.execute(sequence, [len(sequence.calls)]), with_fsck), None)
    return None


@contextmanager
def hunter_for(cell: Cell, log: Path, cancellation: Cancellation) -> Iterator[Hunter]:
    with (
        CellGuest(cell, Launcher(cell, [], cancellation), log) as guest,
        tempfile.TemporaryDirectory() as scratch,
    ):
        yield Hunter(guest, Path(scratch), cancellation)
