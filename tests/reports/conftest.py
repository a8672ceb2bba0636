import sys

import pytest
from driving import Run

from testbed.cli import main


@pytest.fixture
def cli(monkeypatch, capsys, tmp_path):
    """The command, in this process: starting Python anew would be most of each test's time."""

    def call(*words):
        monkeypatch.setattr(sys, "argv", ["testbed", *map(str, words)])
        capsys.readouterr()
        with pytest.raises(SystemExit) as ending:
            main()
        return Run(ending.value.code, *capsys.readouterr())

    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("COLUMNS", raising=False)
    return call
