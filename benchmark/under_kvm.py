"""python -m benchmark.under_kvm [STEP...]: the main commands under KVM, on a host that has none.

QEMU can emulate AMD's virtualisation. So a guest on this host's root can load kvm_amd, and run the testbed itself. That
shows whether KVM gives the verdicts that emulation gives. It says nothing of KVM's speed.
"""

import json
import shlex
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

import click
import tomli_w

from testbed.base import bundled
from testbed.base.cancellation import Cancellation
from testbed.image import cache, keyring
from testbed.image.apt import Apt
from testbed.plan.cell import Cell
from testbed.runner import plans
from testbed.vm.agent.command import Command
from testbed.vm.guest import Guest
from testbed.vm.hypervisor.accelerator import SETTING
from testbed.vm.launcher import Launcher

_CHECKOUT = Path(__file__).parents[1]
_MACHINE = {"guest": {"image": "host", "memory": "6GiB"}, "workload": {"run": "true", "check": "true"}}
_SECONDS = 4 * 3600
_TESTBED = f"{shlex.quote(sys.executable)} -m testbed"
_OUT = '--json --out "$(mktemp -d -p "$scratch")"'


def _under_libvirt() -> str:
    plan = tomllib.loads((bundled.PLANS / "quickstart.toml").read_text("utf-8"))
    plan |= {"guest": {"hypervisor": "libvirt"}}
    return f'printf %s {shlex.quote(tomli_w.dumps(plan))} > "$scratch/plan.toml"'


_STEPS = {
    "quickstart": f"{_TESTBED} run quickstart --jobs 1 {_OUT}",
    "try": f"{_TESTBED} try {_OUT} --setup 'echo old > f' --check 'test -s f' 'echo new > f'",
    "reset": f"{_TESTBED} run ladder --jobs 1 --only method=reset --only lose_cache=true {_OUT}",
    "libvirt": f'{_under_libvirt()}; {_TESTBED} run "$scratch" --jobs 1 --only mode=write {_OUT}',
}

Answers = dict[str, tuple[str, list[tuple[str, list[str], list[str]]]]]


@click.command()
@click.argument("steps", nargs=-1, type=click.Choice(list(_STEPS)))
def main(steps: tuple[str, ...]) -> None:
    """Run it as root. It prints a Markdown table on stdout, and exits 1 if the two differ."""
    steps = steps or tuple(_STEPS)
    emulated = _answers(steps, subprocess.check_output(["sh", "-c", _script(steps, "tcg")]))
    nested = _answers(steps, _in_a_machine_with_kvm(_script(steps, "")))
    click.echo("| step | accelerator | verdicts | as under emulation |\n| --- | --- | --- | --- |")
    same = {step: nested[step] == ("kvm", emulated[step][1]) for step in steps}
    for step, (accelerator, cells) in nested.items():
        verdicts = ", ".join(verdict for verdict, _, _ in cells)
        click.echo(f"| {step} | {accelerator} | {verdicts} | {'yes' if same[step] else 'no'} |")
    sys.exit(not all(same.values()))


def _script(steps: tuple[str, ...], accelerator: str) -> str:
    """A NUL byte ends each step's output."""
    start = [
        f"export {SETTING}={accelerator} TESTBED_CACHE={shlex.quote(str(cache.root()))}",
        f"cd {shlex.quote(str(_CHECKOUT))}",
        "scratch=$(mktemp -d); trap 'rm -rf \"$scratch\"' EXIT",
    ]
    return "\n".join([*start, *(f"{_STEPS[step]}; printf '\\0'" for step in steps)])


def _in_a_machine_with_kvm(script: str) -> bytes:
    (cell,) = plans.cells_of(_MACHINE, Path())
    launcher, printed = Launcher(cell, [], Cancellation()), bytearray()
    with launcher.start() as guest:
        _load_kvm(guest, cell)
        running = guest.start(Command(script, on_stdout=printed.extend))
        running.wait(_SECONDS)
        running.end()
    click.echo(running.errors, err=True)
    return bytes(printed)


def _load_kvm(guest: Guest, cell: Cell) -> None:
    """kvm_amd needs the driver ccp, which no guest has. So that is taken from the kernel's package."""
    with tempfile.TemporaryDirectory() as name:
        folder, sources = Path(name), cell.recipe.sources
        apt = Apt(sources, keyring.gather(sources, folder, Cancellation()), folder / "apt", Cancellation())
        apt.unpack([f"linux-image-{guest.kernel}"], folder / "tree")
        guest.tool(["modprobe", "-q", "rng_core"])
        guest.tool(["insmod", guest.root.path + str(next(folder.rglob("ccp.ko*")))])
    status, output = guest.tool(["modprobe", "kvm_amd"])
    if status:
        sys.exit(f"the emulated machine has no KVM: {output}")


def _answers(steps: tuple[str, ...], printed: bytes) -> Answers:
    """For each step: its accelerator; and for each cell its verdict, its violations and its records' classes."""
    answers: Answers = {}
    for step, text in zip(steps, printed.split(b"\0"), strict=False):
        result = json.loads(text or b"{}")
        if not result.get("cells"):
            sys.exit(f"{step} gave no result: {result.get('error', 'it printed nothing')}")
        cells = [
            (
                cell["verdict"],
                sorted({one["kind"] for one in cell["violations"]}),
                [one["class"] for one in cell["records"]],
            )
            for cell in result["cells"]
        ]
        answers[step] = result["context"]["accelerator"], cells
    return answers


main()
