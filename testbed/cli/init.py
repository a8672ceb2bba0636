"""`testbed init`: write a starter plan."""

import os
import shlex
from pathlib import Path

import click

from testbed.errors import UsageError
from testbed.report.terminal import output
from testbed.runner import starters

_OTHER_NAMES = {"c++": "c", "golang": "go", "nodejs": "node", "node.js": "node", "javascript": "node"}


class _Language(click.Choice[str]):
    def convert(self, value: object, param: click.Parameter | None, ctx: click.Context | None) -> str:
        return super().convert(_OTHER_NAMES.get(str(value).lower(), value), param, ctx)


@click.command("init")
@click.argument("folder", default=".", type=click.Path(file_okay=False, path_type=Path))
@click.option(
    "--language",
    type=_Language(list(starters.LANGUAGES), case_sensitive=False),
    help="Write a client for marks in this language, with a program and a plan that use it.",
)
def command(folder: Path, language: str | None) -> None:
    """Write a starter plan and its workload into FOLDER, by default this one."""
    files = starters.files(language)
    for name in files:
        if os.path.lexists(folder / name):
            raise UsageError(f"{folder / name} exists already. Name another folder: testbed init FOLDER")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for name, content in files.items():
            (folder / name).write_bytes(content)
            output.say(f"wrote {folder / name}")
    except OSError as error:
        raise UsageError(f"cannot write to {folder}: {error.strerror}. Name another folder.") from None
    build = starters.LANGUAGES[language].build if language else ""
    first = f"(cd {shlex.quote(str(folder.absolute()))} && {build}) && " if build else ""
    output.say(f"next: {first}testbed run {shlex.quote(str(folder / 'plan.toml'))}")
