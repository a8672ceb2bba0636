"""A finding's script, with stand-ins for the tools that need root."""

import os
import subprocess

import pytest
from agent import calls
from support.hunting import sequence

from testbed.hunt import result
from testbed.runner.plans import cells_of
from testbed.store.hunt_schema import Finding, Hunt, Seen

MERELY_DIRTY = """fsck.fat 4.2 (2021-01-31)
Dirty bit is set. Fs was not properly unmounted and some data may be corrupt.
 Automatically removing dirty bit.

Leaving filesystem unchanged.
crashed: 1 files, 1/261627 clusters"""


@pytest.fixture
def status(tmp_path):
    def of_script(failure, filesystem, tools, **more):
        plan = {
            "workload": {"generate": "random"},
            "filesystems": {"it": filesystem},
            "matrix": {"filesystem": "it"},
        }
        hunt = Hunt(findings=[Finding(sequence("create a; fsync a").calls, Seen(None, failure), 0, **more)])
        _, files = result.result_of(cells_of(plan, tmp_path)[0], hunt)
        idle = dict.fromkeys(["mount", "umount", "truncate", "cp", f"mkfs.{filesystem['type']}"], "")
        for name, text in (idle | tools).items():
            (tmp_path / name).write_text(f"#!/bin/sh\n{text}\n")
            (tmp_path / name).chmod(0o755)
        environment = os.environ | {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
        return subprocess.call(["sh", "-c", files["reproducer-1.sh"]], env=environment)

    return of_script


@pytest.mark.parametrize(
    ("filesystem", "tools", "expected"),
    [
        ("ext4", {"e2fsck": "exit 0"}, 0),
        ("ext4", {"e2fsck": "exit 4"}, 1),
        ("ext4", {"mkfs.ext4": "exit 1"}, 2),
        ("vfat", {"fsck.vfat": f"echo '{MERELY_DIRTY}'; exit 1"}, 0),
        ("vfat", {"fsck.vfat": "echo Reclaimed 1 unused cluster; exit 1"}, 1),
        ("f2fs", {"fsck.f2fs": "echo Mismatch hash_code"}, 1),
    ],
)
def test_it_reads_fsck_as_the_hunt_does(status, filesystem, tools, expected):
    assert status("unclean", {"type": filesystem}, tools) == expected


@pytest.mark.parametrize(("repair", "expected"), [(False, 1), (True, 0)])
def test_it_repairs_the_disk_if_the_plan_does(status, repair, expected):
    tools = {"e2fsck": "touch repaired; exit 1", "mount": "[ $5 = disk -o -e repaired ] || exit 32"}
    assert status("unmountable", {"type": "ext2", "repair": repair}, tools) == expected


def test_it_uses_the_files_since_the_kernel_may_have_crashed_only_then(status):
    assert status("unmountable", {"type": "ext4"}, {"mount": "[ $5 = disk ] || mkdir mnt/new"}) == 1


def test_it_looks_for_what_a_disk_that_keeps_its_cache_was_left_with(status):
    tools = {"mount": "rm -f mnt/a"}
    assert status("unmountable", {"type": "ext4"}, tools) == 0
    assert status("unmountable", {"type": "ext4"}, tools, seen_with_cache=Seen({})) == 1


def test_an_selinux_label_is_no_part_of_a_tree(tmp_path, monkeypatch):
    (tmp_path / "a").touch()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(os, "listxattr", lambda *_, **__: ["security.selinux"])
    assert calls.tree()["a"].keys() == {"mode"}
