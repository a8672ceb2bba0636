"""Marks on their way into a dm-log-writes log, and back."""

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from support.exchanging import CLOSED, captured, imported
from support.logs import MARK, log_of

from testbed.capture.ack_pattern import PrintedAcks
from testbed.disk import exchange
from testbed.errors import UsageError
from testbed.trace import log_doubts, log_marks, marks
from testbed.trace.marks import Mark

WORDS = st.one_of(
    st.sampled_from(["--deleted", "--evidence", "ack", "point", "a\0b", "a\xa0", "\x1c", "a b", "\\x00", ""]),
    st.lists(st.sampled_from('a -\t"\\\0\x85\xe9\u2028\ufeff'), max_size=4).map("".join),
)


@st.composite
def made_marks(draw):
    """What the `mark` command or an `ack_pattern` makes of some words."""
    source = draw(st.sampled_from(["begin", "ack", "ack --evidence e", "point", "=(?P<value>.*)", "="]))
    key, value = draw(WORDS), draw(WORDS)
    try:
        if source.startswith("="):
            (mark,) = PrintedAcks(rf"(?P<key>[^ \t\f\v\ufeff]+){source}").feed(f"{key}={value}\n".encode())
            return mark
        return marks.parse(f"{source} {key} {'' if source == 'point' else value}".encode())
    except ValueError:
        return Mark("ack", "empty")


def round_trip(folder, made):
    """The count of shortened marks, and the trace that comes back."""
    _, shortened = exchange.export(
        captured(folder / "cell", lambda trace: [trace.mark(mark) for mark in made]), folder / "out"
    )
    return shortened, imported(folder, (folder / "out/writes.log").read_bytes())


@settings(max_examples=15)
@given(made=st.lists(made_marks(), min_size=6, max_size=10))
@example(made=[Mark("ack", "key", printed=True, any_value=True), Mark("ack", "key", None, "receipt")])
def test_marks_survive_a_round_trip(tmp_path_factory, made):
    _, trace = round_trip(tmp_path_factory.mktemp("marks"), made)
    assert [mark for _, mark in trace.marks()] == [*made, Mark("point", "dm-log-writes-end")]


def test_other_tools_find_a_printed_ack_by_its_plain_text():
    data = log_marks.encode(Mark("ack", "key", printed=True, any_value=True))
    assert data.partition(b"\0")[0] == b"ack key"


def test_a_mark_that_an_export_shortens_becomes_no_record_and_the_import_says_so(tmp_path):
    fits, *too_long = (Mark("ack", "k", "v" * (length - 6)) for length in (478, 479, 600))
    shortened, trace = round_trip(tmp_path, [fits, *too_long, Mark("ack", "k", "v" * 470, printed=True)])
    assert shortened == 3
    assert [mark for _, mark in trace.marks() if mark.verb != "point"] == [fits]
    assert [note[:19] for note in log_doubts.told_in(trace)] == ["3 marks did not fit"]


@pytest.mark.parametrize("size", [512, 4096])
@pytest.mark.parametrize("start", ["ack key ", "begin key ", "ack --evidence "])
def test_a_record_that_the_kernel_may_have_cut_is_refused(tmp_path, size, start):
    def log(length):
        return log_of([(0, MARK, start.ljust(length, "v")), CLOSED], size)

    with pytest.raises(UsageError, match=f"the mark '{start}vvv.* reaches {size - 33:,} bytes"):
        imported(tmp_path, log(size - 33))
    assert len(imported(tmp_path, log(size - 34)).events) == 2
