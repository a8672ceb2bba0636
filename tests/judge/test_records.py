"""The oracle's rule for records, on tiny histories."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.histories import gate_of, history, saw

from testbed.crash.replay import Replay
from testbed.judge.checkers.records import anomalies
from testbed.judge.evidence import Observation, parse_records
from testbed.judge.history import History
from testbed.judge.oracle import Oracle
from testbed.judge.wording import describe
from testbed.trace import marks
from testbed.trace.marks import Mark


def wrong(past, seen, cut=None, strict=True):
    cut = past.last_cut if cut is None else cut
    found = anomalies(past, seen, [(cut, cut)], strict)
    assert all(describe(past, seen, anomaly, cut) for anomaly in found)
    return {(anomaly.kind, anomaly.key) for anomaly in found}


@pytest.mark.parametrize(
    ("script", "printed", "expected"),
    [
        ("begin a 1", "", set()),
        ("begin a 1", "a 1", set()),
        ("begin a 1; ack a 1", "", {("lost", "a")}),
        ("begin a 1; ack a 1; begin a 2", "a 1", set()),
        ("begin a 1; ack a 1; begin a 2; ack a 2", "a 1", {("lost", "a")}),
        ("begin a 1; begin a 2; ack a 1; ack a 2", "a 1", set()),
        ("begin a 1; begin a 2; ack a 2; begin a 3; ack a 3", "a 1", set()),
        ("begin a 1; ack a 1; begin a --deleted", "", set()),
        ("begin a 1; ack a 1; begin a --deleted; ack a --deleted", "a 1", {("lost", "a")}),
        ("begin a; ack a", "a", set()),
        ("begin a 1; ack a 1", "a 9", {("corrupt", "a")}),
        ("begin a 1; ack a 1", "a 1; a 1", {("corrupt", "a")}),
        ("begin a 1; ack a 1", "a 1; b 1", {("phantom", "b")}),
        ("ack a 1; ack a 2", "a 1", {("lost", "a")}),
        ("begin a 1; ack a 1; begin b 1", "b 1", {("lost", "a"), ("hole", "a")}),
        ("ack a 1; ack b 1", "b 1", {("lost", "a")}),
        ("begin a 1; begin b 1; ack a 1", "b 1", {("lost", "a")}),
        ("begin a 1; ack a 1; begin b 1; ack b 1", "a 1", {("lost", "b")}),
        # The oldest open begin is the one closed, so the second a=1 is still unacknowledged.
        ("begin a 1; begin a 1; ack a 1; begin a 2; ack a 2", "a 1", set()),
    ],
)
def test_at_the_last_cut(script, printed, expected):
    assert wrong(history(script), saw(printed)) == expected


def test_the_base_counts_as_acknowledged():
    past = history("begin a 2; ack a 2", base="a 1; b 1")
    assert wrong(past, saw("a 1; b 1"), cut=1) == set()
    assert wrong(past, saw("a 1; b 1"), cut=2) == {("lost", "a")}
    assert wrong(past, saw("a 1"), cut=0) == {("lost", "b")}


def test_a_value_may_not_appear_before_its_begin_unless_it_has_none():
    assert wrong(history("begin a 1; begin a 2"), saw("a 2"), cut=0) == {("phantom", "a")}
    assert wrong(history("begin a 1; begin a 2"), saw("a 2"), cut=1) == {("corrupt", "a")}
    assert wrong(history("ack a 1; ack a 2"), saw("a 2"), cut=0) == set()


def test_without_strictness_only_losses_count():
    assert wrong(history("ack a 1; ack b 1"), saw("a 7; c 1"), strict=False) == {("lost", "b")}


def test_an_ack_with_no_value_asks_only_that_the_key_is_there():
    past = History([], [(1, Mark("ack", "a", printed=True, any_value=True))], 1)
    assert wrong(past, saw("a anything")) == set()
    assert wrong(past, saw("")) == {("lost", "a")}


def test_failures_and_damage():
    past = history("ack a 1")
    assert wrong(past, Observation("unmountable")) == {("unmountable", None)}
    assert wrong(past, Observation("unrecoverable")) == {("unrecoverable", None)}
    oracle = Oracle(gate_of(promises=()), Replay.traits, {"run": past})
    found = oracle.anomalies("run", Observation(unclean=True), 1)
    assert [anomaly.subject for anomaly in found] == [("lost", "a"), ("unclean", None)]


@st.composite
def correct_stores(draw):
    """A store whose every change takes effect at some moment between its begin and its ack, on three threads."""
    base = draw(st.dictionaries(st.sampled_from("ab"), st.just("0")))
    held, threads, made, states = dict(base), {}, [], [[dict(base)]]
    for thread in draw(st.lists(st.integers(0, 2), max_size=30)):
        if thread not in threads:
            threads[thread] = [
                draw(st.sampled_from("ab")),
                draw(st.sampled_from([None, "0", "1", "2"])),
                False,
            ]
            made.append(Mark("begin", *threads[thread][:2]))
        elif not threads[thread][2]:
            key, value, _ = threads[thread]
            held = {k: v for k, v in {**held, key: value}.items() if v is not None}
            threads[thread][2] = True
            states[-1].append(dict(held))
            continue
        else:
            made.append(Mark("ack", *threads.pop(thread)[:2]))
        states.append([dict(held)])
    return History(base.items(), list(enumerate(made, 1)), len(made)), states


@settings(max_examples=600)
@given(correct_stores())
def test_every_correct_history_is_accepted(store):
    past, states = store
    for cut, possible in enumerate(states):
        for held in possible:
            assert wrong(past, Observation(records=tuple(sorted(held.items()))), cut) == set()


@given(correct_stores(), st.dictionaries(st.sampled_from("abc"), st.sampled_from("0123")))
def test_judging_many_cuts_at_once_equals_the_rule_as_written(store, held):
    past, seen = store[0], Observation(records=tuple(sorted(held.items())))
    found = [b for b in anomalies(past, seen, [(0, past.last_cut)]) if b.kind != "hole"]
    for cut in range(past.last_cut + 1):
        for key in "ab":
            records = [r for r in past.by_key.get(key, []) if r.begin <= cut]
            acked = [r for r in records if r.ack is not None and r.ack <= cut]
            allowed = {r.value for r in records if not (r in acked and any(o.begin > r.ack for o in acked))}
            blamed = [b for b in found if b.key == key and any(a <= cut <= z for a, z in b.cuts)]
            assert len(blamed) == (held.get(key) not in (allowed if records else {None}))


@pytest.mark.parametrize(
    "output",
    [
        b"a 1\nb x y\n",
        b"b\tx y  \r\n\r\n  a   1\r\n",
        b"\xef\xbb\xbfa 1\n\n\nb x y",
        b"a 1\t\nb x y\n \n",
        b"\xef\xbb\xbfa 1\r\n\xef\xbb\xbfb x y\r\n",
    ],
)
def test_recover_may_print_loosely(output):
    assert parse_records(output) == (("a", "1"), ("b", "x y"))


@given(st.binary(max_size=30))
def test_any_value_that_can_be_marked_reads_back_the_same_from_recover(value):
    try:
        mark = marks.parse(b"ack key " + value)
    except ValueError:
        assert b"\n" in value
    else:
        assert parse_records(b"key " + value + b"\n") == (("key", mark.value),)


@pytest.mark.parametrize(
    "line", [b"", b"ack", b"save a", b"point a b", b"ack --evidence x", b"ack a " + b"x" * 70000]
)
def test_bad_marks_are_refused(line):
    with pytest.raises(ValueError, match=r"expected|at most"):
        marks.parse(line)


def test_the_observations_of_a_long_log_share_their_lines():
    lines = [b"r%d v%d\n" % (n, n) for n in range(300)]
    kept = [Observation(records=parse_records(b"".join(lines[:n]))) for n in range(301)]
    assert len({id(line) for seen in kept for line in seen.records}) == 300
