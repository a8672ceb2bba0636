import hashlib
import os
import subprocess
import tomllib

import click
import pytest
from support.driving import classes, kinds, quiet

from testbed.cli.try_ import command
from testbed.errors import UsageError
from testbed.report.path_values import holding
from testbed.runner import try_plan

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
        (["--check", " ", "true"], "--check is empty"),
        ([], "Missing COMMAND"),
    ],
)
def test_bad_flags_are_refused_by_their_own_names(flags, message):
    with pytest.raises((UsageError, click.UsageError), match=message):
        command.main(flags, standalone_mode=False)


@pytest.mark.guest
@pytest.mark.long
def test_a_copy_is_not_safe_and_its_plan_says_the_same(testbed):
    run = testbed("try", "--", "cp", "/etc/passwd", "copy")
    assert run.status == 1
    assert "NOT SAFE    copy can be missing" in run.stdout
    assert "`copy` was written before the command exited, and was not synced" in run.stdout
    assert "testbed inspect results/try/" in run.stdout
    plan = testbed("try", "--plan", "cp", "/etc/passwd", "copy").stdout
    (cell,) = testbed.run(quiet(plan)).cells
    assert [(v["kind"], v["key"], v["cause"]) for v in cell["violations"]] == [
        ("lost", "(state)", "file-not-synced")
    ]


SETUP = "mkdir dir; echo 1 > gone; echo 2 > dir/from; echo 3 > mode; echo 4 > same"
CHANGES = 'rm gone; mv dir/from dir/to; ln -s "$1" link; mkdir ./--deleted; echo 5 > "$1"; chmod 600 mode'


@pytest.mark.guest
@pytest.mark.long
def test_every_kind_of_change_is_found_and_sync_makes_all_safe(testbed):
    unsafe = testbed("try", "--json", "--durable", "--setup", SETUP, "--", "sh", "-c", CHANGES, "-", ODD)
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
        assert f"NOT SAFE    {said}" in unsafe.stderr
    testbed.write("my script", f"{CHANGES}; sync")
    safe = testbed(
        "try", "--durable", "--setup", SETUP, "--file", "my script", "--", "sh", "/files/my script", "name"
    )
    assert safe.status == 0, safe.stdout
    assert (
        "safe        --deleted, dir/from (removed), dir/to, gone (removed), link, mode, name\n" in safe.stdout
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


OLD = ["--setup", "echo old > config"]
OVERWRITE, REPLACE = "echo new > config; sync", "echo new > tmp; sync tmp; mv tmp config"


@pytest.mark.guest
@pytest.mark.long
def test_an_overwrite_is_safe_at_the_exit_and_not_atomic(testbed):
    run = testbed("try", *OLD, OVERWRITE)
    assert run.status == 1
    assert "safe        config\n" in run.stdout and "NOT ATOMIC  config can be empty" in run.stdout
    durable = testbed("try", "--durable", *OLD, OVERWRITE)
    assert durable.status == 0 and "ATOMIC" not in durable.stdout


@pytest.mark.guest
def test_a_replacement_is_atomic_and_its_litter_is_no_failure(testbed):
    run = testbed("try", "--atomic", "--check", "grep -q . config", *OLD, REPLACE)
    assert run.status == 0, run.stdout
    assert "NOT SAFE" not in run.stdout
    for said in ("atomic      config", "litter      tmp", "accepted    the check"):
        assert said in run.stdout


@pytest.mark.guest
def test_a_check_decides_the_exit_status_and_its_words_are_shown(testbed):
    run = testbed(
        "try", "--json", "--check", "grep -q . config || { echo no text; exit 1; }", *OLD, OVERWRITE
    )
    assert (run.status, kinds(run.cells[0]), classes(run.cells[0])) == (1, {"unrecoverable"}, {"durable"})
    assert "REJECTED" in run.stderr and "| no text" in run.stderr


@pytest.mark.guest
def test_the_plan_for_atomic_leaves_out_the_litter(testbed):
    plan = tomllib.loads(testbed("try", "--plan", "--atomic", *OLD, REPLACE).stdout)
    assert plan == {
        "workload": {
            "setup": OLD[1],
            "run": REPLACE,
            "state": "stat -c '%A %u:%g' -- config && cat -- config",
        },
        "gate": {"promises": ["intact"]},
    }


def test_the_plan_for_a_check_has_only_what_was_typed(capfd):
    command.main(["--plan", "--check", "git fsck", "--package", "git", "git", "gc"], standalone_mode=False)
    assert tomllib.loads(capfd.readouterr().out) == {
        "guest": {"packages": ["git"]},
        "workload": {"run": "git gc", "check": "git fsck"},
    }


def file(data, mode=644):
    return f"{len(data)} bytes, digest {hashlib.blake2b(data, digest_size=8).hexdigest()}, mode {mode}"


@pytest.mark.parametrize(
    ("value", "said"),
    [
        (None, "missing"),
        (file(b""), "empty"),
        (file(bytes(5)), "5 bytes of zeroes"),
        (file(b"ne"), "left with 2 bytes in place of 5"),
        (file(b"nxwer"), "left with 5 bytes that are neither the old nor the new"),
        (file(b"newer", 600), "left with its new contents and mode 600"),
    ],
)
def test_what_a_torn_file_holds(value, said):
    assert holding(value, file(b"old"), file(b"newer")) == said
