"""From recorded stacks to return addresses, with drgn.

It runs as a process of its own, since it parses the guest's programs:

    python unwind.py REQUEST ANSWER

REQUEST is a JSON list of processes. Each has `modules`, as [name, file on the host, start, offset], and `stacks`, as
[pc, sp, bp, words in hex]. ANSWER gets a list of frames for each stack, as [module, address in it, symbol].
"""

import json
import struct
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import drgn
from elftools.common.exceptions import ELFError
from elftools.elf.elffile import ELFFile

_STACK_BYTES = 16 << 10  # as in images/supervisor/stack.c
_MAX_FRAMES = 64
_EXECUTABLE = 1
# The kernel's `struct pt_regs`, in words.
_REGISTERS, _BP, _PC, _SP = 21, 4, 16, 19


@cache
def _segments(file: str) -> list[Any]:
    with open(file, "rb") as elf:
        return [segment.header for segment in ELFFile(elf).iter_segments("PT_LOAD")]


def _load(program: drgn.Program, name: str, file: str, start: int, offset: int) -> None:
    """The record has only the executable mapping. The program's headers say where the rest then lies."""
    segments = _segments(file)
    code = next(s for s in segments if s.p_flags & _EXECUTABLE and offset < s.p_offset + s.p_filesz)
    shift = start - (code.p_vaddr - code.p_offset + offset)
    module = program.extra_module(name, create=True)
    module.address_range = shift + segments[0].p_vaddr, shift + segments[-1].p_vaddr + segments[-1].p_memsz
    module.try_file(file, force=True)


def _frames(program: drgn.Program, pc: int, sp: int, bp: int, words: str) -> list[list[object]]:
    memory, registers = bytearray(_STACK_BYTES + 8), [0] * _REGISTERS
    for offset, word in struct.iter_unpack("<H8s", bytes.fromhex(words)):
        memory[offset : offset + 8] = word
    program.add_memory_segment(sp, _STACK_BYTES, lambda _, count, at, __: bytes(memory[at : at + count]))
    registers[_PC], registers[_SP], registers[_BP] = pc, sp, bp
    packed = struct.pack(f"<{_REGISTERS}Q", *registers)
    given = drgn.Object.from_bytes_(program, program.struct_type("pt_regs", len(packed), ()), packed)
    frames: list[list[object]] = []
    with suppress(LookupError):  # the stack leads out of the known programs
        for frame in [frame for frame in program.stack_trace(given) if not frame.is_inline][:_MAX_FRAMES]:
            address, symbol = max(0, frame.pc - 1), None  # the next instruction may belong to the next line
            module = program.module(address)
            with suppress(LookupError):
                symbol = program.symbol(address).name
            frames.append([module.name, address - (module.loaded_file_bias or 0), symbol])
    return frames


def main(request: Path, answer: Path) -> None:
    stacks = []
    for process in json.loads(request.read_bytes()):
        program = drgn.Program(drgn.Platform(drgn.Architecture.X86_64))
        program.set_enabled_debug_info_finders([])  # the host's own libraries are not the guest's
        for module in process["modules"]:
            with suppress(ELFError, StopIteration, ValueError):
                _load(program, *module)
        stacks += [_frames(program, *stack) for stack in process["stacks"]]
    answer.write_text(json.dumps(stacks), "ascii")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
