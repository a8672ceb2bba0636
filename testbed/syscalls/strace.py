"""Whether a command that ran under strace looked at anything in /data."""

import posixpath
import re

OPTIONS = ("-y", "-s0", "-e", "trace=%file,getdents64")

# A path, after the directory that it starts from if the call names one; or a directory that is listed.
_LOOKUP = re.compile(rb'(?:<([^<>\n]*+)>, )?"((?:[^"\\\n]|\\.)++)"|getdents64\(\d++<([^<>\n]*+)>')


def looks_into_data(output: bytes) -> bool:
    """A path with no directory is taken to start in /data. A shell looks at /data itself, so that does not count."""
    for folder, path, listed in _LOOKUP.findall(output):
        whole = listed + b"/*" if listed else posixpath.normpath(posixpath.join(folder or b"/data", path))
        if whole.startswith(b"/data/"):
            return True
    return False
