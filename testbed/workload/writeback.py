"""`[crash] provoke`: journal commits and write-back on request, where real ones wait for a timer."""

from collections.abc import Sequence

from testbed.vm.agent.command import Running
from testbed.vm.guest import STEP_SECONDS


def and_wait(running: Running, steps: Sequence[str]) -> None:
    running.provoke(steps)
    running.await_provoked(STEP_SECONDS)


def at_the_end(running: Running, steps: Sequence[str]) -> None:
    """Write-back changes metadata too, and no later mark will commit that."""
    and_wait(running, [*steps, "commit"] if len(steps) > 1 else steps)
