"""A guest's sandbox is used again only if the last command has left nothing in it."""

import pytest
from support.cells import session_of

from testbed.vm.agent.command import Command

pytestmark = pytest.mark.guest

WHICH = "cut -d ' ' -f 22 /proc/1/stat"  # when its first process started
SOCKET = "python3 -S -c 'import socket; s = socket.create_server((\"127.0.0.1\", 9)); socket.create_connection(s.getsockname())'"  # noqa: E501
QUEUE = "python3 -S -c 'import ctypes; assert ctypes.CDLL(None).mq_open(b\"/q\", 0o102, 0o600, None) >= 0'"
LEAVING = [
    *(f"touch {path}" for path in ("/x", "/etc/passwd", "/tmp/x", "/run/lock/x", "/dev/shm/x")),
    *("chmod 700 /tmp", "rm /etc/hosts", "mount -t tmpfs t /mnt", "mkdir m; mount -t tmpfs t m"),
    *("hostname other", "ipcmk -M 4096", "ipcmk -S 1", QUEUE, SOCKET, "sleep 100 &"),
]


def test_only_a_clean_sandbox_is_used_again(tmp_path):
    with (
        session_of(tmp_path, {"workload": {"run": "touch x", "check": "true"}}) as session,
        session.recovery.mounted(session.prepared.base) as guest,
    ):

        def run(line):
            running = guest.start(Command(line))
            running.wait(60)
            running.end()
            assert running.status == 0, running.output
            return running.output

        first = run(WHICH)
        run("echo x > /data/x; echo x > /tmp/x; rm /tmp/x; ls / | wc")
        assert (run(WHICH), run("echo $$; cat x")) == (first, "2\nx")
        for line in LEAVING:
            before = run(WHICH)
            run(line)
            assert run(WHICH) != before, line
