"""Sharing out `--jobs`: a job that no cell waits for may run a further guest for a cell that has started."""

import threading


class Slots:
    """The count of spare jobs. Any thread may take one, and gives it back with `release`."""

    def __init__(self, spare: int = 0) -> None:
        self._spare = spare  # below zero while cells wait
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
