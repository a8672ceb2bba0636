"""`testbed compare`: say what changed between two runs."""

from pathlib import Path

import click

_RUN = click.Path(path_type=Path)


@click.command("compare")
@click.argument("old", type=_RUN)
@click.argument("new", type=_RUN)
@click.option("--json", "as_json", is_flag=True, help="Print the changes as JSON.")
def command(old: Path, new: Path, as_json: bool) -> int:
    """Say what changed between two runs: folders, or result files.

    Exit status 1 for a new kind of failure in a cell, 3 for a cell that is gone or newly inconclusive.
    """
    from collections import Counter

    from testbed.report import account
    from testbed.report.compare import compare
    from testbed.report.terminal import output
    from testbed.results import EXIT_STATUS, json_of, label
    from testbed.store import folder as store

    found = compare(store.read_result(old), after := store.read_result(new))
    violations = {one.id: one for cell in after.cells for one in cell.violations}
    if as_json:
        output.write(json_of(found).encode())
        return EXIT_STATUS[found.verdict]
    for change in found.changes:
        lines = [f"{' '.join(filter(None, [change.change, change.kind]))}: {label(change.params)}"]
        lines += change.detail.splitlines()[:1]
        if change.violation and (folder := store.folder_of(new)):
            lines.append(account.command(violations[change.violation], folder))
        output.say("\n  ".join(lines))
    counts = Counter(change.change for change in found.changes)
    output.say(f"{found.verdict}: " + (", ".join(f"{n} {what}" for what, n in counts.items()) or "no change"))
    return EXIT_STATUS[found.verdict]
