"""Shrinking, against the naive disk model, with recoveries that are plain functions of the disk."""

from hypothesis import assume, given, settings
from hypothesis import strategies as st
from naive import disk_of, legal_disks, small_traces, timeline_of

from testbed.disk.model import BASE
from testbed.explain.shrink import Candidate, Oracle, Shrinker, at_the_cut
from testbed.judge.evidence import Observation

BAD, GOOD = Observation("unrecoverable"), Observation()
SECTOR = 512


def shrink(timeline, is_bad, checks, recall=lambda state: None, earliest=0, start=None):
    """By default from the state that drops everything, at the last cut. Returns the result, and the states checked."""
    checked = []

    def check(state):
        checked.append(state)
        return BAD if is_bad(disk_of(timeline, state)) else GOOD

    cut = timeline.last_cut
    start = start or Candidate(cut, dict(at_the_cut(timeline, timeline.dropped(cut), cut).changes), BAD)
    return Shrinker(timeline, Oracle(recall, check, lambda seen, _: seen == BAD), start, checks).run(
        earliest
    ), checked


def writes(*sectors, size=64):
    steps = [("write", number * SECTOR, b"\1" * SECTOR, False) for number in sectors]
    return timeline_of(SECTOR, bytes(size * SECTOR), steps)


def one_write(size=64):
    return timeline_of(SECTOR, bytes(size * SECTOR), [("write", 0, b"\1" * size * SECTOR, False)])


@settings(max_examples=60)
@given(small_traces(), st.integers(2, 4), st.integers(0, 12))
def test_every_state_tried_is_legal_and_the_result_still_fails(trace, odds, budget):
    timeline, legal = timeline_of(*trace), legal_disks(*trace)
    start = disk_of(timeline, timeline.dropped(timeline.last_cut))

    def is_bad(disk):
        return sum(disk[::256]) % odds == sum(start[::256]) % odds

    assume(timeline.last_cut)
    best, checked = shrink(timeline, is_bad, budget)
    for state in [*checked, best.state]:
        assert disk_of(timeline, state) in legal[state.upto]
    assert is_bad(disk_of(timeline, best.state))
    assert len(checked) <= budget + 1


def test_it_finds_the_two_sectors_that_matter():
    best, _ = shrink(one_write(), lambda disk: disk[5 * SECTOR] == disk[40 * SECTOR] == 0, 100, earliest=1)
    assert best.dropped == {5: BASE, 40: BASE}


def test_it_finds_the_earliest_cut():
    timeline = writes(*range(20))
    start = Candidate(20, {3: BASE, 15: BASE}, BAD)
    best, _ = shrink(timeline, lambda disk: disk[7 * SECTOR] and not disk[3 * SECTOR], 100, start=start)
    assert (best.cut, best.dropped) == (8, {3: BASE})


def test_the_budget_bounds_the_checks():
    best, checked = shrink(one_write(), lambda disk: 0 in disk, 3, earliest=1)
    assert (len(checked), len(best.dropped)) == (3, 16)


def test_what_exploration_knows_costs_one_check():
    timeline = one_write()
    best, checked = shrink(
        timeline, lambda disk: 0 in disk, 1, earliest=1, recall=lambda state: BAD if state.changes else GOOD
    )
    assert (len(best.dropped), checked) == (1, [best.state])


def test_an_inferred_state_that_a_real_check_denies_is_not_kept():
    best, _ = shrink(one_write(), lambda disk: 1 not in disk, 5, earliest=1, recall=lambda state: BAD)
    assert len(best.dropped) == 64
