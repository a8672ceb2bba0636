"""The x86-64 system calls at which a command on the host is stopped, and those that it is refused."""

from __future__ import annotations

import ctypes
import errno
import socket
import struct

from agent import linux

_HERE = None  # the path is relative to the working directory
# For each call that takes paths: the places of each path's directory and of the path among its arguments.
PATHS: dict[int, list[tuple[int | None, int]]] = {
    # open, stat, lstat, access, execve, truncate, chdir, mkdir, rmdir, creat, unlink, readlink, chmod, chown, lchown,
    # utime, mknod, statfs, utimes, and the twelve calls for extended attributes but those on a descriptor
    **{
        number: [(_HERE, 0)]
        for number in (
            *(2, 4, 6, 21, 59, 76, 80, 83, 84, 85, 87, 89, 90, 92, 94, 132, 133, 137, 235),
            *(188, 189, 191, 192, 194, 195, 197, 198),
        )
    },
    # openat, mkdirat, mknodat, fchownat, futimesat, newfstatat, unlinkat, readlinkat, fchmodat, faccessat, utimensat,
    # name_to_handle_at, execveat, statx, openat2, faccessat2
    **{
        number: [(0, 1)]
        for number in (257, 258, 259, 260, 261, 262, 263, 267, 268, 269, 280, 303, 322, 332, 437, 439)
    },
    **{number: [(_HERE, 0), (_HERE, 1)] for number in (82, 86)},  # rename, link
    **{number: [(0, 1), (2, 3)] for number in (264, 265, 316)},  # renameat, linkat, renameat2
    **{number: [(_HERE, 1)] for number in (88, 254)},  # symlink, inotify_add_watch
    266: [(1, 2)],  # symlinkat
}
REPLACING = {82, 84, 263, 264, 316}  # these depend on whether their last path is an empty directory
EXECUTING = {59, 322}
ADDRESSES = {42, 49}  # connect, bind
LISTINGS = {78, 217}  # getdents, getdents64
READ, SEEK, MAP, CONTROL, READ_AT = 0, 8, 9, 16, 17
# Each with the place of a descriptor of which it may read all: lseek to data or a hole, ioctl, readv, sendfile, splice,
# fallocate, preadv, copy_file_range, preadv2
WHOLE_READS = {SEEK: 0, CONTROL: 0, 19: 0, 40: 1, 275: 0, 285: 0, 295: 0, 326: 0, 327: 0}
ABOUT_THE_MACHINE = {63, 99, 138, 204}  # uname, sysinfo, fstatfs, sched_getaffinity
UNSEEN_READS = {206}  # io_setup

# They reach beyond the sandbox, or take memory that no process shows: syslog, add_key, request_key, keyctl,
# perf_event_open, memfd_create, bpf, userfaultfd, io_uring_setup, memfd_secret
_REFUSED = (103, 248, 249, 250, 298, 319, 321, 323, 425, 447)
_LAST_KNOWN = 450  # that of Linux 6.1
_SOCKET = 41
_FAMILIES = (socket.AF_UNIX, socket.AF_INET, socket.AF_INET6, socket.AF_NETLINK)  # vsock has no namespace
_TERMINAL_CONTROLS = (0x5401, 0x5413, 0x5421, 0x5451)  # asked of every file that some programs open

_X86_64, _ANONYMOUS, _SEEK_END = 0xC000003E, 0x20, 2
_LOAD, _IF_EQUAL, _IF_ABOVE, _IF_ANY_BIT, _RETURN = 0x20, 0x15, 0x25, 0x45, 0x06
_ALLOW, _TRACE, _ERROR = 0x7FFF0000, 0x7FF00000, 0x50000
_NUMBER, _ARCHITECTURE, _ARGUMENTS = 0, 4, 16
_SET_SECCOMP, _FILTER = 22, 2

Instruction = tuple[int, int, int, int]


def install_filter() -> None:
    program = _program()
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *one) for one in program))
    header = struct.pack("HP", len(program), ctypes.addressof(code))
    linux.checked(linux.libc.prctl(_SET_SECCOMP, _FILTER, header, 0, 0), "seccomp")


def _program() -> list[Instruction]:
    missing = _answer(_ERROR | errno.ENOSYS)
    program = [(_LOAD, 0, 0, _ARCHITECTURE), (_IF_EQUAL, 1, 0, _X86_64), missing, (_LOAD, 0, 0, _NUMBER)]
    program += [(_IF_ABOVE, 0, 1, _LAST_KNOWN), missing]
    families = [(_IF_EQUAL, int(family)) for family in _FAMILIES]
    program += _allow_if(_SOCKET, 0, families, otherwise=_ERROR | errno.EAFNOSUPPORT)
    program += _allow_if(MAP, 3, [(_IF_ANY_BIT, _ANONYMOUS)], otherwise=_TRACE)
    program += _allow_if(SEEK, 2, [(_IF_EQUAL, whence) for whence in range(_SEEK_END + 1)], otherwise=_TRACE)
    program += _allow_if(CONTROL, 1, [(_IF_EQUAL, one) for one in _TERMINAL_CONTROLS], otherwise=_TRACE)
    for number in _REFUSED:
        program += [(_IF_EQUAL, 0, 1, number), missing]
    for number in (
        READ,
        READ_AT,
        *PATHS,
        *ADDRESSES,
        *LISTINGS,
        *WHOLE_READS,
        *ABOUT_THE_MACHINE,
        *UNSEEN_READS,
    ):
        program += [(_IF_EQUAL, 0, 1, number), _answer(_TRACE)]
    return [*program, _answer(_ALLOW)]


def _allow_if(number: int, argument: int, tests: list[tuple[int, int]], otherwise: int) -> list[Instruction]:
    body = [(_LOAD, 0, 0, _ARGUMENTS + 8 * argument)]
    for test, value in tests:
        body += [(test, 0, 1, value), _answer(_ALLOW)]
    return [(_IF_EQUAL, 0, len(body) + 1, number), *body, _answer(otherwise)]


def _answer(action: int) -> Instruction:
    return _RETURN, 0, 0, action
