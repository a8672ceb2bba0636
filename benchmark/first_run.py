"""python -m benchmark.first_run [COMMIT]: the README's first command on a bare Debian 12, against release 34b1047."""

import copy
import os
import subprocess
import sys

import click

from benchmark import debian_tree

_RELEASE = "34b1047"
_COMMAND = "./bootstrap testbed run plans/quickstart.toml"
_TARGET = 2 / 3


@click.command()
@click.argument("commit", default="HEAD", callback=debian_tree.resolved)
@click.option("--alone", is_flag=True, help="Time only COMMIT, for a profile.")
def main(commit: str, alone: bool) -> None:
    """Run it as root on an idle machine. Exits 1 if COMMIT takes over two thirds of the release's time."""
    costs = []
    with debian_tree.scratch() as folder:
        bare = debian_tree.Tree(folder / "bare", "bookworm", ())
        # COMMIT goes first, so that a proxy which keeps downloads cannot favour it.
        for number, name in enumerate([commit] if alone else [commit, _RELEASE]):
            tree = copy.copy(bare)
            tree.folder = folder / str(number)
            subprocess.run(["cp", "-a", bare.folder, tree.folder], check=True)
            tree.check_out(name)
            os.sync()  # or this run would wait for the writes of the one before
            costs.append(cost := tree.run(_COMMAND))
            if cost.status:
                sys.exit(f"the command failed at {name}; its output is above.")
            click.echo(f"{name}: {cost.seconds:.0f} s, and {cost.cpu_seconds:.0f} s of CPU time")
    if not alone:
        ratio = costs[0].seconds / costs[1].seconds
        click.echo(f"ratio: {ratio:.2f}; the target is at most {_TARGET:.2f}")
        sys.exit(ratio > _TARGET)


main()
