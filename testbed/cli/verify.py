"""`testbed verify`: check a run folder, and judge it again."""

import sys
from pathlib import Path

import click

_LISTED = 40


@click.command("verify")
@click.argument("run", type=click.Path(path_type=Path))
def command(run: Path) -> int:
    """Check a run folder's digests, and judge its observations again.

    Exit status 1 if anything disagrees. 0 says that the folder is sound, not that the run passed.
    """
    from testbed.base.text import plural
    from testbed.report.terminal.output import say
    from testbed.runner.verify import verify

    found = verify(run)
    for name in found.others[:_LISTED]:
        say(f"{name}: not part of the run, and not checked", sys.stderr)
    for problem in found.problems[:_LISTED]:
        say(problem)
    if found.other_release:
        say(
            f"Release {found.other_release} judged this run, and its rules may differ. Verify with that one too."
        )
    if found.problems or found.result is None:
        say(f"not verified: {plural(len(found.problems), 'disagreement')}")
        return 1
    say(
        f"verified: {plural(found.files, 'file')} unchanged, and {plural(len(found.result.cells), 'cell')} "
        f"judged again. The run's verdict is {found.result.verdict}."
    )
    return 0
