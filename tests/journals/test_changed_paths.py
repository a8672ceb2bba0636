"""Which files the workload of `testbed try` reads again after the command."""

import os
import runpy
from types import SimpleNamespace

import pytest
from support.driving import ROOT


@pytest.mark.parametrize(("ctime_ns", "is_read_again"), [(2_000_000_000, True), (2_000_000_123, False)])
def test_an_unchanged_time_is_trusted_only_if_it_is_fine(tmp_path, monkeypatch, ctime_ns, is_read_again):
    monkeypatch.syspath_prepend(ROOT / "journals")
    read_tree = runpy.run_path(str(ROOT / "journals/changed_paths.py"))["read_tree"]
    monkeypatch.chdir(tmp_path)
    (tmp_path / "config").write_text("old")
    status = SimpleNamespace(st_ino=1, st_size=3, st_mode=0o100644, st_uid=0, st_gid=0, st_ctime_ns=ctime_ns)
    with monkeypatch.context() as patched:
        patched.setattr(os, "lstat", lambda _: status)
        before = read_tree({})
        (tmp_path / "config").write_text("new")
        after = read_tree(before)
    assert (after != before) == is_read_again
