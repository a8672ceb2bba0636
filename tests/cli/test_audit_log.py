"""`testbed audit-log`, on a sealed log whose private key nobody has."""

import json

import pytest
from click.testing import CliRunner
from support.destination_rig import journal

from testbed.cli.audit_log import command
from testbed.errors import UsageError


@pytest.fixture(scope="module")
def lines(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sealed")
    for step in ("setup", "run"):
        journal("audit-log", step, folder, sealed="yes")
    return (folder / "audit.log").read_bytes().splitlines(keepends=True)


def verify(path, *flags):
    options = {"standalone_mode": False, "catch_exceptions": False}
    result = CliRunner().invoke(command, [str(path), "--json", *flags], **options)
    return json.loads(result.stdout), result.return_value


@pytest.mark.parametrize(
    ("damage", "state", "status"),
    [
        (lambda lines: lines, "intact", 0),
        (lambda lines: [], "short", 0),
        (lambda lines: lines[:4], "short", 0),
        (lambda lines: [*lines[:4], lines[4][:99]], "torn", 0),
        (lambda lines: [*lines[:4], bytes(4096)], "zero-filled", 0),
        (lambda lines: [*lines[:5], lines[5].replace(b"sealed:", b"sealed:A")], "altered", 1),
        (lambda lines: lines[:2] + lines[3:], "removed", 1),
        (lambda lines: lines[::-1], "reordered", 1),
        (lambda lines: [bytes(512), b"".join(lines)[512:]], "hole", 3),
    ],
)
def test_each_state_has_its_exit_status(tmp_path, lines, damage, state, status):
    log = tmp_path / "log"
    log.write_bytes(b"".join(lines))
    head = verify(log)[0]["head"]
    log.write_bytes(b"".join(damage(lines)))
    answer, returned = verify(log, "--head", head)
    assert (answer["state"], returned) == (state, status)


def test_bad_input_is_refused_with_a_next_step(tmp_path):
    (tmp_path / "other").write_text("not a log")
    with pytest.raises(UsageError, match="nothing like an audit log"):
        verify(tmp_path / "other")
    with pytest.raises(UsageError, match="cannot read"):
        verify(tmp_path / "missing")
    with pytest.raises(UsageError, match="SEQUENCE:HASH"):
        verify(tmp_path / "other", "--head", "6")


def test_the_real_command_fails_on_tampering(testbed, lines):
    (testbed.folder / "log").write_bytes(b"".join(lines[1:]))
    run = testbed("audit-log", "log")
    assert (run.status, run.stdout.split(":")[0]) == (1, "removed")


def test_a_device_is_not_read_and_text_that_ends_no_entry_is_soon_verified(tmp_path):
    with pytest.raises(UsageError, match="is a device"):
        verify("/dev/null")
    (tmp_path / "log").write_bytes(b"1 %s " % (b"0" * 64) * 50_000)  # a quadratic search takes many minutes
    assert verify(tmp_path / "log")[0]["state"] == "torn"
