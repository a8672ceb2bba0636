"""What the restarts cost: the same plan with them, and with `restart = false`."""

import tomllib
from collections.abc import Iterator

import tomli_w

from benchmark.rig import Row, command
from testbed.base import bundled

_MOST = 2


def restarts() -> Iterator[Row]:
    """The cells of SQLite in WAL mode end at their budget of time, so their ratio would say nothing."""
    command("quickstart", "--only", "mode=write")  # or the first run would pay for filling the cache
    yield _row("the quickstart", "quickstart")
    yield _row("SQLite `delete-extra`", "sqlite", "--only", "filesystem=ext4", "--only", "mode=delete-extra")


def _row(what: str, name: str, *flags: str) -> Row:
    without, default = (command(_plan(name, restart), *flags).seconds for restart in (False, True))
    ratio = default / without
    measured = f"{ratio:.2f} times as long ({without:.0f} s to {default:.0f} s)"
    return Row(f"the restarts, on {what}", measured, f"at most {_MOST}", ratio <= _MOST)


def _plan(name: str, restart: bool) -> str:
    plan = tomllib.loads((bundled.PLANS / f"{name}.toml").read_text("utf-8"))
    plan.setdefault("crash", {})["restart"] = restart
    if guest := plan.get("guest"):
        guest["files"] = [str(bundled.PLANS / file) for file in guest["files"]]
    return tomli_w.dumps(plan)
