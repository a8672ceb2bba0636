"""What the kernel has said, such as why a mount has failed."""

import os

_LINES = 10


class KernelLog:
    def __init__(self) -> None:
        self._fd = os.open("/dev/kmsg", os.O_RDONLY | os.O_NONBLOCK)

    def skip(self) -> None:
        os.lseek(self._fd, 0, os.SEEK_END)

    def news(self) -> str:
        """The last lines since `skip`."""
        lines: list[str] = []
        while True:
            try:
                entry = os.read(self._fd, 8192).decode(errors="replace")
            except BrokenPipeError:
                continue
            except BlockingIOError:
                return "\n".join(lines[-_LINES:])
            lines.append(entry.partition(";")[2].split("\n")[0])
