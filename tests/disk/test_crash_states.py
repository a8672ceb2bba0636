"""The crash model's limits. tests/search/test_explorer.py compares its states with those of a naive model."""

import pytest
from support.naive import model_of

from testbed.base import limits
from testbed.errors import Inconclusive


@pytest.mark.parametrize(
    ("step", "cause"),
    [(("zero", 0, bytes(4096), False), "writes over 100 sectors"), (("write", 0, b"f", True), "across FUA")],
)
def test_small_events_cannot_fill_the_memory(monkeypatch, step, cause):
    monkeypatch.setattr(limits, "TRACE_SECTORS", 100)
    first = ("write", 0, b"w" * 4096, False)
    model_of(512, bytes(4096), [first, *[step] * 5])
    with pytest.raises(Inconclusive, match=cause):
        model_of(512, bytes(4096), [first, *[step] * 90])
