"""The states that the explorer makes, and what it infers, against the naive model."""

import hashlib
import itertools
from random import Random

from hypothesis import given, settings
from hypothesis import strategies as st
from support.naive import SECTORS, disk_of, legal_disks, model_of, small_traces

from testbed.base import spans
from testbed.disk.crash_state_disk import CrashStateDisk
from testbed.disk.crash_states import BASE, CrashState
from testbed.disk.overlay import Overlay
from testbed.results import decimal
from testbed.search import decision_tree
from testbed.search.explorer import Explorer, Probe


def explore(model, recover, infer, windows=None, seed=0, most=None):
    """Returns the explorer, the observations by number, and the probes that were checked."""
    explorer = Explorer(model, windows or [(0, model.last_cut)], seed)
    numbers, checked = {}, []
    for probe in itertools.chain(map(Probe.of, explorer.basic()), explorer.beyond()):
        if len(checked) == most:
            break
        if explorer.lookup(probe) is None:
            disk = CrashStateDisk(model, probe.state)
            seen = numbers.setdefault(recover(disk.read, model.sector), len(numbers))
            assert explorer.learn(probe, disk.reads if infer else None, seen)
            checked.append(probe)
    return explorer, list(numbers), checked


def whole_disk(read, sector):
    return read(0, SECTORS * sector)


def wandering(salt):
    """A recovery in which what it has read decides what it reads next, and when it stops."""

    def recover(read, sector):
        seen = bytes([salt])
        for _ in range(SECTORS):
            seen = hashlib.sha256(seen + read(seen[0] % SECTORS * sector, sector)).digest()
            if seen[1] % 3 == 0:
                break
        return seen[2] % 4

    return recover


def on_bytes(recover, disk, sector):
    return recover(lambda offset, length: disk[offset : offset + length], sector)


def seen_at(explorer, observations, cut):
    return {observations[s.observation] for s in explorer.observed() if s.first <= cut <= s.last}


@given(small_traces(), st.integers(0, 9))
def test_every_state_made_is_legal_at_its_cut(trace, seed):
    model, legal = model_of(*trace), legal_disks(*trace)
    explorer = Explorer(model, [(0, model.last_cut)], seed)
    for probe in itertools.chain(map(Probe.of, explorer.basic()), itertools.islice(explorer.beyond(), 60)):
        assert disk_of(model, probe.state) in legal[probe.cut]


@given(small_traces())
def test_the_states_made_are_all_the_legal_ones_each_once(trace):
    model, legal = model_of(*trace), legal_disks(*trace)
    explorer, disks, checked = explore(model, whole_disk, infer=False)
    assert [seen_at(explorer, disks, cut) for cut in range(len(legal))] == legal
    assert len(checked) == len({explorer.identity(probe) for probe in checked}) == len(set().union(*legal))
    assert explorer.decided == explorer.states == sum(len(legal[i.last]) for i in model.epochs)


@given(small_traces())
def test_is_legal_agrees_with_the_naive_model(trace):
    model, legal = model_of(*trace), legal_disks(*trace)
    for probe in explore(model, whole_disk, infer=False, most=12)[2]:
        disk = disk_of(model, probe.state)
        assert [model.is_legal(probe.state, cut) for cut in range(len(legal))] == [disk in s for s in legal]


@settings(max_examples=300)
@given(small_traces(), st.integers(0, 255), st.data())
def test_inference_sees_what_brute_force_sees_at_every_cut(trace, salt, data):
    model, legal, recover = model_of(*trace), legal_disks(*trace), wandering(salt)
    first = data.draw(st.integers(0, model.last_cut))
    last = data.draw(st.integers(first, model.last_cut))
    explorer, observations, _ = explore(model, recover, infer=True, windows=[(first, last)])
    assert explorer.decided == explorer.states
    assert explorer.decided_cuts() == [(first, last)]
    for cut in range(first, last + 1):
        assert seen_at(explorer, observations, cut) == {on_bytes(recover, d, trace[0]) for d in legal[cut]}
    for sighting in explorer.observed():
        for cut in (sighting.first, sighting.last):
            disk = disk_of(model, explorer.witness(sighting.observation, cut).state)
            assert disk in legal[cut]
            assert on_bytes(recover, disk, trace[0]) == observations[sighting.observation]
    for probe in map(Probe.of, explorer.basic()):
        other = explorer.inferred_from(
            probe, [(probe.cut, probe.cut)], {explorer.identity(probe)}, Random(salt)
        )
        assert disk_of(model, other.state) in legal[other.cut]
        assert (
            on_bytes(recover, disk_of(model, other.state), trace[0]) == observations[explorer.lookup(probe)]
        )


@settings(max_examples=200)
@given(small_traces(), st.integers(0, 255), st.integers(0, 8))
def test_counts_are_exact_when_the_budget_ends_first(trace, salt, most):
    model, legal, sector = model_of(*trace), legal_disks(*trace), trace[0]
    touched = []

    def recover(read, sector):
        # Read-ahead: each check also reads a sector that it does not need, and never the same one.
        order = [(salt + len(touched)) % SECTORS]
        read(order[0] * sector, sector)
        touched.append(order)
        return wandering(salt)(lambda at, length: order.append(at // sector) or read(at, length), sector)

    explorer, _, checked = explore(model, recover, infer=True, most=most)
    known = [(disk_of(model, probe.state), order) for probe, order in zip(checked, touched, strict=True)]

    def decided(disk):
        part = lambda data, n: data[n * sector : (n + 1) * sector]  # noqa: E731
        return any(all(part(disk, n) == part(other, n) for n in order) for other, order in known)

    assert explorer.decided == sum(sum(map(decided, legal[i.last])) for i in model.epochs)
    wholly = explorer.decided_cuts()
    assert [spans.contains(wholly, cut) for cut in range(len(legal))] == [all(map(decided, s)) for s in legal]


def three_writes():
    return model_of(512, bytes(2048), [("write", n * 512, b"x" * 512, False) for n in range(3)])


def test_a_check_that_contradicts_an_inferred_state_is_noticed():
    model = three_writes()
    explorer = Explorer(model, [(0, 3)], 0)
    dropped, kept, *_ = map(Probe.of, explorer.basic())
    assert explorer.learn(dropped, {0: BASE}, 0)
    assert not explorer.learn(kept, {1: 1}, 1)


def test_windows_share_no_inference():
    explorer = Explorer(three_writes(), [(0, 3), (0, 3)], 0)
    probes = list(map(Probe.of, explorer.basic()))
    explorer.learn(probes[0], {}, 0)
    assert {(probe.window, explorer.lookup(probe)) for probe in probes} == {(0, 0), (1, None)}


def test_exploration_still_ends_when_splitting_is_cut_short(monkeypatch):
    monkeypatch.setattr(decision_tree, "_MAX_STEPS", 0)
    model, recover = three_writes(), wandering(1)
    explorer, observations, _ = explore(model, recover, infer=True)
    assert explorer.decided == explorer.states == 8
    legal = legal_disks(512, bytes(2048), [("write", n * 512, b"x" * 512, False) for n in range(3)])
    assert seen_at(explorer, observations, 3) == {on_bytes(recover, disk, 512) for disk in legal[3]}


def test_a_sector_overwritten_whole_before_it_is_read_is_not_in_the_read_set():
    disk = CrashStateDisk(three_writes(), CrashState(3))
    layer = Overlay.over(disk)
    layer.write(0, b"a" * 512)
    layer.write(512, b"b" * 100)
    layer.zero(1024, 512)
    assert layer.read(0, 1536) == b"a" * 512 + b"b" * 100 + b"x" * 412 + bytes(512)
    assert list(disk.reads) == [1]


def test_a_count_of_states_may_have_thousands_of_digits():
    model = model_of(512, bytes(512 * 15000), [("write", 0, b"x" * 512 * 15000, False)])
    explorer = Explorer(model, [(0, 1)], 0)
    assert explorer.states == 2**15000
    assert len(decimal(explorer.states)) == 4516
