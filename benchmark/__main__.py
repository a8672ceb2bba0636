"""python -m benchmark [PART...]: a Markdown table on stdout. Exits 1 if a target is missed."""

import sys

import click

from benchmark.parts import PARTS


@click.command()
@click.argument("parts", nargs=-1, type=click.Choice(list(PARTS)))
def main(parts: tuple[str, ...]) -> None:
    """Measure the named parts, or all. Run it on an idle machine."""
    click.echo("| what | measured | target | met |\n| --- | --- | --- | --- |")
    missed = False
    for name in parts or PARTS:
        for row in PARTS[name]():
            click.echo(str(row))
            missed |= row.met is False
    sys.exit(missed)


main()
