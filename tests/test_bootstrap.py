"""What `bootstrap` asks apt and pip for. Both are stubs here; benchmark/first_run.py uses the real ones."""

import shutil
import subprocess

import pytest
from support.driving import ROOT

from testbed.base import optional_parts
from testbed.base.processes import require_tool
from testbed.errors import HostError

TOOLS = ("cat", "cksum", "dirname", "mkdir", "readlink", "tail", "tr", "true")
STUBS = {
    "bin/id": "echo 1000",
    "bin/apt-get": "",
    "bin/dpkg-query": 'for name in $(cat "$HOME/installed"); do printf "installed:%s " "$name"; done',
    # It is given `apt-get update -q`, or `sh -c SCRIPT sh PACKAGE...`.
    "bin/sudo": """echo "apt's chatter"; [ "$1" = sh ] || exit 0; shift 4
        [ ! -e "$HOME/offline" ] || { echo "E: no network"; exit 100; }
        echo "$@" >> "$HOME/installed" """,
    "bin/python3": "",
    ".venv/bin/python": 'for last; do :; done; echo "$last" >> "$HOME/pip"',
    ".venv/bin/testbed": 'echo "$TESTBED_BOOTSTRAP"',
    ".venv/bin/ruff": "",
}


class Host:
    """A checkout, on a Debian that has nothing installed."""

    def __init__(self, folder):
        self.folder = folder
        for name, script in STUBS.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(f"#!/bin/sh\n{script}\n")
            (folder / name).chmod(0o755)
        for name in TOOLS:
            (folder / "bin" / name).symlink_to(shutil.which(name))
        for name in ("bootstrap", "pyproject.toml"):
            shutil.copy(ROOT / name, folder)
        for name in ("installed", "pip"):
            (folder / name).touch()
        (folder / ".venv/stamp").write_text(f"{folder} of an older pyproject.toml")
        self.environment = {"PATH": f"{folder}/bin", "HOME": str(folder)}

    def bootstrap(self, *words):
        return subprocess.run(
            [self.folder / "bootstrap", *words], env=self.environment, capture_output=True, text=True
        )

    def asked(self, what):
        return (self.folder / what).read_text().split()


@pytest.fixture
def host(tmp_path):
    return Host(tmp_path)


def test_a_first_run_installs_no_optional_part_and_says_little(host):
    first = host.bootstrap("testbed", "run", "quickstart")
    assert first.stdout == f"{host.folder}/bootstrap\n"
    assert len(first.stderr.splitlines()) == 3 and "chatter" not in first.stderr
    assert "qemu-system-x86" in host.asked("installed")
    assert not [name for name in host.asked("installed") if "libvirt" in name or name == "skopeo"]
    assert host.bootstrap("testbed").stderr == ""
    assert host.asked("pip") == ["."]


@pytest.mark.parametrize(
    ("words", "extras", "with_libvirt"),
    [
        (["--install", "libvirt"], ".[libvirt]", True),
        (["--install", "cluster"], ".[cluster]", False),
        (["--install", "cluster", "libvirt"], ".[cluster,libvirt]", True),
        (["--install", "drgn"], ".[drgn]", False),
        (["ruff"], ".[cluster,dev]", False),
        (["true"], ".[cluster,dev,drgn,libvirt]", True),
    ],
)
def test_a_part_comes_when_it_is_first_asked_for(host, words, extras, with_libvirt):
    assert [host.bootstrap(*given).returncode for given in (["testbed"], words, words, ["testbed"])] == [
        0
    ] * 4
    assert host.asked("pip") == [".", extras]
    assert ("libvirt-daemon" in host.asked("installed")) == with_libvirt


@pytest.mark.parametrize(
    ("words", "status"), [("--help", 0), ("--version", 2), ("--install", 2), ("--install cluster typo", 2)]
)
def test_a_call_for_help_or_a_wrong_flag_installs_nothing(host, words, status):
    assert host.bootstrap(*words.split()).returncode == status
    assert host.asked("installed") == host.asked("pip") == []


def test_a_failure_shows_the_end_of_the_log_and_runs_nothing(host):
    (host.folder / "offline").touch()
    failed = host.bootstrap("testbed")
    assert (failed.returncode, failed.stdout) == (3, "")
    assert "E: no network" in failed.stderr and ".bootstrap/apt.log" in failed.stderr


def test_the_testbed_asks_for_a_tool_only_under_bootstrap(host, monkeypatch):
    host.bootstrap("testbed")
    for name, value in host.environment.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(optional_parts, "_installed", set())
    monkeypatch.setattr(shutil, "which", lambda name, path: name if name in host.asked("installed") else None)
    monkeypatch.delenv("TESTBED_BOOTSTRAP", raising=False)
    with pytest.raises(HostError, match="Install the package skopeo"):
        require_tool("skopeo")
    monkeypatch.setenv("TESTBED_BOOTSTRAP", str(host.folder / "bootstrap"))
    (host.folder / "offline").touch()
    with pytest.raises(HostError, match="bootstrap could not install skopeo"):
        require_tool("skopeo")
    (host.folder / "offline").unlink()
    assert require_tool("skopeo") == "skopeo"
