import os
import subprocess
import tomllib

import click
import pytest

from testbed.cli.try_ import command
from testbed.crash import late_flush
from testbed.errors import UsageError
from testbed.runner import try_plan
from testbed.trace.format import Trace, TraceWriter
from testbed.trace.marks import Mark

ODD = os.fsdecode(b"odd \xff\n'$(x)")


@pytest.mark.parametrize(
    "words", [["printf", "%s|", ODD, "", "a b", "{{ x }}", "\x7f"], ["printf '%s|' 1; printf '2|'"]]
)
def test_the_plan_gives_the_shell_the_very_words(words):
    plan = try_plan.make(try_plan.Question.of(words))
    (line,) = tomllib.loads(plan.text)["matrix"]["command"]
    assert plan.cells[0].environment["COMMAND"] == line
    expected = b"".join(os.fsencode(word) + b"|" for word in words[2:]) or b"1|2|"
    assert subprocess.run(["sh", "-c", line], capture_output=True).stdout == expected


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--filesystem", "ext5", "true"], "--filesystem: 'ext5' is not known. Did you mean"),
        (["--package", "a b", "true"], "--package: 'a b' is not the name of a Debian package"),
        (["--file", "nowhere", "true"], "--file: there is no 'nowhere'"),
        ([], "Missing COMMAND"),
    ],
)
def test_bad_flags_are_refused_by_their_own_names(flags, message):
    with pytest.raises((UsageError, click.UsageError), match=message):
        command.main(flags, standalone_mode=False)


@pytest.mark.guest
def test_a_copy_is_not_safe_and_its_plan_says_the_same(testbed):
    run = testbed("try", "--", "cp", "/etc/passwd", "copy")
    assert run.status == 1
    assert "NOT SAFE  copy can be missing" in run.stdout
    assert "`copy` was written before the command exited, and was not synced" in run.stdout
    assert "testbed inspect results/try/" in run.stdout
    (cell,) = testbed.run(testbed("try", "--plan", "cp", "/etc/passwd", "copy").stdout).cells
    assert [(v["kind"], v["key"], v["cause"]) for v in cell["violations"]] == [
        ("lost", "copy", "file-not-synced")
    ]


# On a busy host the command may outlast the usual five seconds.
NO_TIMER = ["--filesystem", "ext4:commit=600"]
SETUP = "mkdir dir; echo 1 > gone; echo 2 > dir/from; echo 3 > mode; echo 4 > same"
CHANGES = 'rm gone; mv dir/from dir/to; ln -s "$1" link; mkdir ./--deleted; echo 5 > "$1"; chmod 600 mode'


@pytest.mark.guest
def test_every_kind_of_change_is_found_and_sync_makes_all_safe(testbed):
    unsafe = testbed("try", "--json", *NO_TIMER, "--setup", SETUP, "--", "sh", "-c", CHANGES, "-", ODD)
    causes = {v["key"]: v["cause"] for v in unsafe.cells[0]["violations"] if v["kind"] == "lost"}
    assert causes == {
        **dict.fromkeys(["gone", "dir/from", "dir/to", "link", "%2D-deleted"], "directory-not-synced"),
        **dict.fromkeys(["odd%20%FF%0A'$(x)", "mode"], "file-not-synced"),
    }
    for said in (
        "gone can come back",
        "dir/to can be missing",
        "mode can be as it was before",
        "'odd \\xff\\n",
    ):
        assert f"NOT SAFE  {said}" in unsafe.stderr
    testbed.write("my script", f"{CHANGES}; sync")
    safe = testbed("try", "--setup", SETUP, "--file", "my script", "--", "sh", "/files/my script", "name")
    assert safe.status == 0, safe.stdout
    assert (
        "safe      --deleted, dir/from (removed), dir/to, gone (removed), link, mode, name\n" in safe.stdout
    )


@pytest.mark.guest
@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("echo 1 > /tmp/x", "changed nothing in /data"),
        ("touch x; nonesuch", "status 127, so it has promised nothing"),
    ],
)
def test_a_command_that_promises_nothing_never_passes(testbed, line, said):
    run = testbed("try", line)
    assert run.status == 3 and said in run.stdout


@pytest.mark.parametrize(("steps", "lucky"), [("flush exit ack", False), ("exit flush ack", True)])
def test_a_flush_that_comes_after_the_exit_is_not_the_commands(tmp_path, steps, lucky):
    trace = TraceWriter(tmp_path / "run.trace", 4096, 512)
    for step in steps.split():
        trace.flush() if step == "flush" else trace.mark(Mark("ack" if step == "ack" else "point", step))
    trace.close()
    assert bool(late_flush.problem(Trace(tmp_path / "run.trace"), "exit")) == lucky
