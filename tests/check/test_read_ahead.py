"""Leaving the journal's read-ahead out of a read set, and each thing that keeps that sound."""

import re
import struct
import subprocess
from pathlib import Path
from unittest import mock

import pytest
from support.cells import session_of
from support.direct import cell_of

from benchmark.brute_force import compare
from testbed.check import read_ahead
from testbed.check.tree_cache import TreeCache
from testbed.crash.replay import Replay
from testbed.disk import ext4_journal
from testbed.disk.ext4_journal import Journal
from testbed.disk.overlay import Overlay
from testbed.judge.evidence import Observation
from testbed.vm.agent.files import TreeDigest
from testbed.vm.agent.probe_events import journal_blocks
from testbed.workload import remote

APPENDS = "for n in 1 2; do mark begin r$n x; echo r$n x >> log; sync log; mark ack r$n x; done"


class ImageFile:
    sector = 4096

    def __init__(self, path, size, *options):
        self.path, self.size = path, size
        subprocess.run(
            ["/sbin/mke2fs", "-q", "-E", "lazy_journal_init=1", *options, path, f"{size >> 20}M"], check=True
        )

    def read(self, offset, length):
        with self.path.open("rb") as file:
            file.seek(offset)
            return file.read(length)


@pytest.mark.parametrize(
    ("mebibytes", "options"),
    [(1024, ""), (64, "-b 1024 -O ^64bit -I 128"), (1024, "-O fast_commit"), (4096, "-J size=1024")],
)
def test_the_journal_is_where_debugfs_says(tmp_path, mebibytes, options):
    disk = ImageFile(tmp_path / "disk", mebibytes << 20, "-t", "ext4", *options.split())
    told = subprocess.run(
        ["/sbin/debugfs", "-R", "stat <8>", disk.path], capture_output=True, text=True
    ).stdout
    extents = [tuple(map(int, found)) for found in re.findall(r"\((\d+)-\d+\):(\d+)-(\d+)", told)]
    assert extents
    assert ext4_journal.find(disk).extents == [
        (start, first, last - first + 1) for start, first, last in extents
    ]


@pytest.mark.parametrize("options", ["-t ext3", "-t ext4 -O ^has_journal"])
def test_other_disks_have_no_journal_to_find(tmp_path, options):
    assert ext4_journal.find(ImageFile(tmp_path / "disk", 64 << 20, *options.split())) is None
    assert ext4_journal.find(Overlay(1 << 20, 512)) is None


def test_only_unused_blocks_just_after_a_used_one_are_read_ahead():
    journal = Journal(4096, [(0, 1000, 10), (10, 5000, 90)])

    def blocks(*used):
        return [(first // 4096, last // 4096) for first, last in journal.only_read_ahead(used)]

    assert blocks(1, 2, 5) == [(1003, 1004), (1006, 1009), (5000, 5026)]
    assert blocks(98, 1) == [(1002, 1009), (5000, 5022), (5089, 5089)]
    assert blocks() == []  # as from a probe that is switched off


def page(*words):
    return struct.pack(f"<QQ{len(words)}I", 0, 4 * len(words), *words).ljust(4096, b"\xaa")


def test_events_count_only_if_none_is_missing():
    event, long_pause = (5 | 77 << 5, 1, 2, 3, 4), (30 | 9 << 5, 1)
    pages = page(*event, 7, *long_pause, *event, 9) + page(*event, 7)
    assert journal_blocks(pages, 3) == {7, 9}
    assert (
        journal_blocks(pages, 4) is journal_blocks(pages[:-1], 3) is journal_blocks(page(*event), 1) is None
    )


def cell(folder, run=APPENDS, recover="cat log"):
    tables = {
        "workload": {"setup": ": > log", "run": run, "recover": recover},
        "filesystems": {"small": {"type": "ext4", "mkfs": "-J size=4"}},
        "matrix": {"filesystem": "small"},
        "crash": {"schedules": "quiet", "checks": 500},
    }
    return session_of(folder, tables)


@pytest.mark.guest
def test_the_audit_catches_a_read_set_that_is_too_small(tmp_path):
    def all_but_the_superblock(journal, used):
        return [(offset + 4096, offset + length - 1) for offset, length in journal.places]

    with cell(tmp_path) as session:
        sound = Replay(session).run()
        assert (session.oracle.judge(sound.evidence).verdict, sound.lacks_probe) == ("pass", False)
        assert (
            session.oracle.is_exhaustive(sound.evidence)
            and sound.coverage.checks - sound.coverage.audited < 12
        )
        with mock.patch.object(Journal, "only_read_ahead", all_but_the_superblock):
            wrong = Replay(session).run()
        assert wrong.coverage.inference == "discarded"
        assert session.oracle.judge(wrong.evidence).verdict == "inconclusive"


@pytest.mark.guest
def test_a_probe_that_loses_events_leaves_the_read_set_whole(tmp_path):
    silence = "mkdir /tmp/t; mount -t tracefs t /tmp/t; echo 0 > /tmp/t/tracing_on"
    with cell(tmp_path, run=f"{silence}; {APPENDS}") as session:
        found = Replay(session).run()
        assert (session.oracle.judge(found.evidence).verdict, found.lacks_probe) == ("pass", True)
        assert (
            session.oracle.is_exhaustive(found.evidence)
            and found.coverage.checks - found.coverage.audited > 12
        )


@pytest.mark.guest
def test_a_recovery_that_reads_the_journal_itself_has_it_in_its_read_set(tmp_path):
    """The block is in the guest's cache by then, so the host would not see that read."""
    with cell(
        tmp_path, recover="cat log; [ -s log ] || dd if=/dev/vdc bs=4k skip=${BLOCK:-0} count=1 >&2"
    ) as session:
        space = session.space("run")
        model = space.model
        epoch = max(model.epochs[:2], key=lambda one: len(one.choices))

        def left_unread(**environment):
            state = model.kept(epoch.last)
            with mock.patch.dict(session.cell.environment, environment):
                checked = space.infer(
                    session.recovery, state, epoch.last, remote.Scenario(None, 0, 0), TreeCache()
                )
            return set(epoch.choices) - set(checked.reads)

        block = max(left_unread(), key=lambda sector: sector in journal_sectors(model))
        assert block in journal_sectors(model) and block not in left_unread(BLOCK=str(block))


def journal_sectors(model):
    ((offset, length),) = ext4_journal.find(model.base).places
    return range(offset // model.sector, (offset + length) // model.sector)


@pytest.mark.parametrize(("used", "is_exact"), [({7, 8}, True), ({8}, False), (None, False)])
def test_a_report_that_lacks_the_first_block_of_replay_is_not_trusted(used, is_exact):
    guest, disk = mock.Mock(**{"stack.used_journal_blocks.return_value": used, "stack.tops": {}}), mock.Mock()
    with mock.patch.object(ext4_journal, "find", lambda _: Journal(4096, [(0, 1000, 99)], start=7)):
        assert read_ahead.leave_out(guest, disk, cell_of(Path(), {})) == disk.forget.called == is_exact


@pytest.mark.guest
def test_unflushed_pages_that_recover_does_not_read_cost_no_checks(tmp_path):
    """A digest reads all six, and so does the kernel's read-ahead after the first."""
    tables = {
        "workload": {
            "setup": "printf %24576s | tr ' ' o > a",
            "run": """mark begin a n
                printf %24576s | tr ' ' n | dd of=a bs=24k iflag=fullblock conv=notrunc,fdatasync; mark ack a n""",
            "recover": "echo a $(head -c 1 a)",
        },
        "crash": {"schedules": "quiet", "checks": 500},
    }
    with session_of(tmp_path, tables) as session:
        found = compare(session)
    assert (found.disks, found.disagreements) == (64, 0) and found.inferring_checks <= 4


def test_a_tree_that_recovers_in_a_second_way_is_noticed():
    trees, digest = TreeCache(), TreeDigest("times", "files")
    first, second = Observation(), Observation("unrecoverable")
    assert [trees.add(None, digest, seen) for seen in (first, first, second)] == [True, True, False]
