"""The plan that `testbed try` stands for."""

import json
import os
import re
import shlex
import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path

from testbed.crash import late_flush
from testbed.errors import BadSetting, UsageError
from testbed.plan import loader
from testbed.plan.loader import Plan

_FLAGS = {
    "guest.packages": "--package",
    "guest.files": "--file",
    "matrix.filesystem": "--filesystem",
    "matrix.setup": "--setup",
    "matrix.command": "the command",
}
_ODD_BYTES = re.compile("([\udc80-\udcff]+)")  # how Python holds an argument's bytes that are not UTF-8


def make(
    words: Sequence[str],
    setup: str | None,
    filesystems: Sequence[str],
    packages: Sequence[str],
    files: Sequence[str],
) -> Plan:
    paths = list(dict.fromkeys(map(_existing, files)))
    guest = {"packages": packages, "files": paths}
    matrix = {
        "filesystem": list(dict.fromkeys(filesystems)) or ["ext4"],
        "setup": [_line(setup)] if setup else [],
        "command": [_command(words, paths)],
    }
    lines = [
        "# Each path that the command changes is a record, acknowledged when the command exits.",
        *(["[guest]", *_entries(guest), ""] if packages or paths else []),
        *("[workload]", f'journal = "{late_flush.JOURNAL}"', ""),
        *("[matrix]", *_entries(matrix), ""),
        *("[crash]", 'after = "exit"', 'budget = "20s"', ""),
    ]
    text = "\n".join(lines)
    try:
        return Plan("try", Path("plan.toml"), text, loader.cells_of(tomllib.loads(text), Path.cwd()))
    except BadSetting as error:
        raise UsageError(in_flags(str(error))) from None


def in_flags(message: str) -> str:
    """An error about the plan, in terms of what the user typed."""
    for key, flag in _FLAGS.items():
        message = re.sub(rf"^{re.escape(key)}\S*:", f"{flag}:", message)
    return message


def _existing(file: str) -> str:
    """Absolute, so that the plan can be saved anywhere."""
    path = os.path.abspath(file)
    if not file or not os.path.exists(path):
        raise UsageError(f"--file: there is no {file!r}. Check the path.")
    if _ODD_BYTES.search(path) or "{{" in path:
        raise UsageError(f"--file: a plan cannot name {path!r}. Copy it to a plainer path.")
    return path


def _command(words: Sequence[str], files: Sequence[str]) -> str:
    """A lone word is a line for the shell, as in `try 'cp a b; sync'`."""
    if not words[0].strip():
        raise UsageError("the command is empty. Give one, as in: testbed try -- cp /etc/passwd copy")
    if len(words) == 1 and words[0] not in (f"/files/{os.path.basename(file)}" for file in files):
        return _line(words[0])
    return " ".join(map(_word, words))


def _line(line: str) -> str:
    return f"eval {_word(line)}" if _ODD_BYTES.search(line) else line


def _word(word: str) -> str:
    """TOML holds only Unicode, so the guest's shell makes any other byte."""

    def piece(text: str) -> str:
        if not _ODD_BYTES.match(text):
            return shlex.quote(text)
        return "\"$(printf '{}')\"".format("".join(f"\\{ord(odd) - 0xDC00:o}" for odd in text))

    return "".join(piece(text) for text in _ODD_BYTES.split(word) if text) or "''"


def _entries(table: Mapping[str, Sequence[str]]) -> list[str]:
    return [f"{key} = [{', '.join(map(_string, values))}]" for key, values in table.items() if values]


def _string(value: str) -> str:
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
