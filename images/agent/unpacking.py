"""Unpacking a tar file as it arrives, so that it may be larger than the guest's memory."""

from __future__ import annotations

import os


class Unpacking:
    """One running tar."""

    def __init__(self, folder: str) -> None:
        reading, self._writing = os.pipe()
        self._errors = os.memfd_create("errors")
        words = [
            "tar",
            "-xp",
            "--numeric-owner",
            "--blocking-factor=128",
            "-B",
            "--warning=none",
            "-C",
            folder,
        ]
        actions = [(os.POSIX_SPAWN_DUP2, reading, 0), (os.POSIX_SPAWN_DUP2, self._errors, 2)]
        self._pid = os.posix_spawnp("tar", words, {"LC_ALL": "C"}, file_actions=actions)
        os.close(reading)

    def feed(self, chunk: bytes) -> bool:
        """False once tar has complained or ended."""
        rest = memoryview(chunk)
        try:
            while rest:
                rest = rest[os.write(self._writing, rest) :]
        except BrokenPipeError:
            return False
        return not os.fstat(self._errors).st_size

    def finish(self) -> dict[str, object]:
        os.close(self._writing)
        status = os.waitstatus_to_exitcode(os.waitpid(self._pid, 0)[1])
        output = os.pread(self._errors, 1000, 0).decode(errors="replace")
        os.close(self._errors)
        return {"status": status, "output": output}
