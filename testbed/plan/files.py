"""`[guest] files`: that each is there, and that the scripts among them can start."""

import codecs
import os
import re
from collections.abc import Sequence
from pathlib import Path

from testbed.errors import suggest
from testbed.plan.reader import BadKey

_FOLDER = "/files"
_PATH = re.compile(rf"{_FOLDER}/([\w.+-]+)((?:/[\w.+-]+)*)(?![^\s;&|)])")
# What stands before a path that is run: the start of a command, and perhaps a shell.
_STARTS = re.compile(
    r"(?:\A|[;&|(]|(?<!\\)\n)[ \t]*(?:\w+=\w*[ \t]+)*(?:exec[ \t]+)?"
    r"(?P<shell>(?:(?:/usr)?(?:/bin/)?(?:ba|da)?sh(?:[ \t]+-[eux]+)*|\.)[ \t]+)?\Z"
)
_WORD = re.compile(r"[\w.+/-]+")
_MENDS = re.compile(r"\\r|\\015|dos2unix")
_CRLF = "has CRLF line ends, and the guest would take each CR for part of a word. Save it with LF."


def check(folder: Path, files: Sequence[str], key: str, line: str) -> None:
    """`line` is a command, or an axis's value, which a command may run; `key` is where the plan has it."""
    sources: dict[str, Path] = {}
    for file in files:
        name = os.path.basename(os.path.abspath(folder / file))
        if not file or not name or not os.path.exists(folder / file):
            beside = suggest(file, os.listdir(folder)[:50])
            raise BadKey("guest.files", f"there is no {file!r} beside the plan. {beside}")
        if name in sources:
            raise BadKey("guest.files", f"two entries would both be {_FOLDER}/{name}. List their folders.")
        sources[name] = folder / file
    # Only a command's first use of its files is looked at: after that, it may have mended them.
    before = line.partition(_FOLDER)[0]
    path, start = _PATH.match(line, len(before)), _STARTS.search(before[-200:])
    if path and start and path[1] in sources and key.startswith("workload."):
        script = Path(f"{sources[path[1]]}{path[2]}")
        if problem := _why_it_cannot_start(script, by_shell=bool(start["shell"])):
            raise BadKey(key, f"{script} {problem}")
    # There are too many ways to start a script to know them all, but this name says what it is for.
    for word in () if _MENDS.search(line) else dict.fromkeys(_WORD.findall(line)):
        top, slash, inside = word.removeprefix(f"{_FOLDER}/").removeprefix("./").partition("/")
        if word.endswith(".sh") and top in sources:
            script = Path(f"{sources[top]}{slash}{inside}")
            if problem := _why_it_cannot_start(script, by_shell=True):
                raise BadKey(key, f"{script} {problem}")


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
