"""`testbed try --plan`: the same question as a plan that a person would write, and can go on to edit."""

import tempfile
from dataclasses import replace
from pathlib import Path
from urllib.parse import unquote

import tomli_w

from testbed.base.cancellation import Cancellation
from testbed.base.progress import Progress
from testbed.errors import Inconclusive
from testbed.report.path_values import only_contents_differ
from testbed.runner import plans, try_plan
from testbed.runner.run import run_plan
from testbed.runner.try_plan import Question
from testbed.workload.run_line import EXIT

_MAX_PATHS = 20
_EVERY_PATH = "find . -mindepth 1 -printf '%p %y %m %U:%G %l\\n' -type f -exec cksum {} \\; | sort"
_ONE_PATH = "stat -c '%A %u:%g %N' -- {0} && {{ [ ! -f {0} ] || cat -- {0}; }}"

_AT_THE_EXIT = """\
# Once run has exited, a power cut must not change what state prints. Narrow state to what matters to you:
# it must print the same each time. To cut the power while run is working too, remove `after`.
"""
_CHECK = "# check must pass after a power cut at any moment.\n"
_ATOMIC = """\
# After a power cut at any moment, state must print what it does before run or after it.
# To demand also that the work is safe once run has exited, remove [gate].
"""
_EACH_FILE = "# Each file is tested by itself. If they must change together, have one state print them all.\n"


def plan_text(question: Question, progress: Progress, cancellation: Cancellation) -> str:
    workload = {"setup": question.setup, "run": question.command, "check": question.check}
    matrix, crash, gate = {"filesystem": question.filesystems}, {}, {}
    heading = _CHECK if question.check else ""
    if question.atomic:
        paths = _changed_paths(question, progress, cancellation)
        files = list(paths)[:_MAX_PATHS]
        # An axis holds only Unicode, and a word for the shell can spell any byte.
        word = '"$FILE"' if len(files) > 1 else try_plan.shell_word(files[0])
        workload["state"] = f"cat -- {word}" if all(paths.values()) else _ONE_PATH.format(word)
        matrix["file"] = [file for file in files if file.isprintable()] if len(files) > 1 else []
        heading, gate = heading + _ATOMIC + (_EACH_FILE if len(files) > 1 else ""), {"promises": ["intact"]}
        if left_out := len(paths) - max(1, len(matrix["file"])):
            heading += f"# The command changes {left_out:,} more, which this plan leaves out.\n"
    elif not question.check:
        heading, workload["state"], crash = _AT_THE_EXIT, _EVERY_PATH, {"after": EXIT}
    tables = try_plan.given(guest=question.guest, workload=workload, matrix=matrix, crash=crash, gate=gate)
    with try_plan.errors_in_flags():
        plans.cells_of(tables, Path.cwd())
    return heading + tomli_w.dumps(tables)


def _changed_paths(question: Question, progress: Progress, cancellation: Cancellation) -> dict[str, bool]:
    """Only running the command tells its litter from its work. True stands for a regular file whose contents change."""
    once = replace(question, atomic=False, check=None, filesystems=question.filesystems[:1])
    plan = try_plan.make(once, {"schedules": "quiet", "budget": "0s"})
    with tempfile.TemporaryDirectory() as scratch, try_plan.errors_in_flags():
        (cell,) = run_plan(plan, progress, cancellation, Path(scratch) / "run")[0].cells
    before = {record.key: record.value for record in cell.records if not record.ack}
    if not (after := {record.key: record.value for record in cell.records if record.ack}):
        raise Inconclusive(
            "no changed path was found, so there is no plan to print. Leave out --plan to see why."
        )
    return {
        unquote(key, errors="surrogateescape"): only_contents_differ(before.get(key), value)
        for key, value in after.items()
    }
