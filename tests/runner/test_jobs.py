import signal
import threading
import time

import pytest

from testbed.runner import jobs


def test_a_signal_that_does_not_wake_the_main_thread_is_handled_while_its_cell_runs():
    handled = threading.Event()

    def work(cell, slots):
        time.sleep(0.1)  # for the main thread to start waiting
        signal.pthread_kill(threading.get_ident(), signal.SIGUSR1)
        return handled.wait(10)

    before = signal.signal(signal.SIGUSR1, lambda *_: handled.set())
    try:
        assert jobs.each(["cell"], 1, work) == [True]
    finally:
        signal.signal(signal.SIGUSR1, before)


def test_no_more_cells_are_started_after_an_error():
    started = []

    def work(cell, slots):
        started.append(cell)
        time.sleep(0.05)
        raise OSError

    with pytest.raises(OSError):
        jobs.each(range(200), 1, work)
    assert len(started) < 200
