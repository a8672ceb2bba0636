"""`testbed image`: build, list, move and prune cached images."""

import sys
import time
from pathlib import Path

import click

from testbed.cli import _common
from testbed.report.terminal import output


@click.group("image")
def command() -> None:
    """Manage the cache of images, kernels, saved guests and empty disks."""


@command.command()
@click.argument("plan", default="quickstart", shell_complete=_common.complete_plan)
def build(plan: str) -> None:
    """Fetch and build all that a plan needs from the network. By default, the quickstart."""
    from testbed.runner.plans import load
    from testbed.vm import systems

    cells = load(plan).cells
    with _common.showing_progress(), _common.interruptible() as cancellation:
        built = {entry.name: entry for cell in cells for entry in systems.images(cell, cancellation)}
    for entry in built.values():
        output.say(f"{entry.name}  {entry.label}")


@command.command()
@click.argument("plans", nargs=-1, metavar="[PLAN]...", shell_complete=_common.complete_plan)
@click.argument("file", type=click.Path(path_type=Path))
def export(plans: tuple[str, ...], file: Path) -> None:
    """Write the plans' images to FILE, a new .tar or .tar.gz. By default, the quickstart's."""
    from testbed.base.text import plural
    from testbed.image import archive
    from testbed.runner.plans import load
    from testbed.vm import systems

    archive.require_new(file)
    cells = [cell for plan in plans or ["quickstart"] for cell in load(plan).cells]
    with _common.showing_progress(), _common.interruptible() as cancellation:
        entries = {entry.folder: entry for cell in cells for entry in systems.images(cell, cancellation)}
        archive.export(list(entries.values()), file, cancellation)
    for entry in entries.values():
        output.say(f"{entry.name}  {entry.label}")
    size = file.stat().st_size / 2**20
    output.say(f"{plural(len(entries), 'image')} in {file}, {size:,.0f} MiB", sys.stderr)


@command.command("import")
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
def import_(file: Path) -> None:
    """Put an exported archive's images in the cache: all of them, or none."""
    from testbed.image import archive

    with _common.showing_progress(), _common.interruptible() as cancellation:
        fates = archive.import_(file, cancellation)
    for entry, fate in fates:
        output.say(f"{entry.name}  {fate:8}  {entry.label}")


@command.command("list")
def list_() -> None:
    """List what is cached."""
    from testbed.image import cache

    entries = cache.entries()
    for entry in entries:
        used = time.strftime("%Y-%m-%d", time.localtime(entry.last_used))
        output.say(f"{entry.name}  {entry.size / 2**20:7,.0f} MiB  used {used}  {entry.label}")
    output.say(f"{sum(entry.size for entry in entries) / 2**20:,.0f} MiB in {cache.root()}", sys.stderr)


@command.command()
@click.option("--all", "everything", is_flag=True, help="Also what was used in the last 30 days.")
def prune(everything: bool) -> None:
    """Delete what no run has used for 30 days, and what interrupted builds left."""
    from testbed.image import cache

    before = time.time() - 30 * 86400
    stale = [entry.folder for entry in cache.entries() if everything or entry.last_used < before]
    removed = [cache.remove(folder) for folder in (*stale, *cache.leftovers())]
    in_use = f"; kept {removed.count(False)} in use" if False in removed else ""
    output.say(f"removed {removed.count(True)} from {cache.root()}{in_use}")
