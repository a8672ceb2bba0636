"""The block device at the top of a volume's layers. Only the guest can read it."""

from collections.abc import Sequence

from testbed.base import limits
from testbed.base.spans import Span
from testbed.disk import ext4_journal
from testbed.vm.agent.channel import Request


class TopDevice:
    """Make it before the mount, which changes ext4's journal. Its reads pass the guest's cache."""

    size, sector = limits.DISK_BYTES, 4096

    def __init__(self, request: Request, path: str) -> None:
        self._request = request
        self._path = path
        self.journal = ext4_journal.find(self)

    def read(self, offset: int, length: int) -> bytes:
        data: bytes = self._request("read_device", path=self._path, places=[(offset, length)], returns=True)[
            "blob"
        ]
        return data

    def touch(self, parts: Sequence[Span]) -> None:
        """Have the guest read the whole sectors within these bytes."""
        whole = ((-(-first // self.sector), (last + 1) // self.sector) for first, last in parts)
        places = [(first * self.sector, (end - first) * self.sector) for first, end in whole if first < end]
        self._request("read_device", path=self._path, places=places, returns=False)
