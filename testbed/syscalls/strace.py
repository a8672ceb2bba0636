"""Parsing strace's output. It comes from the guest, so a line that does not parse is skipped."""

import posixpath
import re
from dataclasses import dataclass, field

from testbed.base import text

# The calls that change files or make changes durable, and those needed to follow them.
CHANGES = (
    "open,openat,openat2,creat,write,writev,pwrite64,pwritev,pwritev2,sendfile,copy_file_range,splice,lseek,"
    "truncate,ftruncate,fallocate,ioctl,mmap,msync,rename,renameat,renameat2,link,linkat,symlink,symlinkat,"
    "unlink,unlinkat,mkdir,mkdirat,rmdir,mknod,mknodat,chmod,fchmod,fchmodat,chown,lchown,fchown,fchownat,"
    "setxattr,lsetxattr,fsetxattr,removexattr,lremovexattr,fremovexattr,utimensat,"
    "fsync,fdatasync,sync,syncfs,sync_file_range,io_setup,io_uring_setup,chdir,fchdir,access"
)
LOOKUPS = "%file,getdents64,fchdir"

ROOT = "/data"
OPENS = ("open", "openat", "openat2", "creat")
_MAX_ARGUMENTS = 6
_SOURCE = "/dev/null/@"  # see images/source_lines.py
_MAX_PATH_LENGTH = 4096  # a chain of chdir calls would otherwise make every path as long as the output
# A line may be megabytes long, so each pattern must take linear time. Hence the lookahead to the end of the
# line, and the optional closing brackets.
_LINE = re.compile(
    rb"(?=.* <\d{1,9}\.\d{1,9}>$)(\d{1,9}) +(\d{1,12}\.\d{1,9}) (\w+)\((.*)\) += (\S.*?) <(\d{1,9}\.\d{1,9})>"
)
_FRAME = re.compile(rb" > (/[^(]*)\((.*)\) \[0x([0-9a-f]{1,16})\]")
_ARGUMENT = re.compile(rb'(?:"(?:[^"\\]|\\.)*+"?|<[^>]*+>?|\[[^\]]*+\]?|\{[^}]*+\}?|[^,])++')
_DESCRIPTOR = re.compile(rb"(AT_FDCWD|\d{1,9})<([^<>]*)>(\(deleted\))?")
_WORD = re.compile(r"[A-Z_]+")
_NUMBER = re.compile(rb"-?(?:0x[0-9a-f]{1,16}|\d{1,20})")
_ESCAPE = re.compile(rb"\\([0-3]?[0-7]{1,2}|.)")
_LETTERS = dict(zip(b"ntrvf", b"\n\t\r\v\f", strict=True))
_TAKES_NO_PATH = frozenset({"write", "pwrite64", "writev", "pwritev", "pwritev2", "ioctl"})
_SHOWN_WITH = {
    **dict.fromkeys(("open", "openat", "openat2"), ("O_WRONLY", "O_RDWR", "O_CREAT")),
    **dict.fromkeys(("access", "chdir", "fchdir", "lseek"), ()),
    "ioctl": ("FICLONE", "FICLONERANGE"),
    "mmap": ("PROT_WRITE",),
}


@dataclass(frozen=True, slots=True)
class Frame:
    """One frame of the stack that made a call, as `strace -k` prints it."""

    program: str
    function: str
    offset: int


@dataclass(slots=True)
class Syscall:
    """One completed system call, with its paths resolved."""

    position: int  # where its line ends in the output
    returned: float  # on the guest's clock
    name: str
    arguments: list[bytes]
    result: int  # -1 if it failed
    # The file of each descriptor and each path among the arguments, from /data; None for one outside it.
    paths: list[str | None]
    source: str | None = None
    error: str | None = None
    stack: list[Frame] = field(default_factory=list)
    offset: int | None = None  # of a write, where that is known without following the descriptor

    def number(self, index: int) -> int:
        match = _NUMBER.match(self.arguments[index].lstrip(b"[")) if index < len(self.arguments) else None
        return _integer(match[0]) if match else -1

    def has(self, *flags: str) -> bool:
        bare = b" ".join(
            argument for argument in self.arguments if b'"' not in argument and b"/" not in argument
        )
        return not set(_WORD.findall(bare.decode("latin-1"))).isdisjoint(flags)

    @property
    def path(self) -> str | None:
        return self.paths[0] if self.paths else None

    @property
    def is_worth_showing(self) -> bool:
        """Whether it changes or syncs something on the test disk, or tries to and fails."""
        if self.name in ("sync", "msync") or not any(self.paths):
            return self.name in ("sync", "msync")
        if self.name in _SHOWN_WITH:
            return self.result >= 0 and self.has(*_SHOWN_WITH[self.name])
        return self.error != "ENOENT"

    @property
    def is_comparable(self) -> bool:
        """Whether the supervisor would have recorded it too."""
        if self.name in OPENS:
            return bool(self.path) and (self.name == "creat" or self.has(*_SHOWN_WITH[self.name], "O_TRUNC"))
        return self.is_worth_showing or (self.error == "ENOENT" and any(self.paths))

    @property
    def text(self) -> str:
        """The call as strace wrote it, without buffers, and with file names in place of descriptors."""
        shown = [
            _DESCRIPTOR.sub(rb"\2", argument).removeprefix(ROOT.encode() + b"/")
            for argument in self.arguments
            if not argument.startswith((b"AT_FDCWD", b'""...', b"[..."))
        ]
        outcome = f" = {self.error}" if self.error else ""
        return text.printable(f"{self.name}({text.decode(b', '.join(shown))[:300]}){outcome}")


def parse(output: bytes, start: int = 0) -> list[Syscall]:
    reader, calls, position = _Reader(), list[Syscall](), start
    last = None
    for line in output[start:].split(b"\n")[:-1]:
        position += len(line) + 1
        if match := _LINE.fullmatch(line):
            if last := reader.read(match, position):
                calls.append(last)
        elif last and (frame := _FRAME.fullmatch(line)):
            function = text.decode(frame[2]).rpartition("+")[0]
            last.stack.append(Frame(text.decode(frame[1]), function, int(frame[3], 16)))
    return calls


class _Reader:
    """Turns lines into calls, tracking working directories and symbolic links to resolve their paths."""

    def __init__(self) -> None:
        self._folders: dict[int, str] = {}  # each process's working directory
        self._folder = ROOT  # the last one seen, which a new process is assumed to have inherited
        self._links: dict[str, str] = {}
        self._sources: dict[int, str] = {}

    def read(self, line: re.Match[bytes], position: int) -> Syscall | None:
        process, call = int(line[1]), line[3].decode()
        arguments = [argument.strip() for argument in _ARGUMENT.findall(line[4])[:_MAX_ARGUMENTS]]
        paths = self._paths(process, call, arguments)
        if call == "access" and paths and paths[0].startswith(_SOURCE):
            self._sources[process] = _unescape(arguments[0][1:-1]).removeprefix(_SOURCE)
            return None
        number = _NUMBER.match(line[5])
        result = _integer(number[0]) if number else -1
        if call in ("chdir", "fchdir") and result == 0 and paths:
            self._folder = self._folders[process] = paths[0]
        if opened := _DESCRIPTOR.fullmatch(line[5]):
            asked, paths = paths[:1], [_path_of(opened)]  # with its symbolic links followed
            self._learn_link(asked[0] if asked else "", paths[0])
        returned, source = float(line[2]) + float(line[6]), self._sources.get(process) or None
        error = text.decode(line[5].split()[1]) if line[5].startswith(b"-1 E") else None
        return Syscall(position, returned, call, arguments, result, list(map(inside, paths)), source, error)

    def _learn_link(self, asked: str, real: str) -> None:
        """Record where a linked directory leads. An open shows that, but a rename or an unlink does not."""
        (folder, last), (real_folder, real_last) = posixpath.split(asked), posixpath.split(real)
        if last == real_last and folder != real_folder and inside(real):
            self._links[folder] = real_folder

    def _paths(self, process: int, call: str, arguments: list[bytes]) -> list[str]:
        found: list[str] = []
        after_descriptor = False
        for argument in arguments[1:] if call.startswith("symlink") else arguments:
            if descriptor := _DESCRIPTOR.fullmatch(argument):
                found.append(_path_of(descriptor))
                if descriptor[1] == b"AT_FDCWD":
                    self._folder = self._folders[process] = found[-1]
            elif argument.startswith(b'"') and call not in _TAKES_NO_PATH:
                folder = found.pop() if after_descriptor else self._folders.get(process, self._folder)
                folder, last = posixpath.split(
                    posixpath.normpath(posixpath.join(folder, _unescape(argument[1:-1])))
                )
                found.append(posixpath.join(self._links.get(folder, folder), last))
            after_descriptor = bool(descriptor)
        return [path[:_MAX_PATH_LENGTH] for path in found]


def _path_of(descriptor: re.Match[bytes]) -> str:
    """Return a descriptor's path, or "" if its file was deleted: the path may now name another file."""
    return "" if descriptor[3] else _unescape(descriptor[2])[:_MAX_PATH_LENGTH]


def inside(path: str) -> str | None:
    """A path as seen from /data; None if it is elsewhere."""
    if path == ROOT:
        return "."
    return path.removeprefix(ROOT + "/") if path.startswith(ROOT + "/") else None


def _integer(digits: bytes) -> int:
    return int(digits, 16 if b"x" in digits else 10)


def _unescape(written: bytes) -> str:
    def one(match: re.Match[bytes]) -> bytes:
        octal = match[1][0] in b"01234567"
        return bytes([int(match[1], 8) if octal else _LETTERS.get(match[1][0], match[1][0])])

    return text.decode(_ESCAPE.sub(one, written))
