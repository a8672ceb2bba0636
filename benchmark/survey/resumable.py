"""Running a plan into a folder, so that a survey which is started again goes on where it stopped."""

import subprocess
from pathlib import Path

import click

from benchmark.rig import FROM_THE_CHECKOUT
from testbed.results import RunResult
from testbed.store import folder as store


def result_of(plan: str | Path, out: Path, *flags: str) -> RunResult:
    """The images are built first, so that the run's time does not include them."""
    # An interrupted run has a result too, so that file does not show that it is over.
    if not (finished := out.with_name(f"{out.name}.finished")).exists():
        click.echo(f"running {plan}", err=True)
        testbed("image", "build", plan)
        testbed("run", *flags, *(["--resume"] if out.exists() else [plan, "--out"]), out)
        finished.touch()
    return store.read_result(out)


def testbed(*words: str | Path) -> bytes:
    """Gives what it prints. Any verdict is a result."""
    done = subprocess.run([*FROM_THE_CHECKOUT, *words], capture_output=True, check=False)
    if done.returncode not in (0, 1, 3):
        raise click.ClickException(done.stderr.decode())
    return done.stdout
