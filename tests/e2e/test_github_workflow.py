"""The GitHub Actions example."""

import os
import re
import shlex
import shutil
import subprocess
import textwrap

import pytest
from support.driving import ROOT

from testbed.cli import cli

WORKFLOW = (ROOT / "examples/github-actions/power-loss.yml").read_text()


def lint(text):
    assert shutil.which("actionlint"), "this test needs actionlint: `./bootstrap pytest` installs it"
    return subprocess.run(["actionlint", "-"], input=text, capture_output=True, text=True)


def test_actionlint_accepts_it():
    done = lint(WORKFLOW)
    assert (done.returncode, done.stdout) == (0, "")


def test_actionlint_would_have_noticed():
    done = lint(WORKFLOW.replace("cancelled()", "canceled()"))
    assert (done.returncode, "canceled" in done.stdout) == (1, True)


def test_its_commands_and_flags_exist():
    lines = [shlex.split(line) for line in re.findall(r"(?:run: |^ +)testbed (.*)", WORKFLOW, re.MULTILINE)]
    assert {"run", "report", "verify"} <= {words[0] for words in lines}
    for words in lines:
        command = cli
        while hasattr(command, "get_command"):
            command = command.get_command(None, words.pop(0))
        flags = {flag for parameter in command.params for flag in parameter.opts}
        assert {word for word in words if word.startswith("--")} <= flags


# An archive is a list of images here. `needed` stands for all that decides them.
STUBS = {
    "sudo": 'exec "$@"',
    "testbed": """case $2 in
        import) grep -v damaged "$3" > cache ;;
        export) test ! -e "$4" && touch cache && { grep -vxFf cache needed > built; tee "$4" < needed; } ;;
    esac""",
}


@pytest.mark.parametrize(
    ("restored", "built"), [("new", ""), ("old", "new\n"), ("damaged", "new\n"), (None, "new\n")]
)
def test_the_plan_and_not_the_cache_key_decides_what_is_built(tmp_path, restored, built):
    steps = WORKFLOW.split("- name: ")
    (build,), (save,) = ([step for step in steps if text in step] for text in ("image export", "cache/save"))
    assert " if: " not in build
    for name, script in STUBS.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)
    (tmp_path / "needed").write_text("new\n")
    if restored:
        (tmp_path / "images.tar").write_text(f"{restored}\n")
    environment = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "PLAN": "plan.toml"}
    script = textwrap.dedent(build.partition("run: |\n")[2])
    subprocess.run(["bash", "-ec", script], cwd=tmp_path, env=environment, check=True)
    assert (tmp_path / "built").read_text() == built
    (hashed,) = re.findall(r"key: .*hashFiles\('(.*)'\)", save)
    assert (tmp_path / hashed).read_text() == "new\n"
