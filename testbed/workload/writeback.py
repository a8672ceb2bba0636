"""`[crash] provoke`: journal commits and write-back on request, where real ones wait for a timer."""

from collections.abc import Sequence

from testbed.vm.agent.command import Running
from testbed.vm.guest import STEP_SECONDS


def provoke(running: Running, steps: Sequence[str]) -> None:
    """Have the guest take these steps, and wait until it has."""
    running.provoke(steps)
    running.await_provoked(STEP_SECONDS)


def provoke_at_the_end(running: Running, steps: Sequence[str]) -> None:
    """The same, with a last commit: write-back changes metadata too, and no later mark will commit that."""
    provoke(running, [*steps, "commit"] if len(steps) > 1 else steps)
