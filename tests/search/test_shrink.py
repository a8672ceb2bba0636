"""Shrinking, against the naive disk model, with recoveries that are plain functions of the disk."""

from hypothesis import assume, given, settings
from hypothesis import strategies as st
from support.naive import disk_of, legal_disks, model_of, small_traces

from testbed.disk.crash_states import BASE
from testbed.judge.evidence import Observation
from testbed.search.shrink import Candidate, Shrinker, ShrinkTest, at_the_cut

BAD, GOOD = Observation("unrecoverable"), Observation()
SECTOR = 512


def shrink(model, is_bad, checks, recall=lambda state: None, earliest=0, start=None):
    """By default from the state that drops everything, at the last cut. Returns the result, and the states checked."""
    checked = []

    def check(state):
        checked.append(state)
        return BAD if is_bad(disk_of(model, state)) else GOOD

    cut = model.last_cut
    start = start or Candidate(cut, dict(at_the_cut(model, model.dropped(cut), cut).changes), BAD)
    return Shrinker(model, ShrinkTest(recall, check, lambda seen, _: seen == BAD), start, checks).run(
        earliest
    ), checked


def writes(*sectors, size=64):
    steps = [("write", number * SECTOR, b"\1" * SECTOR, False) for number in sectors]
    return model_of(SECTOR, bytes(size * SECTOR), steps)


def one_write(size=64):
    return model_of(SECTOR, bytes(size * SECTOR), [("write", 0, b"\1" * size * SECTOR, False)])


@settings(max_examples=60)
@given(small_traces(), st.integers(2, 4), st.integers(0, 12))
def test_every_state_tried_is_legal_and_the_result_still_fails(trace, odds, budget):
    model, legal = model_of(*trace), legal_disks(*trace)
    start = disk_of(model, model.dropped(model.last_cut))

    def is_bad(disk):
        return sum(disk[::256]) % odds == sum(start[::256]) % odds

    assume(model.last_cut)
    best, checked = shrink(model, is_bad, budget)
    for state in [*checked, best.state]:
        assert disk_of(model, state) in legal[state.upto]
    assert is_bad(disk_of(model, best.state))
    assert len(checked) <= budget + 1


def test_it_finds_the_two_sectors_that_matter():
    best, _ = shrink(one_write(), lambda disk: disk[5 * SECTOR] == disk[40 * SECTOR] == 0, 100, earliest=1)
    assert best.dropped == {5: BASE, 40: BASE}


def test_it_finds_the_earliest_cut():
    model = writes(*range(20))
    start = Candidate(20, {3: BASE, 15: BASE}, BAD)
    best, _ = shrink(model, lambda disk: disk[7 * SECTOR] and not disk[3 * SECTOR], 100, start=start)
    assert (best.cut, best.dropped) == (8, {3: BASE})


def test_the_budget_bounds_the_checks():
    best, checked = shrink(one_write(), lambda disk: 0 in disk, 3, earliest=1)
    assert (len(checked), len(best.dropped)) == (3, 16)


def test_what_exploration_knows_costs_one_check():
    model = one_write()
    best, checked = shrink(
        model, lambda disk: 0 in disk, 1, earliest=1, recall=lambda state: BAD if state.changes else GOOD
    )
    assert (len(best.dropped), checked) == (1, [best.state])


def test_an_inferred_state_that_a_real_check_denies_is_not_kept():
    best, _ = shrink(one_write(), lambda disk: 1 not in disk, 5, earliest=1, recall=lambda state: BAD)
    assert len(best.dropped) == 64
