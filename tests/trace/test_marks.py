"""Any line that a guest sends as a mark is refused, or can be stored in a trace."""

from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.mutations import assert_reached, spliced

from testbed.base import limits
from testbed.trace import marks
from testbed.trace.format import Trace, TraceWriter

VERBS = st.sampled_from([b"begin", b"ack", b"point"])
WORDS = st.sampled_from(
    [b"--evidence", b"--deleted", b"k", b"\xed\xa0\x80", b"\x1b[2J", b"\t", "\u2028é".encode()]
)


@st.composite
def lines(draw):
    return draw(spliced(b" ".join([draw(VERBS), *draw(st.lists(WORDS, max_size=4))])))


def read_back(path, mark):
    writer = TraceWriter(path, limits.MiB, 4096)
    writer.mark(mark)
    writer.close()
    events = Trace(path).events
    path.unlink()
    return [event.mark for event in events]


def test_any_line_is_refused_or_is_a_mark_that_a_trace_holds(tmp_path):
    outcomes = Counter()

    @settings(max_examples=100)
    @given(lines())
    def check(line):
        try:
            mark = marks.parse(line)
        except ValueError:
            outcomes["refused"] += 1
            return
        outcomes["accepted"] += 1
        assert mark.key and " " not in mark.key
        assert read_back(tmp_path / "trace", mark) == [mark]

    check()
    assert_reached(outcomes, accepted=0.1, refused=0.1)


def test_the_longest_mark_fits_in_a_trace_and_a_longer_one_is_refused(tmp_path):
    longest = b"ack k ".ljust(limits.MARK_BYTES, b"\1")
    mark = marks.parse(longest)
    assert read_back(tmp_path / "trace", mark) == [mark]
    with pytest.raises(ValueError, match="at most 65536 bytes"):
        marks.parse(longest + b"v")
