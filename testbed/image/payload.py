"""What a plan adds to an image, as tar files that are sent to a running guest. Editing them rebuilds nothing."""

import importlib.util
import io
import logging
import marshal
import os
import re
import sys
import tarfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from testbed.base import bundled
from testbed.base.cancellation import Cancellation
from testbed.base.processes import ProcessScope, ToolFailed, run_tool
from testbed.errors import BadSetting, HostError, UsageError
from testbed.image import cache
from testbed.plan.tables.guest import Recipe

_log = logging.getLogger(__name__)

PIP_ARCHIVE = "pip.tar"

_UNCHECKED_PYC = (1).to_bytes(4, "little") + bytes(8)
_PLATFORMS = [
    "linux_x86_64",
    "manylinux2014_x86_64",
    *(f"manylinux_2_{minor}_x86_64" for minor in range(5, 37)),
]


def python_files(folder: Path, prefix: str) -> dict[str, bytes]:
    """A folder's modules, with bytecode: compiling is slow under emulation. Another Python ignores it."""
    files = {}
    for path in sorted(folder.rglob("*.py")):
        name = f"{prefix}/{path.relative_to(folder)}"
        files[name] = path.read_bytes()
        code = compile(files[name], "/" + name, "exec", dont_inherit=True)
        cached = f"{os.path.dirname(name)}/__pycache__/{path.stem}.{sys.implementation.cache_tag}.pyc"
        # Version 2 of marshal has no shared references, so equal source always gives equal bytes.
        files[cached] = importlib.util.MAGIC_NUMBER + _UNCHECKED_PYC + marshal.dumps(code, 2)
    return files


def packed_python(folder: Path, prefix: str) -> bytes:
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as archive:
        for name, data in python_files(folder, prefix).items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return packed.getvalue()


def pack_journals(target: Path) -> None:
    target.write_bytes(packed_python(bundled.JOURNALS, "journals"))


def pack_files(folder: Path, files: Sequence[str], target: Path, leave_out: Path) -> None:
    """`leave_out` is the run folder, which `files = ["."]` would otherwise pack into itself."""
    with tarfile.open(target, "w") as archive:
        for file in files:
            source = Path(os.path.abspath(folder / file))
            name, real = f"files/{source.name}", source.resolve()

            def keep(member: tarfile.TarInfo, name: str = name, real: Path = real) -> tarfile.TarInfo | None:
                inside = real / os.path.relpath(member.name, name)
                return None if inside == leave_out.resolve() else _anonymous(member)

            try:
                archive.add(real, name, filter=keep)
            except PermissionError as error:
                raise BadSetting(
                    "guest.files", f"cannot read {error.filename}. Check its permissions."
                ) from None


def _anonymous(member: tarfile.TarInfo) -> tarfile.TarInfo:
    member.uid = member.gid = member.mtime = 0
    member.uname = member.gname = ""
    return member


def obtain_pip(recipe: Recipe, requirements: Sequence[str], cancellation: Cancellation) -> cache.Entry:
    label = f"pip packages {', '.join(requirements)}"

    def build(folder: Path) -> dict[str, Any]:
        _log.info(f"fetching the {label} (once)")
        scope = ProcessScope()
        try:
            site = _pip_install(recipe, requirements, scope.folder, cancellation)
            with tarfile.open(folder / PIP_ARCHIVE, "w") as archive:
                if (site / "bin").is_dir():
                    archive.add(_for_the_guest(site / "bin"), "usr/local/bin", filter=_anonymous)
                archive.add(site, f"usr/local/lib/python{recipe.python}/dist-packages", filter=_anonymous)
            return {"packages": dict(path.stem.rsplit("-", 1) for path in site.glob("*.dist-info"))}
        finally:
            scope.close()

    return cache.obtain(
        "pip", {"python": recipe.python, "pip": sorted(requirements)}, label, build, cancellation
    )


def _pip_install(
    recipe: Recipe, requirements: Sequence[str], scratch: Path, cancellation: Cancellation
) -> Path:
    """Wheels made for the guest's Python where all exist; else those that the host can build from source."""
    pip, site, wheels = [sys.executable, "-m", "pip"], scratch / "site", scratch / "wheels"
    install = [*pip, "install", "-q", "--no-compile", f"--target={site}", f"--python-version={recipe.python}"]
    install += ["--only-binary=:all:", *(f"--platform={name}" for name in _PLATFORMS)]
    try:
        try:
            run_tool([*install, *requirements], cancellation)
        except ToolFailed:
            run_tool(
                [*pip, "wheel", "-q", "--use-pep517", f"--wheel-dir={wheels}", *requirements], cancellation
            )
            run_tool([*install, f"--find-links={wheels}", *requirements], cancellation)
    except ToolFailed as failure:
        offline = re.search("NewConnectionError|timed out|SSLError", str(failure))
        advice = "Check the network." if offline else "Check the names and versions."
        raise (HostError if offline else UsageError)(
            f"guest.pip: cannot install them. {advice} {failure}"
        ) from None
    _compile(site)
    for path in (site, *site.rglob("*")):  # whatever the host's umask, every user of the guest may read them
        path.chmod(0o755 if path.stat().st_mode & 0o100 else 0o644)
    return site


def _compile(site: Path) -> None:
    import compileall
    from py_compile import PycInvalidationMode

    compileall.compile_dir(
        site, quiet=2, invalidation_mode=PycInvalidationMode.UNCHECKED_HASH, stripdir=str(site)
    )


def _for_the_guest(scripts: Path) -> Path:
    for script in scripts.iterdir():
        if script.is_file() and (data := script.read_bytes()).startswith(b"#!"):
            # pip names the host's Python: directly, or through sh where its path is long or has a space.
            launcher = rb"\A#!(.*python.*\n|/bin/sh\n'''exec'.*\n' '''\n)"
            script.write_bytes(re.sub(launcher, b"#!/usr/bin/python3\n", data))
    return scripts
