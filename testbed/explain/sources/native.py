"""The frames of compiled programs. The programs come from the guest; drgn unwinds, and addr2line finds the lines."""

import importlib.util
import json
import re
import struct
import sys
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from testbed.base import optional_parts
from testbed.base.cancellation import Cancellation
from testbed.base.processes import find_tool, run_tool
from testbed.errors import HostError
from testbed.syscalls.record import Record

_SECONDS = 120
_OFFLINE = {"DEBUGINFOD_URLS": ""}
_FRAME = re.compile(r"(?m)^(.*)\n(.*):(\d{1,9}|\?)(?: \(discriminator \d+\))?$")
_MAPPING = re.compile(r"(?m)^([0-9a-f]{1,16})-([0-9a-f]{1,16}) \S+ ([0-9a-f]{1,16}) \S+ \d+ +(/.*)$")

Place = tuple[str, int, str | None]  # a module, an address in it, and the symbol there


@dataclass(frozen=True)
class Frame:
    """One function that was running, or that the compiler had inlined."""

    module: str  # the program or library
    function: str | None
    file: str | None = None
    line: int = 0

    @property
    def short_name(self) -> str:
        """Without the types of a C++ function's parameters, which can fill several lines."""
        return re.sub(r"(?<=[\w>])\(.*\)( const)?$", "", self.function or "")


@dataclass(frozen=True)
class Module:
    """The executable part of a program or library, in one process."""

    path: str
    addresses: range
    offset: int


def modules(record: Record, stack: int) -> list[Module]:
    """Those of the process that had this stack. The first is its program."""
    code = record.code.get(record.stacks[stack][0].code) if stack in record.stacks else None
    return [
        Module(path, range(int(start, 16), int(end, 16)), int(offset, 16))
        for start, end, offset, path in _MAPPING.findall(code.maps if code else "")
    ]


@cache
def can_unwind() -> bool:
    """Whether drgn is here. It is over 100 MB, so it is asked for only now; and only once, if that fails."""
    if not _has_drgn():
        with suppress(HostError):  # bootstrap has said why, and no verdict depends on a source line
            optional_parts.ask_for("drgn")
    return _has_drgn()


def _has_drgn() -> bool:
    return all(map(importlib.util.find_spec, ("drgn", "elftools")))


def frames(
    record: Record,
    stacks: Iterable[int],
    copy_of: Callable[[str], Path | None],
    scratch: Path,
    cancellation: Cancellation,
) -> dict[int, list[Frame]]:
    """For each stack, the innermost frame first. `copy_of` gives a file of the guest's on the host."""
    processes: dict[int, list[int]] = {}
    for number in stacks:
        processes.setdefault(record.stacks[number][0].code, []).append(number)
    if not processes:
        return {}
    request, answer = scratch / "request.json", scratch / "answer.json"
    request.write_text(json.dumps([_process(record, own, copy_of) for own in processes.values()]), "ascii")
    script = Path(__file__).with_name("unwind.py")
    run_tool([sys.executable, "-P", script, request, answer], cancellation, timeout=_SECONDS)
    found: list[list[Place]] = [list(map(tuple, stack)) for stack in json.loads(answer.read_bytes())]
    places = list(dict.fromkeys(place for stack in found for place in stack))
    named: dict[Place, list[Frame]] = {}
    for module in dict.fromkeys(place[0] for place in places):
        named |= _named([place for place in places if place[0] == module], copy_of(module), cancellation)
    return {
        number: [frame for place in stack for frame in named.get(place) or [Frame(place[0], place[2])]]
        for number, stack in zip((n for own in processes.values() for n in own), found, strict=True)
    }


def _process(record: Record, numbers: Sequence[int], copy_of: Callable[[str], Path | None]) -> object:
    stacks = [
        (stack, words[: len(words) // 10 * 10]) for stack, words in map(record.stacks.__getitem__, numbers)
    ]
    addresses = {stack.pc for stack, _ in stacks}
    addresses |= {word for _, words in stacks for _, word in struct.iter_unpack("<HQ", words)}
    used = (
        one for one in modules(record, numbers[0]) if any(address in one.addresses for address in addresses)
    )
    return {
        "modules": [
            [m.path, str(copy), m.addresses.start, m.offset] for m in used if (copy := copy_of(m.path))
        ],
        "stacks": [[stack.pc, stack.sp, stack.bp, words.hex()] for stack, words in stacks],
    }


def _named(
    places: Sequence[Place], copy: Path | None, cancellation: Cancellation
) -> dict[Place, list[Frame]]:
    """The frames at places in one module. drgn has lines too, but misses what is inlined within a namespace."""
    if not copy or not find_tool("addr2line"):
        return {}
    options = ["--addresses", "--functions", "--inlines", "--demangle", "--exe", str(copy)]
    addresses = [hex(address) for _, address, _ in places]
    printed = run_tool(
        ["addr2line", *options, *addresses], cancellation, environment=_OFFLINE, timeout=_SECONDS
    )
    answers = re.split(r"(?m)^0x[0-9a-f]{16}\n", printed)[1:]
    return {
        (module, address, symbol): [
            # With no line, it gives the nearest symbol, even if that ends before the address.
            Frame(module, function, file, int(line))
            if line.isdigit() and int(line)
            else Frame(module, symbol and function)
            for function, file, line in _FRAME.findall(answer)
        ]
        for (module, address, symbol), answer in zip(places, answers, strict=False)
    }
