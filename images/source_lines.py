"""Loaded into each Python of a traced execution, so that the trace says which line made a system call.

Around each call into C that may touch a file, it looks up a path that cannot exist and that spells the line.
"""

import _thread
import posix
import sys

_PREFIX = "/dev/null/@"
_NAMES = frozenset(
    """__exit__ chmod chown close commit connect copy_file_range delete dump execute executemany executescript
    fchmod fchown fdatasync flush fsync ftruncate link mkdir open posix_fallocate print put pwrite pwritev remove
    rename replace rmdir sendfile set symlink sync tofile truncate unlink write writelines writev""".split()  # noqa: SIM905
)
_LIBRARY = f"{sys.base_prefix}/lib/python{sys.version_info[0]}.{sys.version_info[1]}/"
_said: set[int] = set()


class Loaded(Warning):
    """PYTHONWARNINGS names this class, which makes Python import this module, even under -S."""


def _profile(frame, event, function):  # type: ignore[no-untyped-def]
    if (
        event[1] != "_"
        or function.__name__ not in _NAMES
        or type(function.__self__) in (str, bytes, list, set)
    ):
        return
    thread = _thread.get_ident()
    if event != "c_call":
        if thread in _said:
            _said.remove(thread)
            posix.access(_PREFIX, 0)
        return
    while frame and _is_the_library(name := frame.f_code.co_filename):
        if name.startswith("<frozen importlib"):
            return
        frame = frame.f_back
    if frame:
        _said.add(thread)
        posix.access(f"{_PREFIX}{frame.f_code.co_filename}:{frame.f_lineno}", 0)


def _is_the_library(name: str) -> bool:
    return name.startswith(("<frozen", _LIBRARY)) and "-packages/" not in name


def _start_thread(function, *rest, start=_thread.start_new_thread):  # type: ignore[no-untyped-def]
    def profiled(*arguments, **options):  # type: ignore[no-untyped-def]
        sys.setprofile(_profile)
        return function(*arguments, **options)

    return start(profiled, *rest)


_thread.start_new_thread = _start_thread
sys.setprofile(_profile)
