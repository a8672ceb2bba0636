"""The list of what a command has changed outside the test disk."""

import pytest
from support.direct import started

from testbed.errors import GuestLost
from testbed.vm.agent import outside
from testbed.vm.agent.command import Command

CHANGES = """
printf one > ~/new; ln -s nowhere /run/link; rm /etc/passwd; head -c 200000 /dev/zero > /dev/shm/large
true >> /etc/group; mkdir /opt/folder; mkfifo /tmp/pipe; touch inside
mkdir /tmp/__pycache__ /tmp/.cache; cd /tmp; touch __pycache__/a.pyc $(seq -f .cache/%g 300)
mkdir -p deep/er; touch deep/er/file
"""


def changes_of(guest, command):
    running = guest.start(command)
    assert running.wait(120)
    running.end()
    return {file.path: (file.kind, file.content) for file in running.outside}


@pytest.mark.guest
def test_files_links_and_removals_are_listed_and_a_cache_crowds_out_none(tmp_path):
    with started(tmp_path, {}) as (_, guest):
        found = changes_of(guest, Command(CHANGES, lists_outside=True))
        assert not changes_of(guest, Command("true", lists_outside=True))
        assert not changes_of(guest, Command("touch /tmp/file"))
    assert len(found) < 300
    assert {path: what for path, what in found.items() if ".cache" not in path} == {
        "/root/new": ("file", b"one"),
        "/run/link": ("link", None),
        "/etc/passwd": ("removed", None),
        "/dev/shm/large": ("file", None),
        "/tmp/deep/er/file": ("file", b""),
    }


@pytest.mark.guest
def test_a_watched_path_is_listed_only_if_it_is_looked_for(tmp_path):
    watched = ["/root/.app/tested", "/tmp/a.db", "/etc/passwd", "/root/.app/listed", "/run/alone"]
    line = "test ! -e ~/.app/tested && ! cat /tmp/*.db && grep root /etc/passwd && ls ~/.app && cp /opt/a/b ~/copy"
    command = Command(line, lists_outside=True, plants={**dict.fromkeys(watched), "/opt/a/b": b"\xff"})
    with started(tmp_path, {}) as (_, guest):
        found = changes_of(guest, command)
    assert {path for path, (kind, _) in found.items() if kind == "sought"} == set(watched[:3])
    assert found["/root/copy"] == ("file", b"\xff")


@pytest.mark.parametrize("entries", [None, [["relative", "file", 0, True]], [["/a", "file", -1, True]], [[]]])
def test_a_malformed_list_loses_the_guest(entries):
    with pytest.raises(GuestLost, match="malformed"):
        outside.parse(entries, b"")
