"""Sharing `--jobs`: a job that no cell is waiting for may run an extra guest for a running cell."""

import threading


class Slots:
    """The count of spare jobs. Any thread may take one, and gives it back with `release`."""

    def __init__(self, spare: int = 0) -> None:
        self._spare = spare  # negative while cells wait for a job
        self._lock = threading.Lock()

    @property
    def has_spare(self) -> bool:
        return self._spare > 0

    def take_spare(self) -> bool:
        with self._lock:
            taken = self._spare > 0
            self._spare -= taken
            return taken

    def release(self) -> None:
        with self._lock:
            self._spare += 1
