"""A shell in a guest that has a crash state mounted. What is done there is thrown away."""

import codecs
import logging
import os
import re
import shlex
import shutil
import sys
import termios
import tty
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace

from testbed.base import limits
from testbed.base.text import printable
from testbed.check.mount import mount_crash_state
from testbed.check.runner import RecoveryRunner
from testbed.disk.overlay import Overlay
from testbed.errors import UsageError
from testbed.explain.reproduce import Reproducer
from testbed.vm.agent.command import Running
from testbed.workload import remote

_log = logging.getLogger(__name__)

Write = Callable[[bytes], None]

# The command leads its session, so opening the terminal again makes it the controlling one, for Ctrl-C.
_INTERACTIVE = (
    "exec 0<>/proc/self/fd/1; export PS1='crashed:\\w# '; "
    "command -v bash >/dev/null && exec bash --norc -i; PS1='crashed# ' exec sh -i"
)
_MAX_SCRIPT_BYTES = 100 * limits.KiB
_TICK_SECONDS = 0.25


def enter(reproducer: Reproducer, recovery: RecoveryRunner, write: Write) -> None:
    """Mount the crash state as a check does, and open a shell. With no terminal, standard input is its script."""
    interactive, guest, cell = os.isatty(0), recovery.guest.current, reproducer.cell
    line = _INTERACTIVE if interactive else _script()
    disk = Overlay.over(reproducer.chosen_disk(recovery))
    if failure := mount_crash_state(guest, disk, recovery.step_seconds()):
        _log.info(
            f"The disk does not mount, so /data is empty. It is {' and '.join(guest.stack.devices)}.\n{failure}"
        )
    elif interactive:
        steps = "repaired and mounted" if any(one.repair for one in cell.filesystems) else "mounted"
        runs = ", ".join(f'`sh -c "${name.upper()}"` runs {name}' for name in cell.workload.after_a_crash)
        _log.info(f"/data is as the crash left it, once {steps}. {runs}, and `exit` leaves.")
    with remote.scenario_named(
        cell, reproducer.chosen_model.trace, reproducer.chosen.state.scenario
    ).open() as peer:
        command = recovery.guest.command(line, peer)
        variables = {name.upper(): line for name, line in cell.workload.after_a_crash.items()} | {
            "TERM": "dumb"
        }
        environment = {**command.environment, **variables}
        running = guest.start(
            replace(
                command, environment=environment, terminal=interactive, on_stdout=screen(write, interactive)
            )
        )
        if interactive:
            _converse(running)
        else:
            while not running.wait(60):
                pass
        running.end(kill=True)


def _script() -> str:
    script = sys.stdin.buffer.read(_MAX_SCRIPT_BYTES + 1)
    if len(script) > _MAX_SCRIPT_BYTES or b"\0" in script:
        raise UsageError(
            f"--shell takes a script of at most {_MAX_SCRIPT_BYTES >> 10} KiB, with no NUL. Shorten it."
        )
    return f"exec 2>&1; eval {shlex.quote(os.fsdecode(script))}"


def screen(write: Write, interactive: bool) -> Write:
    """Shows the guest's output with its control characters spelt out, but for those that edit a line."""
    decoder = codecs.getincrementaldecoder("utf-8")("backslashreplace")

    def show(data: bytes) -> None:
        text = decoder.decode(data)
        shown = (
            re.sub("[^\a\b\r]+", lambda part: printable(part[0]), text) if interactive else printable(text)
        )
        write(shown.encode())

    return show


def _converse(running: Running) -> None:
    hung_up = False

    def send(keys: bytes = b"") -> None:
        size = shutil.get_terminal_size()
        running.type(keys, size.lines, size.columns)

    def forward() -> None:
        nonlocal hung_up
        try:
            keys = os.read(0, 4096)
        except OSError:
            keys = b""
        hung_up = not keys
        send(keys)

    with _raw_terminal(), running.also_watching(0, forward):
        size = None
        while not hung_up:
            if size != (size := shutil.get_terminal_size()):
                send()
            if running.wait(_TICK_SECONDS):
                return


@contextmanager
def _raw_terminal() -> Iterator[None]:
    before = termios.tcgetattr(0)
    tty.setraw(0, termios.TCSANOW)
    try:
        yield
    finally:
        with suppress(termios.error):  # the terminal may be gone
            termios.tcsetattr(0, termios.TCSADRAIN, before)
