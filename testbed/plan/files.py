"""`[guest] files`: that each is there, and that the scripts among them can start."""

import codecs
import os
import re
from collections.abc import Mapping, Sequence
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


def check(folder: Path, commands: Mapping[str, str], files: Sequence[str]) -> None:
    sources: dict[str, Path] = {}
    for file in files:
        name = os.path.basename(os.path.abspath(folder / file))
        if not file or not name or not os.path.exists(folder / file):
            beside = suggest(file, os.listdir(folder)[:50])
            raise BadKey("guest.files", f"there is no {file!r} beside the plan. {beside}")
        if name in sources:
            raise BadKey("guest.files", f"two entries would both be {_FOLDER}/{name}. List their folders.")
        sources[name] = folder / file
    for key, line in commands.items():
        # Only a command's first use of its files is looked at: after that, it may have mended them.
        before = line.partition(_FOLDER)[0]
        path, start = _PATH.match(line, len(before)), _STARTS.search(before[-200:])
        if path and start and path[1] in sources:
            script = Path(f"{sources[path[1]]}{path[2]}")
            if problem := _why_it_cannot_start(script, by_shell=bool(start["shell"])):
                raise BadKey(f"workload.{key}", f"{script} {problem}")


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
    if first.endswith(b"\r\n") and (by_shell or first.startswith(b"#!")):
        return "has CRLF line ends, and the guest would take each CR for part of a word. Save it with LF."
    return None
