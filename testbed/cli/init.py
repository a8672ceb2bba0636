"""`testbed init`: write a starter plan."""

import os
import shlex
from pathlib import Path

import click

from testbed.base import bundled
from testbed.errors import UsageError
from testbed.report.terminal import output


@click.command("init")
@click.argument("folder", default=".", type=click.Path(file_okay=False, path_type=Path))
def command(folder: Path) -> None:
    """Write a starter plan and its workload into FOLDER, by default this one."""
    sources = sorted(path for path in (bundled.PLANS / "starter").iterdir() if path.is_file())
    for source in sources:
        if os.path.lexists(folder / source.name):
            raise UsageError(
                f"{folder / source.name} exists already. Name another folder: testbed init FOLDER"
            )
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for source in sources:
            (folder / source.name).write_bytes(source.read_bytes())
            output.say(f"wrote {folder / source.name}")
    except OSError as error:
        raise UsageError(f"cannot write to {folder}: {error.strerror}. Name another folder.") from None
    output.say(f"next: testbed run {shlex.quote(str(folder / 'plan.toml'))}")
