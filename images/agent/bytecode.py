"""Bytecode from this very Python. It imports nothing of the agent's, so that it also runs as a script."""

import marshal
import sys
from importlib.util import MAGIC_NUMBER

_NEVER_CHECKED = (1).to_bytes(4, "little") + bytes(8)  # PEP 552: an import does not look at the source


def compiled(path: str, source: bytes) -> bytes:
    """The content of a .pyc file; or nothing, if this Python cannot compile the source."""
    try:
        return MAGIC_NUMBER + _NEVER_CHECKED + marshal.dumps(compile(source, path, "exec", dont_inherit=True))
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return b""


if __name__ == "__main__":
    with open(sys.argv[2], "rb") as given, open(sys.argv[3], "wb") as target:
        target.write(compiled(sys.argv[1], given.read()))
