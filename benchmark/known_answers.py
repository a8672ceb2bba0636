"""Programs that are known to be safe, or unsafe only if the kernel acts between two calls, with no budget."""

import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from benchmark.rig import Row, command

_WORKLOADS = Path(__file__).parents[1] / "tests/support/workloads"
_UNSAFE = ["truncate-rewrite", "unlink-create", "two-renames", "data-before-log", "ack-races-sync"]
_SAFE = ["log-first", "replace"]
_SAFE_IN_C = [*_SAFE, "hard-link", "tmpfile", "fallocate", "syncfs", "xattr", "exchange"]
_IN_PLACE = ["ext4", "xfs"]  # btrfs writes no data in place, so none overtakes
_ALL = [*_IN_PLACE, "btrfs"]


def known_answers() -> Iterator[Row]:
    """Each plan expects its answers, and `command` stops the benchmark at a wrong one."""
    with tempfile.TemporaryDirectory() as folder:
        pair, group = (compiled(name, Path(folder)) for name in ("pair", "group_commit"))
        in_c, in_shell = _pair(pair, "/files/pair"), _pair(_WORKLOADS / "pair.sh", "sh /files/pair.sh")
        grouped = f"""guest.files = "{group}"
            workload = {{ setup = ": > log", run = "/files/group_commit", recover = "tr -d '\\\\0' < log" }}"""
        yield _row("five unsafe ways, in static C with threads", in_c, _UNSAFE, _IN_PLACE, "fail")
        yield _row("five unsafe ways, in a shell script", in_shell, _UNSAFE, _IN_PLACE, "fail")
        yield _row("a group commit that counts too late", grouped, ["late-count"], _ALL, "fail")
        yield _row("eight safe ways, in static C with threads", in_c, _SAFE_IN_C, _ALL, "pass")
        yield _row("two safe ways, in a shell script", in_shell, _SAFE, _ALL, "pass")
        yield _row("a right group commit", grouped, ["count-first"], _ALL, "pass")


def compiled(name: str, folder: Path) -> Path:
    subprocess.run(["cc", "-static", "-pthread", "-o", folder / name, _WORKLOADS / f"{name}.c"], check=True)
    return folder / name


def _pair(file: Path, program: str) -> str:
    steps = ", ".join(f'{step} = "{program} {step}"' for step in ("setup", "run", "recover"))
    return f'guest.files = "{file}"\nworkload = {{ {steps} }}'


def _row(what: str, workload: str, ways: Sequence[str], filesystems: Sequence[str], verdict: str) -> Row:
    plan = f"""{workload}
        matrix = {{ filesystem = {list(filesystems)}, way = {list(ways)} }}
        crash.checks = 0
        expect.verdict = "{verdict}"
        """
    cells = command(plan).result.cells
    right = sum(cell.verdict == verdict for cell in cells)
    return Row(
        f"{what}, on {', '.join(filesystems)}",
        f"{right} of {len(cells)} {verdict}",
        "all",
        right == len(cells),
    )
