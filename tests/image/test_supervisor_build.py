"""Building the supervisor."""

import subprocess

import pytest
from elftools.elf.elffile import ELFFile

from testbed.base.cancellation import Cancellation
from testbed.errors import HostError
from testbed.image import supervisor


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TESTBED_CACHE", str(tmp_path / "cache"))


def test_its_source_has_no_warning():
    flags = ["-fsyntax-only", "-Wall", "-Wextra", "-Wno-missing-field-initializers", "-Werror"]
    subprocess.run(["cc", *flags, *supervisor.SOURCE.glob("*.c"), supervisor.MARK_SOURCE], check=True)


def test_it_is_a_static_program_for_the_guest():
    with (supervisor.obtain(Cancellation()).folder / supervisor.PROGRAM).open("rb") as file:
        program = ELFFile(file)
        assert program.get_machine_arch() == "x64" and not list(program.iter_segments("PT_INTERP"))


def test_with_no_compiler_and_no_network_the_error_says_what_to_install(monkeypatch):
    monkeypatch.setenv("PATH", "")
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    with pytest.raises(HostError, match="Install gcc and libc6-dev"):
        supervisor.obtain(Cancellation())
