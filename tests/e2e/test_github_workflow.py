"""The GitHub Actions example."""

import re
import shlex
import shutil
import subprocess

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
