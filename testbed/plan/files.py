"""`[guest] files`: that each is there, and that the scripts among them can start."""

import codecs
import mmap
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from testbed.errors import BadSetting, suggest

_FOLDER = "/files"
_PATH = re.compile(rf"{_FOLDER}/([\w.+-]+)((?:/[\w.+-]+)*)(?![^\s;&|)])")
# What stands before a path that is run: the start of a command, and perhaps a shell.
_STARTS = re.compile(
    r"(?:\A|[;&|(]|(?<!\\)\n)[ \t]*(?:\w+=\w*[ \t]+)*(?:exec[ \t]+)?"
    r"(?P<shell>(?:(?:/usr)?(?:/bin/)?(?:ba|da)?sh(?:[ \t]+-[eux]+)*|\.)[ \t]+)?\Z"
)
_WORD = re.compile(r"[\w.+/-]+")
_MENDS = re.compile(r"\\r|\\015|dos2unix")
# How zip, gzip, xz, zstd, bzip2 and Debian's packages start.
_PACKED = (b"PK\3\4", b"\x1f\x8b", b"\xfd7zX", b"\x28\xb5\x2f\xfd", b"BZh", b"!<ar")
_CRLF = "has CRLF line ends, and the guest would take each CR for part of a word. Save it with LF."


class Files:
    """One list of files, and the lines of the plan that have been checked against it."""

    def __init__(self, folder: Path, files: Sequence[str]) -> None:
        self._sources: dict[str, Path] = {}
        self._checked: set[tuple[str, str]] = set()
        for file in files:
            name = os.path.basename(os.path.abspath(folder / file))
            if not file or not name or not os.path.exists(folder / file):
                beside = suggest(file, os.listdir(folder)[:50])
                raise BadSetting("guest.files", f"there is no {file!r} beside the plan. {beside}")
            if name in self._sources:
                raise BadSetting(
                    "guest.files", f"two entries would both be {_FOLDER}/{name}. List their folders."
                )
            self._sources[name] = folder / file

    def check(self, key: str, line: str, is_command: bool) -> None:
        """`line` is a command, or an axis's value, which a command may run; `key` is where the plan has it."""
        if not self._sources or (key, line) in self._checked:
            return
        for name, rest, by_shell in _scripts(line, is_command):
            if name in self._sources:
                script = Path(f"{self._sources[name]}{rest}")
                if problem := _why_it_cannot_start(script, by_shell):
                    raise BadSetting(key, f"{script} {problem}")
        self._checked.add((key, line))

    def mention(self, name: bytes, pattern: re.Pattern[bytes]) -> bool:
        """Whether some file has this name where `pattern`, which starts with the name, matches."""
        return any((at := data.find(name)) >= 0 and pattern.search(data, at) for data in self._contents())

    def may_hide(self, name: bytes) -> bool:
        """Whether some file may have this name in a form that is not a word.

        Go and Rust keep their strings end to end, and a C linker keeps "BUG" as the end of "DEBUG".
        """
        return any(b"\0" in data[:1024] and data.find(name) >= 0 for data in self._contents())

    def has_packed(self) -> bool:
        """Whether some file is compressed, as a jar or a wheel is, so that no name can be seen in it."""
        return any(data[:4].startswith(_PACKED) for data in self._contents())

    def _contents(self) -> Iterator[mmap.mmap]:
        for source in self._sources.values():
            for path in filter(os.path.isfile, source.rglob("*") if source.is_dir() else [source]):
                # An empty file cannot be mapped, and an unreadable one is refused when the files are packed.
                with (
                    suppress(OSError, ValueError),
                    path.open("rb") as file,
                    mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data,
                ):
                    yield data


def _scripts(line: str, is_command: bool) -> Iterator[tuple[str, str, bool]]:
    """What a line may start: a name under /files, the rest of its path, and whether a shell reads it."""
    # Only a command's first use of its files is looked at: after that, it may have mended them.
    before = line.partition(_FOLDER)[0]
    path, start = _PATH.match(line, len(before)), _STARTS.search(before[-200:])
    if is_command and path and start:
        yield path[1], path[2], bool(start["shell"])
    if _MENDS.search(line):
        return
    # There are too many ways to start a script to know them all, but this name says what it is for.
    for word in dict.fromkeys(_WORD.findall(line)):
        if word.endswith(".sh"):
            name, slash, inside = word.removeprefix(f"{_FOLDER}/").removeprefix("./").partition("/")
            yield name, slash + inside, True


def _why_it_cannot_start(script: Path, by_shell: bool) -> str | None:
    """With CRLF, a shell runs `sync "file\\r"` and goes on, and the program would be blamed for the loss."""
    if not (os.path.isfile(script) and os.access(script, os.R_OK)):
        return None
    with script.open("rb") as file:
        first = file.readline(4096)
    says_how = first.startswith((b"#!", b"\x7fELF"))
    if not by_shell and says_how and not script.stat().st_mode & 0o111:
        return "is not executable. Give it `chmod +x`, or name its interpreter in the command."
    if first.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) and by_shell:
        return "is in UTF-16, which no shell reads. Save it as UTF-8."
    return _CRLF if first.endswith(b"\r\n") and not first.startswith(b"\x7fELF") else None
