"""`[workload] data`, before any guest starts."""

import os
import tarfile
from datetime import UTC, datetime
from functools import partial

import pytest

from testbed.errors import BadSetting
from testbed.image.payload import pack_data
from testbed.runner import plans, try_plan
from testbed.store.folder import PLAN, RunFolder


def cells(folder, data, **tables):
    return plans.cells_of({"workload": {"data": data, "run": "true", "check": "true"}, **tables}, folder)


def sparse(path, size):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch()
    os.truncate(path, size)


@pytest.mark.parametrize("data", ["", "missing", "file", "a\0"])
def test_it_must_be_a_folder(tmp_path, data):
    (tmp_path / "file").touch()
    with pytest.raises(BadSetting, match=r"workload\.data: there is no folder"):
        cells(tmp_path, data)


def test_too_much_is_refused_at_once_but_a_second_name_takes_no_room(tmp_path):
    sparse(tmp_path / "start/a", 600 << 20)
    os.link(tmp_path / "start/a", tmp_path / "start/same")
    assert cells(tmp_path, "{{ set }}", matrix={"set": ["start"]})[0].workload.data == "start"
    sparse(tmp_path / "start/b", 600 << 20)
    with pytest.raises(BadSetting, match=r"Raise \[disk\] size"):
        cells(tmp_path, "start")
    question = try_plan.Question.of(["true"], data=str(tmp_path / "start"))
    assert try_plan.make(question).cells[0].disk.size > 2400 << 20


def test_earlier_runs_are_left_out(tmp_path):
    for name in ("mine", "run/plan.toml", "run/cells/a"):
        sparse(tmp_path / "start" / name, 1)
    sparse(tmp_path / "start/run/files/old.tar", 2 << 30)
    assert cells(tmp_path, "start")
    pack_data(tmp_path / "start", tmp_path / "packed")
    with tarfile.open(tmp_path / "packed") as archive:
        assert [(one.name, one.uid) for one in archive] == [(".", 0), ("./mine", 0)]


def test_runs_in_the_data_folder_do_not_change_the_data(tmp_path, monkeypatch):
    def start_a_run():
        run = RunFolder.create("plan", None, datetime.now(UTC))
        run.write(PLAN, "")
        return run.archive(run.add_archive(partial(pack_data, tmp_path)))

    monkeypatch.chdir(tmp_path)
    sparse(tmp_path / "mine", 1)
    (tmp_path / "empty").mkdir()
    first, second = start_a_run(), start_a_run()
    assert first.name == second.name
    with tarfile.open(second) as archive:
        assert archive.getnames() == [".", "./empty", "./mine"]


def test_the_folder_that_was_named_is_never_left_out(tmp_path):
    for name in ("plan.toml", "cells/a", "files/b"):
        sparse(tmp_path / "start" / name, 1)
    pack_data(tmp_path / "start", tmp_path / "packed")
    with tarfile.open(tmp_path / "packed") as archive:
        assert "./cells/a" in archive.getnames()


def test_try_has_an_inode_for_each_of_many_empty_files(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setattr(os, "walk", lambda top, onerror: [(top, [], ["file"] * 70_000)])
    size = try_plan.Question.of(["true"], data=str(tmp_path)).disk["size"]
    assert int(size.removesuffix("GiB")) << 30 > 2 * 70_000 * 16384
