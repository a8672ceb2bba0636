"""Generated sequences with no guest: written as text, and run in a folder of the host's."""

import os
from contextlib import chdir

from agent import calls
from pydantic import TypeAdapter

from testbed.hunt.sequence import DESCRIPTORS, Sequence
from testbed.store.hunt_schema import Call, Seen

# A host's filesystem may refuse these.
UNPORTABLE = ["reflink", "write-direct", "collapse", "insert", "zero", "zero-keep-size", "setxattr"]


def sequence(text):
    """Calls such as "create a; write a 0 100; fsync .". Each must be valid."""
    made = Sequence()
    for kind, *words in map(str.split, text.split(";")):
        paths = [word.replace(".", "") if word == "." else word for word in words if not word.isdigit()]
        numbers = [int(word) for word in words if word.isdigit()]
        assert made.add(Call(kind, *[*paths, "", ""][:2], *numbers)), (kind, words)
    return made


def left_by(lines, folder):
    """What these lines leave in an empty folder."""
    folder.mkdir()
    names, usual = dict(vars(calls)), os.umask(0)
    held = set()
    try:
        with chdir(folder):
            for line in lines:
                if "sync(" not in line:  # they would only make the tests slow
                    exec(line, names)
                held = held | {line[:3]} if line.startswith(DESCRIPTORS) else held
                held = held - {line[-4:-1]} if line.startswith("os.close") else held
            return TypeAdapter(Seen).validate_python({"tree": calls.tree()})
    finally:
        os.umask(usual)
        for name in held:
            os.close(names[name])
