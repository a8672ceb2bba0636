"""Source lines of compiled programs. Stacks are slow to take, so only a plan's own programs get them."""

import shutil
import subprocess
import tarfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from elftools.common.exceptions import ELFError
from elftools.elf.elffile import ELFFile

from testbed.base import text
from testbed.syscalls.strace import Syscall

_MAX_ADDRESSES = 2000
_SECONDS = 60


def programs(archives: Sequence[Path]) -> dict[str, Path]:
    """Each ELF file among the plan's files, by its path in the guest, with the archive that holds it."""
    found = {}
    for archive in archives:
        with tarfile.open(archive) as tar:
            for member in tar:
                file = (
                    tar.extractfile(member) if member.isfile() and member.name.startswith("files/") else None
                )
                if file and file.read(4) == b"\x7fELF":
                    found["/" + member.name] = archive
    return found


def with_sources(calls: list[Syscall], known: Mapping[str, Path], scratch: Path) -> list[Syscall]:
    """A call's source is its innermost frame in one of these programs that has a line, or else a name."""
    frames = dict.fromkeys(frame for call in calls for frame in call.stack if frame.program in known)
    lines: dict[tuple[str, int], str] = {}
    for program in {frame.program for frame in frames}:
        offsets = [frame.offset for frame in frames if frame.program == program][:_MAX_ADDRESSES]
        lines |= {
            (program, at): line for at, line in _lines(program, known[program], offsets, scratch).items()
        }
    for call in calls:
        own = [frame for frame in call.stack if frame in frames]
        places = [lines.get((frame.program, frame.offset)) for frame in own]
        # A static program has the C library in it, whose names begin with an underscore.
        names = [f"{f.function} in {f.program}" for f in own if f.function and not f.function.startswith("_")]
        call.source = next(filter(None, [call.source, *places, *names]), None)
    return calls


def _lines(program: str, archive: Path, offsets: list[int], scratch: Path) -> dict[int, str]:
    if not (tool := shutil.which("addr2line")):
        return {}
    copy = scratch / "program"
    with tarfile.open(archive) as tar, copy.open("wb") as file:
        member = tar.extractfile(program[1:])
        assert member
        shutil.copyfileobj(member, file)
    # A frame holds the address to return to, which may belong to the next line.
    addresses = "".join(f"{address - 1:#x}\n" for address in _addresses(copy, offsets))
    try:
        done = subprocess.run(
            [tool, "-e", copy], input=addresses.encode(), capture_output=True, timeout=_SECONDS
        )
    except subprocess.TimeoutExpired:
        return {}
    places = (line.partition(" (discriminator")[0] for line in text.decode(done.stdout).splitlines())
    return {
        offset: place
        for offset, place in zip(offsets, places, strict=False)
        if place[-1:].isdigit() and "??" not in place
    }


def _addresses(program: Path, offsets: list[int]) -> list[int]:
    """strace gives offsets in the file. The program's headers say where each part of it is loaded."""
    try:
        with program.open("rb") as file:
            loaded = [
                (s["p_offset"], s["p_filesz"], s["p_vaddr"]) for s in ELFFile(file).iter_segments("PT_LOAD")
            ]
    except ELFError:
        return offsets
    return [
        next(
            (address + offset - start for start, size, address in loaded if start <= offset < start + size),
            offset,
        )
        for offset in offsets
    ]
