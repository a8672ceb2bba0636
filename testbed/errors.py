"""Errors that a user can act on. Each message is one statement and a next step."""

import difflib
import errno
import os
import signal
import traceback
from collections.abc import Iterable

_MAX_MESSAGE = 1000


class TestbedError(Exception):
    """An error that the command prints with no traceback, and then exits with `exit_status`."""

    __test__ = False
    exit_status = 3


class UsageError(TestbedError):
    """A bad plan, flag or input file."""

    exit_status = 2


class BadSetting(UsageError):
    """A plan's setting that cannot be used. `key` is its place in the plan, such as `guest.files`."""

    def __init__(self, key: str, problem: str) -> None:
        super().__init__(key, problem)
        self.key, self.problem = key, problem

    def __str__(self) -> str:
        message = f"{self.key}: {self.problem}" if self.key else self.problem
        if len(message) > _MAX_MESSAGE:  # it quotes the plan; the advice is at its end
            return f"{message[: _MAX_MESSAGE // 2]} … {message[-_MAX_MESSAGE // 2 :]}"
        return message


class NewerFormat(UsageError):
    """A later release wrote this file."""


class HostError(TestbedError):
    """This machine cannot do what was asked."""


class GuestLost(HostError):
    """The guest went away for a reason that says nothing about the disk it was given."""


class Inconclusive(TestbedError):
    """A cell cannot be judged; the message is its reason."""


_ILLEGAL_INSTRUCTION = (
    " That may mean an instruction which the guest's CPU lacks. Build the program for x86-64-v2, or see"
    ' "The CPU" in docs/guests.md.'
)


class CommandFailed(Inconclusive):
    """The workload's `setup` or `run` exited with a status other than 0."""

    def __init__(self, command: str, status: int, output: str) -> None:
        hint = _ILLEGAL_INSTRUCTION if status == 128 + signal.SIGILL else ""
        super().__init__(f"{command} exited with status {status}.{hint}\n{output}")
        self.command, self.status, self.output = command, status, output


class SupervisorFailed(Inconclusive):
    """The supervisor died, or its record has a gap. Then it is not known what the kernel was made to do."""

    def __init__(self, what: str) -> None:
        super().__init__(f"{what}. Run the plan again. If it happens again, please report it.")


class Cancelled(Exception):
    """The run was interrupted, or was ended for some other reason that says nothing about a cell."""


class DeadlinePassed(Cancelled):
    """The run's `--deadline` has come."""


class FailedElsewhere(Cancelled):
    """Another cell has failed, and the run was to end at its first failure."""


class AlreadyFailed(Cancelled):
    """This cell has failed, and was not to look any further."""


def is_full(error: Exception) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)


def reason_for(error: Exception) -> str:
    """Any error as a sentence, with no traceback."""
    if isinstance(error, TestbedError | Cancelled):
        return str(error)
    if is_full(error):
        return f"the host failed: {error}. Make room in $TMPDIR, the cache and the run folder."
    if isinstance(error, OSError):
        return f"the host failed: {error}. Check its memory, limits and permissions."
    where = traceback.extract_tb(error.__traceback__)[-1]
    place = f"{os.path.basename(where.filename)}:{where.lineno}"
    return f"the testbed itself failed, at {place}: {error!r}. Please report it."


def as_inconclusive(error: Exception) -> Inconclusive:
    """Any error as the reason why a cell cannot be judged."""
    return error if isinstance(error, Inconclusive) else Inconclusive(reason_for(error))


def is_transient(error: Exception) -> bool:
    """Whether it says nothing about the cell that met it, so that `--resume` should run that cell again."""
    return isinstance(error, Cancelled | HostError | OSError)


def suggest(word: str, choices: Iterable[str]) -> str:
    """A sentence with the nearest valid spelling, or else all of them."""
    known = sorted(choices)
    if nearest := difflib.get_close_matches(word.lower(), known, n=1, cutoff=0.5):
        return f"Did you mean {nearest[0]!r}?"
    return f"Choose from: {', '.join(known)}." if known else ""
