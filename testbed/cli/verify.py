from pathlib import Path

import click

_LISTED = 40


@click.command("verify")
@click.argument("run", type=click.Path(exists=True, file_okay=False, path_type=Path))
def command(run: Path) -> int:
    """Check a run folder's digests, and judge its observations again.

    Exit status 1 if anything disagrees. 0 says that the folder is sound, not that the run passed.
    """
    from testbed.text import plural, printable
    from testbed.verify import verify

    found = verify(run)
    for name in found.others[:_LISTED]:
        click.echo(printable(f"{name}: not part of the run, and not checked"), err=True)
    for problem in found.problems[:_LISTED]:
        click.echo(printable(problem))
    if found.other_release:
        release = printable(found.other_release)
        click.echo(f"Release {release} judged this run, and its rules may differ. Verify with that one too.")
    if found.problems or found.result is None:
        click.echo(f"not verified: {plural(len(found.problems), 'disagreement')}")
        return 1
    click.echo(
        f"verified: {plural(found.files, 'file')} unchanged, and {plural(len(found.result.cells), 'cell')} "
        f"judged again. The run's verdict is {found.result.verdict}."
    )
    return 0
