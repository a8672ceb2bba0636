"""The first process of a sandbox on the host. It limits the command, and notes what that looks at."""

from __future__ import annotations

import ctypes
import os
import resource
import signal
import struct
import time
from contextlib import suppress

from agent import linux
from agent.native import system_calls
from agent.native.accesses import Noting

_MOST_PROCESSES = 512  # threads count too
_GRACE_SECONDS = 5
_TICK_SECONDS = 0.05
_PAGE = 4096
# chown, dac_override, fowner, fsetid, kill, setgid, setuid, setpcap, net_bind_service, net_raw, audit_write, setfcap
_KEPT_CAPABILITIES = {0, 1, 3, 4, 5, 6, 7, 8, 10, 13, 29, 31}
_DROP_CAPABILITY, _CAPSET, _CAPABILITY_VERSION = 24, 126, 0x20080522

_CONTINUE, _SEIZE, _LISTEN, _GET_CALL = 7, 0x4206, 0x4208, 0x420E
_FOLLOW_ALL = (
    0x2 | 0x4 | 0x8 | 0x10 | 0x80 | 0x100000
)  # forks, threads, execs and the filter; and kill all at the end
_EXEC, _FILTERED, _STOPPED = 4, 7, 128
_ALL_THREADS = 0x40000000
_CALL = struct.Struct("24xQ6Q")


class Watcher:
    """It writes the command's `Accesses` to the descriptor `notes`."""

    def __init__(self, notes: int, memory: int, file_size: int) -> None:
        self._notes = notes
        self._memory = memory
        self._file_size = file_size
        self._call = ctypes.create_string_buffer(_CALL.size)

    def become(self, command: str, environment: dict[str, str], output: list[int], report: int) -> None:
        """It never returns, unless it raises."""
        self._noting, self._report = Noting(), report
        with suppress(OSError), open("/proc/sys/kernel/shmall", "w") as setting:
            setting.write(str(self._memory // _PAGE))
        self._shell = self._start(command, environment, output)
        deadline, measured = None, time.monotonic()
        while (self._attend() or deadline is None) and time.monotonic() < (deadline or float("inf")):
            news = signal.sigtimedwait({signal.SIGCHLD, signal.SIGUSR1}, _TICK_SECONDS)
            if news and news.si_signo == signal.SIGUSR1 and news.si_pid == 0:  # from outside this namespace
                deadline = time.monotonic() + _GRACE_SECONDS
                with suppress(ProcessLookupError):
                    os.kill(-1, signal.SIGTERM)
            if time.monotonic() - measured > _TICK_SECONDS:
                measured = time.monotonic()
                if _memory_in_use() > self._memory:
                    raise MemoryError("it took more than [guest] memory")
        os.write(self._notes, self._noting.accesses.dump())
        os._exit(0)

    def _start(self, command: str, environment: dict[str, str], output: list[int]) -> int:
        waiting, go = os.pipe()
        if not (child := os.fork()):
            os.read(waiting, 1)
            self._execute(command, environment, output)
        linux.checked(_ptrace(_SEIZE, child, 0, _FOLLOW_ALL), "ptrace")
        os.write(go, b".")
        return child

    def _execute(self, command: str, environment: dict[str, str], output: list[int]) -> None:
        os.setsid()
        os.nice(5)  # so that this process gets its turn
        for source, target in ((os.open("/dev/null", os.O_RDONLY), 0), (output[0], 1), (output[1], 2)):
            os.dup2(source, target)
        limits = {
            resource.RLIMIT_NPROC: _MOST_PROCESSES,
            resource.RLIMIT_FSIZE: max(self._file_size, self._memory),
        }
        for kind, most in {**limits, resource.RLIMIT_CORE: 0}.items():
            with suppress(ValueError):  # it is lower already
                resource.setrlimit(kind, (most, most))
        for number in (signal.SIGPIPE, signal.SIGXFSZ, signal.SIGINT):
            signal.signal(number, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_SETMASK, ())
        system_calls.install_filter()
        _drop_capabilities()
        os.execve("/bin/sh", ["sh", "-c", command], environment)

    def _attend(self) -> bool:
        """Returns whether any process is left. It gives way after a tick, however busy they are."""
        until = time.monotonic() + _TICK_SECONDS
        while time.monotonic() < until:
            try:
                thread, status = os.waitpid(-1, os.WNOHANG | _ALL_THREADS)
            except ChildProcessError:
                return False
            if not thread:
                return True
            if os.WIFSTOPPED(status):
                self._resume(thread, os.WSTOPSIG(status), status >> 16)
            elif thread == self._shell:
                code = os.waitstatus_to_exitcode(status)
                os.write(self._report, b"%d\n" % (code if code >= 0 else 128 - code))
        os.kill(os.getpid(), signal.SIGCHLD)
        return True

    def _resume(self, thread: int, number: int, event: int) -> None:
        if event == _FILTERED:
            if _ptrace(_GET_CALL, thread, _CALL.size, ctypes.addressof(self._call)) > 0:
                call, *arguments = _CALL.unpack(self._call.raw)
                self._noting.call(thread, call, tuple(arguments))
            else:
                self._noting.accesses.unknown.add("a call that could not be read")
        elif event == _EXEC:
            self._noting.has_executed(thread)
        is_suspended = event == _STOPPED and number != signal.SIGTRAP
        _ptrace(_LISTEN if is_suspended else _CONTINUE, thread, 0, 0 if event else number)


def _ptrace(request: int, thread: int, address: int, data: int) -> int:
    result: int = linux.libc.ptrace(request, thread, ctypes.c_ulong(address), ctypes.c_ulong(data))
    return result


def _drop_capabilities() -> None:
    """At its next exec, root gets only those that are left in the bounding set, or that it may inherit."""
    for number in set(range(64)) - _KEPT_CAPABILITIES:
        linux.libc.prctl(_DROP_CAPABILITY, ctypes.c_ulong(number), 0, 0, 0)
    kept = sum(1 << number for number in _KEPT_CAPABILITIES)
    header, sets = struct.pack("Ii", _CAPABILITY_VERSION, 0), struct.pack("6I", kept, kept, 0, 0, 0, 0)
    linux.checked(linux.libc.syscall(_CAPSET, header, sets), "capset")


def _memory_in_use() -> int:
    """Of all processes but this one. Memory that several share counts only for the one that has most of it."""
    own, shared = 0, 0
    for name in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError, ValueError, KeyError):
            fields = dict(line.split(":", 1) for line in linux.read(f"/proc/{name}/status").split("\n"))
            own += int(fields["RssAnon"].split()[0]) * (name != "1")
            shared = max(shared, int(fields["RssShmem"].split()[0]))
    return (own + shared) << 10
