"""python -m benchmark.newer_host [COMMIT]: the main commands on Debian 13, as an ordinary user."""

import sys

import click

from benchmark import debian_tree

_USER = "tester"
_PREPARE = (
    f"useradd --create-home {_USER} && chown -R {_USER}: . && "
    f"echo '{_USER} ALL=(ALL) NOPASSWD: ALL' > /etc/sudoers.d/{_USER}"
)
_UNDER_LIBVIRT = """(cat plans/ladder.toml; printf '[guest]\\nhypervisor = "libvirt"\\n') > ~/ladder.toml"""
_SERVICES = "/etc/systemd/system/*.wants"
# Each with its shell line, and the exit status that it must give.
_STEPS = {
    "an image build": ("./bootstrap testbed image build quickstart", 0),
    "doctor": ("./bootstrap testbed doctor", 0),
    "the quickstart": ("./bootstrap testbed run quickstart", 0),
    "try, on a rewrite with no sync": (
        "./bootstrap testbed try --setup 'echo old > f' --check 'test -s f' 'echo new > f'",
        1,
    ),
    "the ladder under libvirt": (f"{_UNDER_LIBVIRT} && ./bootstrap testbed run ~/ladder.toml", 0),
    "no service of libvirt's is enabled": (f"ls {_SERVICES} > ~/units && ! grep virt ~/units", 0),
}


@click.command()
@click.argument("commit", default="HEAD", callback=debian_tree.resolved)
def main(commit: str) -> None:
    """Run it as root. It prints a Markdown table on stdout, and exits 1 if a step fails."""
    with debian_tree.scratch() as folder:
        tree = debian_tree.Tree(folder / "trixie", "trixie", ["sudo", "systemd"])
        tree.check_out(commit)
        if tree.run(_PREPARE).status:
            sys.exit("cannot add a user; the reason is above.")
        costs = {name: tree.run(line, _USER) for name, (line, _) in _STEPS.items()}
        tree.run("dpkg-query -W qemu-system-x86 libvirt0 python3 mmdebstrap")
    works = {name: costs[name].status == status for name, (_, status) in _STEPS.items()}
    click.echo("| step | seconds | works |\n| --- | --- | --- |")
    for name, cost in costs.items():
        click.echo(f"| {name} | {cost.seconds:.0f} | {'yes' if works[name] else 'no'} |")
    sys.exit(not all(works.values()))


main()
