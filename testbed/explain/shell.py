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
from testbed.base.cancellation import Cancellation
from testbed.base.text import printable
from testbed.disk.overlay import Overlay
from testbed.errors import UsageError
from testbed.explain.reproduce import Scene
from testbed.vm.agent.command import Running
from testbed.workload import remote
from testbed.workload.recovery import Checker

_log = logging.getLogger(__name__)

Write = Callable[[bytes], None]

# The command leads its session, so opening the terminal again makes it the controlling one, for Ctrl-C.
_INTERACTIVE = (
    "exec 0<>/proc/self/fd/1; export PS1='crashed:\\w# '; "
    "command -v bash >/dev/null && exec bash --norc -i; PS1='crashed# ' exec sh -i"
)
_LONGEST_SCRIPT = 100 * limits.KiB
_TICK_SECONDS = 0.25


def enter(scene: Scene, checker: Checker, cancellation: Cancellation, write: Write) -> None:
    """With no terminal, all of standard input is the script to run."""
    interactive, guest = os.isatty(0), checker.guest
    line = _INTERACTIVE if interactive else _script()
    guest.insert(Overlay.over(scene.disk))
    if failure := guest.mount(scene.cell.filesystem):
        _log.info(f"The disk does not mount, so /data is empty. It is {guest.device}.\n{failure}")
    elif interactive:
        _log.info(
            '/data is as the crash left it, once mounted. `sh -c "$RECOVER"` recovers, and `exit` leaves.'
        )
    scenarios = remote.scenarios(scene.cell, scene.model.trace)
    with next(one for one in scenarios if one.name == scene.witness.scenario).open() as peer:
        command = checker.command(line, peer)
        variables = {"RECOVER": str(scene.cell.workload.recover), "TERM": "dumb"}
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
    script = sys.stdin.buffer.read(_LONGEST_SCRIPT + 1)
    if len(script) > _LONGEST_SCRIPT or b"\0" in script:
        raise UsageError(
            f"--shell takes a script of at most {_LONGEST_SCRIPT >> 10} KiB, with no NUL. Shorten it."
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
