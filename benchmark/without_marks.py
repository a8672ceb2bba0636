"""Questions about real, unchanged programs, each asked with one line or a short plan, and each with a control."""

import os
import subprocess
import sys
import tarfile
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from benchmark.rig import Row, command

_FILES, _MOST_LINES = 1000, 30
_REPOSITORY = "git init; git config user.name me; git config user.email me@example.org; echo 1 > f; sync"
_COMMIT = "git add f; git commit -m one"


def without_marks() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as name:
        folder, git = Path(name), ["--package", "git", "--check", "git fsck", "--setup"]
        yield _tried(folder, "git fsck after a commit", 1, *git, _REPOSITORY, _COMMIT)
        yield _tried(
            folder,
            "the same with core.fsync=all",
            0,
            *git,
            f"{_REPOSITORY}; git config core.fsync all",
            _COMMIT,
        )
        (folder / "tree").mkdir()
        for number in range(_FILES):
            (folder / f"tree/{number}").write_bytes(os.urandom(100 + 6 * number))
        with tarfile.open(folder / "tree.tar", "w") as archive:
            archive.add(folder / "tree", "tree")
        unpack = ["--file", "tree.tar", "tar xf /files/tree.tar"]
        yield _tried(folder, f"unpacking {_FILES:,} files", 1, *unpack)
        yield _tried(folder, "the same, and then sync", 0, *unpack[:-1], f"{unpack[-1]}; sync")
    run = command("migration")
    verdicts = ", ".join(f"{cell.params['journal']}: {cell.verdict}" for cell in run.result.cells)
    yield Row(
        "a SQLite migration",
        f"{verdicts}, in {run.seconds:.0f} s",
        "as expected",
        run.result.verdict == "pass",
    )


def _tried(folder: Path, what: str, status: int, *words: str) -> Row:
    started = time.monotonic()
    done = subprocess.run(
        [sys.executable, "-m", "testbed", "try", *words], cwd=folder, capture_output=True, check=False
    )
    lines = len(done.stdout.splitlines())
    return Row(
        f"`try`: {what}",
        f"exit status {done.returncode} and {lines} lines, in {time.monotonic() - started:.0f} s",
        f"status {status}, under {_MOST_LINES} lines",
        done.returncode == status and lines < _MOST_LINES,
    )
