"""The manifest: a SHA-256 digest of each file in a run folder, in the form that `sha256sum -c` reads."""

import os
import re
from pathlib import Path

from testbed.base.files import sha256
from testbed.errors import UsageError
from testbed.store import folder as store

_LINE = re.compile(r"([0-9a-f]{64}) [ *](.+)")


def contents(folder: Path) -> dict[str, bool]:
    """Each name under the folder, and whether it is a plain file. Links are not followed."""
    found = {}
    waiting = [""]
    while waiting:
        prefix = waiting.pop()
        with os.scandir(folder / prefix) as entries:
            for entry in entries:
                if entry.is_dir(follow_symlinks=False):
                    waiting.append(f"{prefix}{entry.name}/")
                else:
                    found[prefix + entry.name] = entry.is_file(follow_symlinks=False)
    return dict(sorted(found.items()))


def is_the_runs(name: str) -> bool:
    """Other files may lie beside them: a signature, a Markdown report, a log that is still growing."""
    if any(part.startswith(".") for part in name.split("/")):
        return False  # what file managers leave, and what is half written
    return name in store.TOP_FILES or name.startswith(("cells/", "files/"))


def write(folder: store.RunFolder) -> None:
    names = [name for name, plain in contents(folder.path).items() if plain and is_the_runs(name)]
    folder.write(store.MANIFEST, "".join(f"{sha256(folder.path / name)}  {name}\n" for name in names))


def read(folder: Path) -> dict[str, str]:
    """Digests by name. The names are outside input: look them up in `contents`, and never open them."""
    digests: dict[str, str] = {}
    lines = (folder / store.MANIFEST).read_text("utf-8", "replace").splitlines()
    for number, line in enumerate(lines, 1):
        match = _LINE.fullmatch(line)
        if not match or match[2] in digests:
            raise UsageError(f"{store.MANIFEST}: line {number} is not a digest and a new name")
        digests[match[2]] = match[1]
    return digests
