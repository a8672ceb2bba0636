"""Making a container image fit to be the root of commands. It may hold no more than `sh`."""

from __future__ import annotations

import os
import shutil
import sys

from agent import linux, paths

_LOADER = "/lib64/ld-linux-x86-64.so.2"
# What a container runtime would supply.
_SUPPLIED = ("/etc/hosts", "/etc/hostname")
# The testbed's own programs are started by their own loader, so that no library of the image is used.
_STARTER = """\
#!/bin/sh
[ -z "$LD_PRELOAD" ] || {{ export TESTBED_PRELOAD="$LD_PRELOAD"; unset LD_PRELOAD; }}
exec {loader} --inhibit-cache --library-path {tools}/lib/x86_64-linux-gnu {program} {options} "$@"
"""


def prepare(source: str, kind: str, flags: int) -> None:
    """Mount the image, and lay over it `mark` and what else it lacks."""
    os.mkdir(paths.CONTAINER)
    linux.mount(source, paths.CONTAINER, kind, flags)
    shutil.copy(paths.PAYLOAD + paths.MARK, paths.SHARED + "/mark.py")
    shutil.rmtree(paths.PAYLOAD + "/usr")  # in the image it may be a link, which a folder would hide
    for name in _SUPPLIED:
        _lay_over(name, linux.read(name) + "\n", 0o644)
    _lay_over(paths.MARK, _starter(sys.executable, f"-IS {paths.HOME}/mark.py"), 0o755)
    os.mkdir(paths.SHARED + "/tools")
    _write(paths.SHARED + "/python3", _starter(sys.executable, "-Es"), 0o755)


def resolved(root: str, path: str) -> str:
    """The path with no links in it, for a command that has this root."""
    own, here = os.open("/", os.O_RDONLY), os.open(".", os.O_RDONLY)
    try:
        os.chroot(root)
        return os.path.realpath(path)
    finally:
        os.fchdir(own)
        os.chroot(".")
        os.fchdir(here)
        os.close(own)
        os.close(here)


def _starter(program: str, options: str) -> str:
    loader, program = (paths.TOOLS + os.path.realpath(path) for path in (_LOADER, program))
    return _STARTER.format(loader=loader, tools=paths.TOOLS, program=program, options=options)


def _lay_over(path: str, text: str, mode: int) -> None:
    folder = paths.PAYLOAD + resolved(paths.CONTAINER, os.path.dirname(path))
    os.makedirs(folder, exist_ok=True)
    _write(f"{folder}/{os.path.basename(path)}", text, mode)


def _write(path: str, text: str, mode: int) -> None:
    with open(os.open(path, os.O_WRONLY | os.O_CREAT, mode), "w") as file:
        file.write(text)
