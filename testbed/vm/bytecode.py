"""Bytecode for a guest whose Python is not the host's. That Python makes it, once, and the cache keeps it.

Each command runs on an overlay that is thrown away, so without this it would compile its imports every time.
"""

import logging
import shutil
import tarfile
from collections.abc import Mapping
from contextlib import closing
from functools import cache as remembered
from pathlib import Path
from typing import Any, Protocol

from testbed.base import bundled
from testbed.base.cancellation import Cancellation
from testbed.base.files import sha256
from testbed.base.processes import ProcessScope, run_tool
from testbed.image import cache, payload

_log = logging.getLogger(__name__)

_ARCHIVE = "payload.tar"
_IMPORTED_FROM = ("journals/", "usr/local/lib/")  # a plan's own files arrive as they are
_COMPILER = bundled.IMAGES / "agent/bytecode.py"


class Python(Protocol):
    """An interpreter that runs in a guest."""

    @property
    def bytecode_tag(self) -> str: ...

    def compile(self, path: str, source: bytes) -> bytes:
        """The content of a .pyc file; or nothing, if it cannot compile the source."""


class HostRootPython:
    """The `python3` that commands find with image = "host". It need not be the one that runs the testbed."""

    def __init__(self, cancellation: Cancellation) -> None:
        self._program = shutil.which("python3", path="/usr/local/bin:/usr/bin") or "python3"
        self._cancellation = cancellation

    @property
    def bytecode_tag(self) -> str:
        return _tag_of(self._program)

    def compile(self, path: str, source: bytes) -> bytes:
        with closing(ProcessScope()) as scope:
            given, made = scope.folder / "source", scope.folder / "bytecode"
            given.write_bytes(source)
            run_tool([self._program, "-IS", _COMPILER, path, given, made], self._cancellation)
            return made.read_bytes()


@remembered
def _tag_of(program: str) -> str:
    words = [program, "-ISc", "import sys; print(sys.implementation.cache_tag)"]
    return run_tool(words, Cancellation(), timeout=60).strip()


def for_agent(python: Python) -> dict[str, bytes]:
    """The files to add to the agent's own. There are none if the host's bytecode serves."""
    if python.bytecode_tag == payload.host_tag():
        return {}
    return _compiled(payload.modules(bundled.IMAGES / "agent", "agent"), python)


class Archives:
    """Gives each archive of a cell the bytecode that its guests can use.

    `system` says what those guests boot. What one system has compiled is never run in another.
    """

    def __init__(self, system: Mapping[str, Any], cancellation: Cancellation) -> None:
        self._system, self._cancellation = system, cancellation
        self._ready: dict[Path, Path] = {}

    def ready_for(self, python: Python, archive: Path) -> Path:
        """The archive itself if it will do, or else a copy in the cache."""
        if archive not in self._ready:
            self._ready[archive] = (
                self._copy(python, archive) if _lacks_bytecode(python, archive) else archive
            )
        return self._ready[archive]

    def _copy(self, python: Python, archive: Path) -> Path:
        def build(folder: Path) -> dict[str, Any]:
            _log.info("compiling Python modules with the guest's own Python (once)")
            with tarfile.open(archive) as given, tarfile.open(folder / _ARCHIVE, "w") as copy:
                for member in given:
                    self._cancellation.check()
                    if "__pycache__" in member.name.split("/"):
                        continue
                    copy.addfile(member, given.extractfile(member) if member.isfile() else None)
                    if _is_module(member) and (source := given.extractfile(member)):
                        payload.add_files(copy, _compiled({member.name: source.read()}, python))
            return {}

        key = {"archive": sha256(archive), "python": python.bytecode_tag, "system": self._system}
        label = f"bytecode for {python.bytecode_tag}"
        return cache.obtain("bytecode", key, label, build, self._cancellation).folder / _ARCHIVE


def _is_module(member: tarfile.TarInfo) -> bool:
    return member.isfile() and member.name.startswith(_IMPORTED_FROM) and member.name.endswith(".py")


def _lacks_bytecode(python: Python, archive: Path) -> bool:
    """One Python compiled all of an archive or none of it, so one .pyc file with its tag tells."""
    has_modules = False
    try:
        with tarfile.open(archive) as tar:
            for member in tar:
                if member.name.split("/")[0] == "files":
                    return False
                if "/__pycache__/" in member.name and member.name.endswith(f".{python.bytecode_tag}.pyc"):
                    return False
                has_modules = has_modules or _is_module(member)
    except tarfile.TarError:
        return False  # the guest will say that it cannot unpack this
    return has_modules


def _compiled(modules: Mapping[str, bytes], python: Python) -> dict[str, bytes]:
    made = {name: python.compile("/" + name, source) for name, source in modules.items()}
    return {payload.bytecode_name(name, python.bytecode_tag): data for name, data in made.items() if data}
