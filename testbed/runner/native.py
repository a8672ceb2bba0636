"""Refusing `--native` before any guest starts, where the plan or the host cannot have it."""

from collections.abc import Sequence
from contextlib import closing

from testbed.base.cancellation import Cancellation
from testbed.errors import HostError, UsageError
from testbed.plan.cell import Cell
from testbed.vm.agent.command import Command
from testbed.vm.host_sandbox import HostSandbox
from testbed.vm.launcher import Launcher

_TRIAL_SECONDS = 60


def require_the_host(cells: Sequence[Cell], cancellation: Cancellation) -> None:
    launchers = [Launcher(cell, [], cancellation) for cell in cells]
    if not all(one.can_run_on_the_host for one in launchers):
        raise UsageError(
            '--native needs a recipe\'s image or a container image. With image = "host" it would show commands the '
            "host's files, and a disk image cannot be unpacked. Leave out --native."
        )
    try:
        with closing(launchers[0].start_on_the_host()) as sandbox:
            _try_a_command(sandbox)
    except HostError as error:
        raise HostError(
            f"this host cannot have --native: {str(error).rstrip('.')}. It needs bubblewrap, erofs-utils 1.5, Linux "
            "5.11, user namespaces, and for an ordinary user subordinate ids. Run `testbed doctor`, or leave out "
            "--native."
        ) from None


def _try_a_command(sandbox: HostSandbox) -> None:
    sandbox.lay_out(as_kept=False)
    running = sandbox.start(Command(":"))
    running.wait(_TRIAL_SECONDS)
    running.end()
    if running.status != 0:
        raise HostError(f"a command does not run in its sandbox ({running.errors})")
