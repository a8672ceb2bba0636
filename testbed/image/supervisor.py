"""Building the supervisor and the quick `mark`. Both are static x86-64 programs, with their source in images/."""

import logging
import os
import sys
from contextlib import closing
from pathlib import Path
from typing import Any

from testbed.base import bundled
from testbed.base.cancellation import Cancellation
from testbed.base.files import sha256
from testbed.base.processes import ProcessScope, run_tool
from testbed.errors import HostError
from testbed.image import cache

_log = logging.getLogger(__name__)

PROGRAM, MARK = "supervisor", "mark"

SOURCE = bundled.IMAGES / "supervisor"
MARK_SOURCE = bundled.IMAGES / "mark.c"
_FLAGS = ("-static", "-O2", "-s")
_WITH_NO_LIBRARY = ("-nostdlib", "-fno-builtin", "-fno-stack-protector")
# A C compiler with its own C library, for any host, from its makers' package on PyPI.
_ZIG = "ziglang==0.14.1"


def obtain(cancellation: Cancellation) -> cache.Entry:
    """The cached programs. Raises `HostError` if this host has no compiler for them, and cannot fetch one."""
    sources = sorted(SOURCE.glob("*.[ch]"))

    def build(folder: Path) -> dict[str, Any]:
        builds = [
            [*_FLAGS, "-o", str(folder / PROGRAM), *(str(path) for path in sources if path.suffix == ".c")],
            [*_FLAGS, *_WITH_NO_LIBRARY, "-o", str(folder / MARK), str(MARK_SOURCE)],
        ]
        try:
            for words in builds:
                # On another architecture, the compiler refuses this option.
                run_tool(["cc", "-march=x86-64", *words], cancellation)
        except HostError:
            _build_with_zig(builds, cancellation)
        return {}

    key = {
        "flags": _FLAGS + _WITH_NO_LIBRARY,
        "sources": {path.name: sha256(path) for path in [*sources, MARK_SOURCE]},
    }
    return cache.obtain("supervisor", key, "supervisor", build, cancellation)


def _build_with_zig(builds: list[list[str]], cancellation: Cancellation) -> None:
    _log.info(
        "this host cannot compile static x86-64 programs; fetching a compiler for the supervisor (once)"
    )
    with closing(ProcessScope()) as scope:
        site = scope.folder / "site"
        pip = [sys.executable, "-m", "pip", "install", "-q", "--only-binary=:all:", f"--target={site}"]
        caches = dict.fromkeys(
            ("ZIG_GLOBAL_CACHE_DIR", "ZIG_LOCAL_CACHE_DIR"), os.fspath(scope.folder / "cache")
        )
        try:
            run_tool([*pip, _ZIG], cancellation)
            zig = [str(site / "ziglang/zig"), "cc", "-target", "x86_64-linux-musl", "-mcpu=baseline"]
            for words in builds:
                run_tool([*zig, *words], cancellation, environment=caches)
        except HostError as error:
            raise HostError(
                f"the supervisor cannot be built on this host. Install gcc and libc6-dev, or check the network. {error}"
            ) from None
