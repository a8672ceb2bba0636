"""Sharing out a hunt, stopping it and going on, with stand-ins for the guest."""

import errno
from contextlib import nullcontext
from unittest.mock import Mock

import pytest

from testbed.base.cancellation import Cancellation
from testbed.base.progress import Progress
from testbed.base.slots import Slots
from testbed.errors import Cancelled, HostError
from testbed.hunt.hunter import Hunter
from testbed.hunt.shares import Hunters, Share
from testbed.hunt.trial import NotJudged, Trials
from testbed.results import CellContext
from testbed.runner.hunts.driver import HuntDriver
from testbed.runner.plans import cells_of
from testbed.store.cell_folder import CellFolder
from testbed.store.folder import RunFolder
from testbed.store.hunt_schema import Hunt
from testbed.store.job import Job


@pytest.fixture
def cell(tmp_path):
    return cells_of({"workload": {"generate": "random"}, "crash": {"checks": 6}}, tmp_path)[0]


@pytest.fixture
def hunter(cell, tmp_path):
    return Hunter(Mock(cell=cell, retrying=lambda _: CellContext(kernel="6")), tmp_path, Cancellation())


@pytest.fixture
def folder(cell, tmp_path):
    return RunFolder(tmp_path).cell(cell.name)


def run(cell, folder, search):
    hunters = Hunters(lambda _: nullcontext(lambda share, found, evidence: search(share, found)), Slots(), 4)
    executor = Mock(progress=Progress(), hunters=lambda *_: hunters)
    return HuntDriver().run(Job(cell, ()), RunFolder(folder.path.parents[1]), hunters.slots, executor)


def one_sequence(share, found):
    found.done, found.sequences, found.checks = [(share.numbers[0],) * 2], 1, 6


def test_a_hunt_that_is_stopped_while_it_tries_each_kind_tries_them_again(cell, folder, hunter, monkeypatch):
    monkeypatch.setattr(Trials, "execute", Mock(side_effect=Cancelled("stopped")))
    run(cell, folder, hunter.search)
    monkeypatch.setattr(Hunter, "_unsupported", lambda *_: ["reflink"])
    run(cell, folder, hunter.search)
    assert folder.hunt().unsupported == ["reflink"]


def test_a_hunt_ends_although_no_sequence_can_be_judged(cell, folder, hunter, monkeypatch):
    monkeypatch.setattr(Hunter, "_unsupported", lambda *_: [])
    monkeypatch.setattr(Trials, "execute", Mock(side_effect=[NotJudged("it hung")] * 50))
    assert run(cell, folder, hunter.search).verdict == "inconclusive"
    assert folder.hunt().unjudged == {"it hung": 6}


def test_a_kernel_that_crashes_while_each_kind_is_tried_is_reported(hunter, monkeypatch):
    def execute(_, sequence, crash_after):
        if sequence.calls[-1].kind == "collapse":
            raise NotJudged("it crashed")

    monkeypatch.setattr(Trials, "execute", execute)
    hunter.search(Share(range(0), Hunt(), 60, 600), found := Hunt())
    assert (found.unsupported, found.unjudged) == ([], {"it crashed": 1})


def test_a_share_ends_at_its_first_finding(hunter, monkeypatch):
    monkeypatch.setattr(Hunter, "try_one", lambda *arguments: arguments[-1].findings.append(Mock()))
    hunter.search(Share(range(50), Hunt(context=CellContext()), 60, 600), found := Hunt())
    assert found.done == [(0, 0)]


def test_a_folder_among_a_cells_files_does_not_cost_the_work_so_far(cell, folder):
    run(cell, folder, one_sequence)
    (folder.path / "results").mkdir()
    assert run(cell, folder, Mock()).coverage.sequences == 1


def test_nor_does_a_full_disk(cell, folder, monkeypatch):
    run(cell, folder, one_sequence)
    monkeypatch.setattr(CellFolder, "finish_hunt", Mock(side_effect=OSError(errno.ENOSPC, "No space")))
    with pytest.raises(HostError, match="--resume"):
        run(cell, folder, Mock())
    assert folder.hunt().sequences == 1
