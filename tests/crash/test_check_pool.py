"""The order in which basic states are handed to guests."""

import pytest

from testbed.crash.check_pool import interleaved


@pytest.mark.parametrize("count", [0, 1, 5, 16, 17, 50])
def test_interleaving_loses_no_state(count):
    assert sorted(interleaved(range(count))) == list(range(count))


def test_interleaving_keeps_neighbours_apart():
    assert list(interleaved(range(10))) == [0, 4, 8, 1, 5, 9, 2, 6, 3, 7]
