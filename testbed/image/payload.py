"""What a plan adds to an image, as tar files that are sent to a running guest. Editing them rebuilds nothing."""

import importlib.util
import io
import marshal
import os
import sys
import tarfile
from collections.abc import Mapping, Sequence
from pathlib import Path, PurePosixPath

from testbed.base import bundled
from testbed.errors import BadSetting, is_full
from testbed.plan.data import is_left_out, unreadable

_UNCHECKED_PYC = (1).to_bytes(4, "little") + bytes(8)
# Version 2 has no shared references, so equal source gives equal bytes. It cannot hold Python 3.14's code.
_MARSHAL = 2 if sys.version_info < (3, 14) else marshal.version


def host_tag() -> str:
    """The name that the host's Python gives to its bytecode, such as `cpython-311`."""
    return sys.implementation.cache_tag


def bytecode_name(module: str, tag: str) -> str:
    """Where the Python with this tag looks for a module's bytecode."""
    path = PurePosixPath(module)
    return f"{path.parent}/__pycache__/{path.stem}.{tag}.pyc"


def modules(folder: Path, prefix: str) -> dict[str, bytes]:
    return {
        f"{prefix}/{path.relative_to(folder)}": path.read_bytes() for path in sorted(folder.rglob("*.py"))
    }


def python_files(folder: Path, prefix: str) -> dict[str, bytes]:
    """A folder's modules, with the host's bytecode, since compiling is slow under emulation.

    A guest with another Python ignores that bytecode, and `vm.bytecode` has it make its own.
    """
    files: dict[str, bytes] = {}
    for name, source in modules(folder, prefix).items():
        code = compile(source, "/" + name, "exec", dont_inherit=True)
        bytecode = importlib.util.MAGIC_NUMBER + _UNCHECKED_PYC + marshal.dumps(code, _MARSHAL)
        files |= {name: source, bytecode_name(name, host_tag()): bytecode}
    return files


def agent_files() -> dict[str, bytes]:
    return python_files(bundled.IMAGES / "agent", "agent")


def add_files(archive: tarfile.TarFile, files: Mapping[str, bytes]) -> None:
    for name, data in files.items():
        member = tarfile.TarInfo(name)
        member.size = len(data)
        archive.addfile(member, io.BytesIO(data))


def packed(files: Mapping[str, bytes]) -> bytes:
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        add_files(archive, files)
    return buffer.getvalue()


def pack_journals(target: Path) -> None:
    target.write_bytes(packed(python_files(bundled.JOURNALS, "journals")))


def pack_files(folder: Path, files: Sequence[str], target: Path, leave_out: Path) -> None:
    """`leave_out` is the run folder, which `files = ["."]` would otherwise pack into itself."""
    with tarfile.open(target, "w") as archive:
        for file in files:
            # abspath gives only the name: it takes `..` for the parent of a link, and not of the link's target.
            name, real = f"files/{Path(os.path.abspath(folder / file)).name}", (folder / file).resolve()

            def keep(member: tarfile.TarInfo, name: str = name, real: Path = real) -> tarfile.TarInfo | None:
                inside = real / os.path.relpath(member.name, name)
                return None if inside == leave_out.resolve() else anonymous(member)

            try:
                archive.add(real, name, filter=keep)
            except PermissionError as error:
                raise BadSetting(
                    "guest.files", f"cannot read {error.filename}. Check its permissions."
                ) from None


def pack_data(folder: Path, target: Path) -> None:
    """With modes, times and links. Commands run as root, so root gets what belongs to the user of the testbed."""

    def keep(member: tarfile.TarInfo) -> tarfile.TarInfo | None:
        member.uid = 0 if member.uid == os.geteuid() else member.uid
        member.gid = 0 if member.gid == os.getegid() else member.gid
        member.uname = member.gname = ""
        may_be_runs = member.name != "." and (member.isdir() or member.issym())
        return None if may_be_runs and is_left_out(folder / member.name) else member

    try:
        with tarfile.open(target, "w", format=tarfile.GNU_FORMAT) as archive:
            archive.add(folder, ".", filter=keep)
    except OSError as error:
        raise error if is_full(error) else unreadable(error) from None


def anonymous(member: tarfile.TarInfo) -> tarfile.TarInfo:
    member.uid = member.gid = member.mtime = 0
    member.uname = member.gname = ""
    return member
