"""A spare guest tries the kills early, and touches the evidence only in its turn."""

import threading
from unittest import mock

import pytest
from support.cells import WORKLOAD, session_of
from support.fake_guest import FakeLauncher, read, save

from testbed.crash.replay import Replay
from testbed.crash.restart import ahead
from testbed.crash.restart.continuation import Restarts


@pytest.fixture
def restarts(tmp_path):
    tables = {"workload": WORKLOAD, "crash": {"schedules": "quiet"}}
    with session_of(tmp_path, tables, FakeLauncher({"run": save, "recover": read})) as session:
        session.spares.give_back(session.guest.another())
        yield Restarts(session, Replay(session).run(), mock.Mock())


def test_the_second_begins_at_once_and_ends_after_the_first(restarts):
    order, has_begun = [], threading.Event()

    def first(own):
        assert has_begun.wait(30)
        order.append(("first", own.session.guest is restarts.session.guest))

    def second(own):
        has_begun.set()
        own.await_the_turn()
        order.append(("second", own.session.guest is restarts.session.guest))

    ahead.in_order(restarts, first, second)
    assert order == [("first", True), ("second", False)]


@pytest.mark.parametrize("failing", [0, 1])
def test_an_error_of_either_is_raised_and_the_second_gets_no_turn_after_one(restarts, failing):
    done = []
    parts = [lambda own: done.append("first"), lambda own: (own.await_the_turn(), done.append("second"))]
    parts[failing] = mock.Mock(side_effect=KeyError)
    with pytest.raises(KeyError):
        ahead.in_order(restarts, *parts)
    assert done == ["first"] * failing
