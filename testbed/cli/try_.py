"""`testbed try`: test one command, with no plan."""

import sys
from pathlib import Path

import click

from testbed.cli import INTERRUPTED, _common


@click.command("try", context_settings={"allow_interspersed_args": False})
@click.argument("words", nargs=-1, metavar="-- COMMAND...")
@click.option(
    "--setup", metavar="COMMAND", help="A shell command that runs first. All that it writes is safe."
)
@click.option(
    "--filesystem",
    "filesystems",
    multiple=True,
    metavar="TYPE[:OPTIONS]",
    help="Default: ext4. May be repeated.",
)
@click.option(
    "--package", "packages", multiple=True, metavar="NAME", help="A Debian package. May be repeated."
)
@click.option(
    "--file",
    "files",
    multiple=True,
    type=click.Path(),
    help="A file or folder to put in /files. May be repeated.",
)
@click.option(
    "--image",
    metavar="IMAGE",
    help="A container image to run in: an archive, a root folder, or docker://NAME. Or a recipe, or host.",
)
@click.option("--data", type=click.Path(), metavar="DIR", help="A folder whose files /data starts with.")
@click.option(
    "--path",
    "folders",
    multiple=True,
    metavar="DIR",
    help="A folder of the guest's, such as /var/lib/mysql, to put on the test disk. May be repeated.",
)
@click.option("--durable", is_flag=True, help="Exit with 1 if some path is not safe when the command exits.")
@click.option(
    "--atomic", is_flag=True, help="Exit with 1 if a power cut can leave a path neither old nor new."
)
@click.option(
    "--check", metavar="COMMAND", help="Exit with 1 if this shell command fails after some power cut."
)
@click.option(
    "--fault",
    "faults",
    multiple=True,
    metavar="NAME",
    help="power (the default), full-disk, io-error, or all three with all. May be repeated.",
)
@click.option(
    "--plan", "only_plan", is_flag=True, help="Print a plan that asks the same, and give no answer."
)
@_common.native_option
@click.option("--out", type=click.Path(path_type=Path), metavar="DIR", help="The run folder: new or empty.")
@click.option("--json", "as_json", is_flag=True, help="Print the result as JSON, and the answer on stderr.")
def command(
    words: tuple[str, ...],
    setup: str | None,
    filesystems: tuple[str, ...],
    packages: tuple[str, ...],
    files: tuple[str, ...],
    image: str | None,
    data: str | None,
    folders: tuple[str, ...],
    durable: bool,
    atomic: bool,
    check: str | None,
    faults: tuple[str, ...],
    only_plan: bool,
    native: bool,
    out: Path | None,
    as_json: bool,
) -> int:
    """Say which files a command leaves unsafe when it exits, and which a power cut can leave half changed.

    The command runs in a guest, in /data, which is empty unless --data is given. It changes nothing on this machine.
    --durable, --atomic and --check each ask one question. With none of them, it asks two: is all safe at the exit,
    and can a path that existed be left neither old nor new?

    \b
      testbed try -- cp /etc/passwd copy
      testbed try -- sh -c 'cp /etc/passwd copy; sync'
      testbed try --atomic --setup 'echo old > config' 'echo new > config; sync'
    """
    if not words:
        raise click.UsageError("Missing COMMAND. Give one, as in: testbed try -- cp /etc/passwd copy")
    if only_plan and as_json:
        raise click.UsageError("--plan prints TOML, and gives no result. Leave out --json.")
    from rich.text import Text

    from testbed.base.text import printable
    from testbed.report.outcome import CellOutcome
    from testbed.report.terminal import output, try_answer
    from testbed.report.terminal.console import console_for
    from testbed.results import EXIT_STATUS
    from testbed.runner import try_export, try_plan
    from testbed.runner.executor import LocalExecutor
    from testbed.runner.run import run_plan

    question = try_plan.Question.of(
        words, setup, filesystems, packages, files, check, atomic, image, data, durable, faults, folders
    )
    plan = try_plan.make(question)
    if only_plan:
        with _common.showing_progress() as progress, _common.interruptible() as cancellation:
            output.write(try_export.plan_text(question, progress, cancellation).encode())
        return 0
    outcomes: list[CellOutcome] = []
    with (
        _common.showing_progress() as progress,
        _common.interruptible() as cancellation,
        try_plan.errors_in_flags(),
    ):
        executor = LocalExecutor(progress, cancellation, outcomes.append)
        result, folder = run_plan(
            plan,
            progress,
            cancellation,
            out,
            executor=executor,
            seconds_if_failed=try_plan.SECONDS_IF_FAILED,
            native=native,
        )
    console = console_for(sys.stderr if as_json else sys.stdout)
    for line, style in try_answer.lines(result, outcomes, folder.path, bool(check)):
        console.print(Text(printable(line), style), soft_wrap=True)
    if as_json:
        output.write(result.as_json().encode())
    return INTERRUPTED if cancellation.interrupted.is_set() else EXIT_STATUS[result.verdict]
