"""The command line: parsing and printing, nothing else.

Each command is a module here with a click command named `command`. They import the rest only when they run,
so that `--help` and completion answer at once.
"""

import importlib
import json
import os
import pkgutil
import sys
from contextlib import suppress

import click

from testbed.base.text import printable
from testbed.errors import Cancelled, TestbedError, reason_for, suggest
from testbed.report.terminal import output

INTERRUPTED = 130


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(self._modules())

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if module := self._modules().get(cmd_name):
            command: click.Command = importlib.import_module(f"{__name__}.{module}").command
            return command
        if not ctx.resilient_parsing:
            ctx.fail(f"No such command {cmd_name!r}. {suggest(cmd_name, self._modules())}")
        return None

    @staticmethod
    def _modules() -> dict[str, str]:
        names = (module.name for module in pkgutil.iter_modules(__path__) if not module.name.startswith("_"))
        return {name.rstrip("_").replace("_", "-"): name for name in names}


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="powerloss-testbed", prog_name="testbed")
def cli() -> None:
    """Learn whether "saved" really means saved.

    Exit status: 0 pass, 1 fail, 2 bad usage or plan, 3 inconclusive, 130 interrupted.
    """


def main() -> None:
    for name in ("stdout", "stderr"):
        if getattr(sys, name) is None:  # closed, as by >&-
            setattr(sys, name, open(os.devnull, "w"))  # noqa: SIM115
    try:
        status = cli.main(prog_name="testbed", standalone_mode=False)
    except click.ClickException as error:
        with suppress(OSError):
            error.show()
        status = _as_json(error.format_message(), 2)
    except TestbedError as error:
        status = _fail(str(error), error.exit_status)
    except (click.Abort, Cancelled, KeyboardInterrupt):
        status = _fail("interrupted.", INTERRUPTED)
    except BrokenPipeError:
        status = 3
    except SystemExit as exit_:  # click's own, with 1 where its help meets a closed pipe
        status = 3 if exit_.code == 1 else exit_.code
    except Exception as error:
        # Python's own status would be 1, which says that the program under test lost data.
        status = _fail(reason_for(error), 3)
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except OSError:  # Python's own last flush would turn the status into 120
            with suppress(BrokenPipeError):
                output.give_up(stream)
    sys.exit(status or 0)


def _fail(message: str, status: int) -> int:
    with suppress(OSError):  # the log may be on the disk that is full
        click.echo(f"testbed: {printable(message)}", err=True)
    return _as_json(message, status)


def _as_json(message: str, status: int) -> int:
    words = sys.argv[1:]
    if "--json" in (words[: words.index("--")] if "--" in words else words):
        from testbed.results import FORMAT

        with suppress(OSError):
            click.echo(
                json.dumps({"format": FORMAT, "verdict": "inconclusive", "error": message, "cells": []})
            )
    return status
