"""Hypothesis strategies that damage a valid input, and a check on the outcomes that they reach."""

from hypothesis import strategies as st

ANY_BYTE = st.binary(min_size=1, max_size=1)
ODD_BYTE = st.sampled_from([b"\0", b"\1", b"\xff"]) | ANY_BYTE
TWO_BYTES = st.binary(min_size=2, max_size=2)
SEPARATORS = st.sampled_from([b"", b" ", b"\r\n", b"\0"])


@st.composite
def spliced(draw, data, junk=SEPARATORS | TWO_BYTES, edits=(0, 0, 1, 3)):
    """`data` after a number of edits, chosen from `edits`. Each puts junk in place of up to three bytes."""
    data = bytearray(data)
    for _ in range(draw(st.sampled_from(edits))):
        at = draw(st.integers(0, len(data)))
        data[at : at + draw(st.integers(0, 3))] = draw(junk)
    return bytes(data)


@st.composite
def overwritten(draw, data, junk=ANY_BYTE, edits=(1,), offsets=None):
    """`data` with junk written over it in place, so that its other fields stay where they were."""
    data = bytearray(data)
    offsets = st.integers(0, len(data) - 1) if offsets is None else offsets
    for _ in range(draw(st.sampled_from(edits))):
        at, written = draw(offsets), draw(junk)
        data[at : at + len(written)] = written
    return bytes(data)


def one_in(count):
    """True about once in `count` draws. It shrinks to False."""
    return st.sampled_from([False] * (count - 1) + [True])


def assert_reached(outcomes, **shares):
    """Each named outcome has at least this share of the counter. A fuzzer that is always refused tests little."""
    for name, share in shares.items():
        assert outcomes[name] >= max(1, share * outcomes.total()), f"too few were {name}: {outcomes}"
