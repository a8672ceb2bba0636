"""Stores to a mapping, in real guests: each by itself where they are stepped through, and by pages where not."""

import pytest
from support.driving import compile_static
from support.supervised import supervised

pytestmark = pytest.mark.guest

BESIDE_OTHER_CALLS = """
import mmap, os
large, log = mmap.mmap(os.open("large", os.O_RDWR), 0), os.open("log", os.O_WRONLY | os.O_CREAT)
large[0] = 1
large[8:10] = b"bb"
for _ in range(300):
    os.write(log, b"x")
large[0] = 2
large.flush()
"""
MORE_WAYS = """
large.resize(8 << 20)
large[5 << 20] = 3
assert os.system("/files/stores") == 0
small = mmap.mmap(os.open("a", os.O_RDWR), 0)
small[0] = 4
with open("log", "rb", 0) as file:
    assert file.readinto(memoryview(small)[1:3]) == 2
small[3] = 5
"""
KILLED = """
import signal, time
os.write(fd := os.open("busy", os.O_RDWR | os.O_CREAT), b"ab")
busy = mmap.mmap(fd, 0)
for _ in range(3):
    if not (child := os.fork()):
        while True:
            busy[0] ^= 1
    time.sleep(0.2), os.kill(child, signal.SIGSTOP)
    assert os.WIFSTOPPED(os.waitpid(child, os.WUNTRACED)[1])
    os.kill(child, signal.SIGCONT), time.sleep(0.05), os.kill(child, signal.SIGKILL), os.wait()
busy[1] = 1
"""


def stores(model, path):
    return [effect for effect in model.effects if effect.call.call.is_store and effect.path == path]


def shown(model, path):
    return [(one.offset, one.data, one.call.call.is_stepped) for one in stores(model, path)]


@pytest.fixture(scope="module")
def stepped(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stepped")
    compile_static("stores", folder)
    return supervised(folder, BESIDE_OTHER_CALLS + MORE_WAYS + KILLED, steps_stores=True, programs=["stores"])


def test_without_steps_a_page_has_only_its_last_bytes_and_many_calls_do_not_end_the_comparing(tmp_path):
    model = supervised(tmp_path, BESIDE_OTHER_CALLS)
    assert shown(model, "large") == [(0, b"\1" + bytes(7) + b"bb", False), (0, b"\2", False)]
    assert not model.unseen_mappings and all(one.syncs for one in stores(model, "large"))


def test_each_store_of_python_has_its_place_among_the_calls_and_its_line(stepped):
    flag, *data, again, moved = stores(stepped, "large")
    assert all(is_stepped for *_, is_stepped in shown(stepped, "large")) and not stepped.unseen_mappings
    assert [(one.offset, one.data) for one in (flag, again, moved)] == [
        (0, b"\1"),
        (0, b"\2"),
        (5 << 20, b"\3"),
    ]
    assert b"".join(one.data for one in data) == b"bb" and again.number - data[-1].number == 301
    calls = [one.call.call for one in (flag, data[0], again)]
    assert [stepped.record.scripts[call.script].lines[0][1] for call in calls] == [3, 4, 7]
    assert calls[0].site != calls[1].site


def test_threads_and_children_lose_no_store_and_their_own_signals_reach_them(stepped):
    found = shown(stepped, "b")
    for place in (100, 101, 102):
        assert [data for at, data, _ in found if at == place] == [bytes([n]) for n in range(1, 101)]
    assert found[300:] == [
        (4094, b"abcd", True),
        (5000, b"r" * 9000, True),
        (0, b"c", True),
        (1, b"\x09", True),
    ]
    assert len({one.call.call.site for one in stores(stepped, "b")}) == 5


def test_a_process_may_be_stopped_and_killed_in_a_step(stepped):
    *of_children, last = shown(stepped, "busy")
    assert of_children and last == (1, b"\1", True)


def test_a_read_into_the_mapping_works_and_ends_the_steps(stepped):
    assert shown(stepped, "a") == [(0, b"\4", True), (1, b"xx\5", False)]


@pytest.mark.long
def test_past_the_limit_a_file_is_compared(tmp_path):
    program = """
        import mmap, os
        a, b = (mmap.mmap(os.open(name, os.O_RDWR), 0) for name in "ab")
        for n in range(10_000):
            a[0] = 0
        a[1] = a[2] = b[0] = 1
        """
    model = supervised(tmp_path, program, steps_stores=True)
    assert (shown(model, "a"), shown(model, "b")) == ([(1, b"\1\1", False)], [(0, b"\1", True)])
