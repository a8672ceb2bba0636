"""The sandbox of `--native`: what a command in it cannot reach, its limits, and its read sets."""

import os
import socket
import subprocess
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest

from testbed.base.cancellation import Cancellation
from testbed.errors import GuestLost
from testbed.runner.plans import cells_of
from testbed.syscalls.patch import Step
from testbed.vm.agent.command import Command
from testbed.vm.launcher import Launcher

pytestmark = pytest.mark.guest  # it boots nothing, but needs the guest's image


def start():
    tables = {"workload": {"run": "true", "check": "true"}, "guest": {"memory": "256MiB"}}
    sandbox = Launcher(cells_of(tables, Path())[0], [], Cancellation()).start_on_the_host()
    assert sandbox.lay_out(as_kept=False)
    return closing(sandbox)


@pytest.fixture(scope="module")
def sandbox():
    with start() as started:
        yield started


def run(sandbox, line, seconds=60):
    running = sandbox.start(Command(line))
    running.end(kill=not running.wait(seconds))
    return running


def python(code):
    return f"python3 -c '{code}'"


def test_a_command_cannot_reach_the_hosts_files_processes_or_network(sandbox, tmp_path):
    name = f"testbed-{uuid.uuid4().hex}"
    (secret := tmp_path / name).write_text("secret")
    with (
        socket.create_server(("127.0.0.1", 0)) as tcp,
        socket.socket(socket.AF_UNIX) as abstract,
        subprocess.Popen(["sh", "-c", "read -r _", name], stdin=subprocess.PIPE) as process,
    ):
        abstract.bind(f"\0{name}")
        abstract.listen()
        tries = [
            f"cat {secret}",
            f"cat /proc/1/root{secret} || cat /proc/self/root/../..{secret}",
            f"kill -0 {process.pid} && grep -q {name[:-1]}[{name[-1]}] /proc/{process.pid}/cmdline",
            python(f'import socket; socket.create_connection(("127.0.0.1", {tcp.getsockname()[1]}))'),
            python(f'import socket; socket.socket(socket.AF_UNIX).connect("\\0{name}")'),
        ]
        for line in tries:
            assert subprocess.run(line, shell=True, capture_output=True).returncode == 0, line
            assert run(sandbox, line).status != 0, line
        process.stdin.close()


def test_a_command_is_nobody_on_the_host_and_cannot_undo_its_sandbox(sandbox):
    assert run(sandbox, "id -u; setpriv --reuid 100 id -u").output.split() == ["0", "100"]
    first = int(run(sandbox, "cat /proc/self/uid_map").output.split()[1])
    assert first not in (0, os.getuid())
    assert run(sandbox, "env").output.count("=") <= 6
    for line in (
        "mount -t tmpfs t /mnt",
        "unshare --user true",
        "chroot / true",
        "ls /proc/1/fd/0/",
        "readlink /proc/1/cwd",
        python("import socket; socket.socket(socket.AF_VSOCK)"),
        python('import os; os.memfd_create("m")'),
    ):
        assert run(sandbox, line).status != 0, line


def test_a_command_leaves_nothing_for_the_next(sandbox):
    assert run(sandbox, "touch /x /tmp/x /run/x /dev/shm/x; sleep 100 &").status == 0
    assert (
        run(sandbox, "ls /x /tmp/x /run/x /dev/shm/x 2>/dev/null; cat /proc/[0-9]*/comm | grep sleep").output
        == ""
    )


def test_its_processes_and_its_time_are_limited(sandbox):
    threads = "import threading, time; threading.stack_size(1 << 16); [threading.Thread(target=time.sleep, args=[9], daemon=True).start() for _ in range({})]"  # noqa: E501
    assert run(sandbox, python(threads.format(100))).status == 0
    assert "can't start new thread" in run(sandbox, python(threads.format(600))).errors
    assert run(sandbox, "while :; do :; done", seconds=0.3).status is None
    assert run(sandbox, "true").status == 0


def test_its_memory_is_limited():
    take = 'import time; x = b"x" * ({} << 20); time.sleep(1)'
    with start() as sandbox:
        assert run(sandbox, python(take.format(100))).status == 0
        assert (
            "No space left"
            in run(sandbox, "for n in 1 2 3; do head -c 100M /dev/zero > /tmp/$n; done").errors
        )
        with pytest.raises(GuestLost, match=r"more than \[guest\] memory"):
            run(sandbox, " & ".join([python(take.format(100))] * 3) + "; wait")


@pytest.mark.parametrize(
    ("line", "looked_up", "listed", "pages"),
    [
        ("true", "", [], {}),
        ("test -e missing; test -e d/a", "missing d d/a", [], {}),
        ("ls d", "d", ["d"], {}),
        ("dd if=d/a bs=4096 skip=2 count=1", "d d/a", [], {"d/a": {2}}),
        ("head -c 10 link", "link d d/a", [], {"d/a": {0}}),
        ("ln -s /data/d /tmp/l; cd /; test -e tmp/l/../b", "d b", [], {}),
        ("mv d e; head -c 10 e/a", "d e d/a", [], {"d/a": {0}}),
        ("rmdir d", "d", ["d"], {}),
        ("exec 3<d; head -c 10 /dev/fd/3/a", "d d/a", [], {"d/a": {0}}),
        ("echo x >> b", "b", [], {}),
        ("cp b /tmp", "b", [], {"b": {0, 1, 2, 3}}),
        (
            python('import mmap; f = open("b", "r+b"); mmap.mmap(f.fileno(), 0, offset=8192)'),
            "b",
            None,
            {"b": {2, 3}},
        ),
    ],
)
def test_its_read_set_has_what_a_command_looks_at_and_no_more(sandbox, line, looked_up, listed, pages):
    files = [
        Step((verb, path, number))
        for path in ("d/a", "b")
        for verb, number in (("mknod", 0o644), ("truncate", 16384))
    ]
    assert sandbox.lay_out(as_kept=False)
    assert not sandbox.files.change([Step(("mkdir", "d")), *files, Step(("symlink", "link", "d/a"))])
    sandbox.watch()
    run(sandbox, line)
    seen, read = sandbox.accesses(), {}
    for path, first, last in seen.pages:
        read.setdefault(path, set()).update(range(first, min(last, 3) + 1))
    assert seen.is_whole and read == pages
    assert set(seen.looked_up) & {"missing", "d", "d/a", "b", "e", "link"} == set(looked_up.split())
    assert listed is None or (set(seen.listed) >= set(listed) and "" not in seen.listed)


def test_it_outlives_the_thread_that_started_it():
    with ThreadPoolExecutor(1) as threads:
        started = threads.submit(start).result()
    with started as sandbox:
        assert run(sandbox, "sleep 0.2").status == 0


def test_a_program_in_data_may_have_seen_anything(sandbox):
    sandbox.watch()
    assert run(sandbox, "cp /bin/true ./true && ./true").status == 0
    assert not sandbox.accesses().is_whole
