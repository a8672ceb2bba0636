"""The default test, with every order and the restarts, against release 0.2.0, which had neither."""

import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from benchmark.rig import Row, command

_RELEASE = "27523c2"
_CHECKOUT = Path(__file__).parents[1]
_SQLITE = ("sqlite", "--only", "filesystem=ext4", "--only", "mode=delete-extra")
_WARM_UP = ("quickstart", "--only", "mode=write")  # or the first run would pay for filling the cache
# It runs in either release, with that one's own rig. `check` stands for the arguments of one check there.
_TIME_A_CHECK = """
import statistics, time
from benchmark.rig import prepared
from testbed.workload.remote import Scenario
{imports}
with prepared('workload.run = "mark ack k --deleted; touch f"\\nworkload.recover = "true"\\n') as session:
    seconds = []
    for _ in range(60):
        started = time.monotonic()
        session.recovery.check({check})
        seconds.append(time.monotonic() - started)
print(statistics.median(seconds))
"""
_STATE = "session.prepared.base, Scenario(None, 0, 0)"


def against_release() -> Iterator[Row]:
    with _released() as folder:
        python = str(folder / ".venv/bin/python")
        released = ("env", "-C", str(folder), python, "-m", "testbed")
        command(*_WARM_UP, program=released)
        command(*_WARM_UP)
        old, new = command("quickstart", program=released).seconds, command("quickstart").seconds
        yield _row("the quickstart", old, new, 1)
        old = command(*_SQLITE, program=released).seconds
        yield _row("SQLite `delete-extra` on ext4", old, command(*_SQLITE).seconds, 1)
        yield _row("the same, with `--native`", old, command(*_SQLITE, "--native").seconds, 1 / 3)
        old = _check_seconds(python, folder, imports="", check=_STATE)
    imports = "from testbed.check.check import Check"
    new = _check_seconds(sys.executable, _CHECKOUT, imports=imports, check=f"Check({_STATE})")
    yield _row("a check whose `recover` is `true`", old, new, 1 / 2)


@contextmanager
def _released() -> Iterator[Path]:
    """A folder with the release's code. It has its own `.venv`, because the release needs other packages."""
    with tempfile.TemporaryDirectory() as name:
        archive = subprocess.check_output(["git", "archive", _RELEASE], cwd=_CHECKOUT)
        subprocess.run(["tar", "-x", "-C", name], input=archive, check=True)
        subprocess.run(["./bootstrap", "true"], cwd=name, check=True)
        yield Path(name)


def _check_seconds(python: str, folder: Path, **parts: str) -> float:
    return float(subprocess.check_output([python, "-c", _TIME_A_CHECK.format(**parts)], cwd=folder))


def _row(what: str, old: float, new: float, most: float) -> Row:
    measured = f"{new / old:.2f} times as long ({old:.3g} s to {new:.3g} s)"
    return Row(f"{what}, against {_RELEASE}", measured, f"at most {most:.2g}", new / old <= most)
