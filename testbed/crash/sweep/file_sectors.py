"""The sectors that recovery reads, as far as they hold the data of files."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import islice

from testbed.base import limits
from testbed.check.check import Check
from testbed.check.watched import WatchedCheck
from testbed.crash.session import CellSession
from testbed.disk.overlay import Overlay, ReadableDisk
from testbed.errors import Inconclusive
from testbed.plan.tables.filesystems import Filesystem
from testbed.syscalls.content import pages_of
from testbed.syscalls.tree import Node
from testbed.vm.agent.files import Extent, Files
from testbed.workload.remote import Scenario

_MOST_EXTENTS = 10_000  # of one file
_MOST_COMPARED_BYTES = 128 * limits.MiB
_FEWEST_TELLING_BYTES = 8  # fewer may be in the filesystem's own data by chance
_NO_READ_AHEAD_FACTOR = 10  # for the time limit


@dataclass(frozen=True, order=True)
class FileSector:
    """A file's part of one sector. A small file may lie in the middle of the filesystem's own data."""

    path: str
    offset: int  # in the file
    length: int
    inode: int
    at: int  # the byte of the disk at which the part begins


class _Watched(Overlay):
    def __init__(self, below: ReadableDisk) -> None:
        super().__init__(below.size, below.sector, below)
        self.sectors_read: set[int] = set()

    def read(self, offset: int, length: int) -> bytes:
        self.sectors_read.update(range(offset // self.sector, -(-(offset + length) // self.sector)))
        return super().read(offset, length)


def read_by_recovery(
    session: CellSession, disk: ReadableDisk, scenario: Scenario
) -> tuple[list[FileSector], list[str]]:
    """Also returns the files that recovery may read, and whose sectors are not known."""
    watched = _Watched(disk)
    check = Check(watched, scenario, timeout_factor=_NO_READ_AHEAD_FACTOR, reads_ahead=False, runs_fsck=False)
    if session.recovery.check(check).observation != session.prepared.baseline.after_run:
        raise Inconclusive(
            "recovery gives different results on the same disk. Make it depend on /data alone."
        )
    read = {number: disk.read(number * disk.sector, disk.sector) for number in sorted(watched.sectors_read)}

    def look() -> _Finder:
        with session.recovery.mounted(disk) as guest:
            return _Finder(guest.files, read, disk.sector, session.cell.filesystems)

    finder = session.guest.retrying(look)
    if not finder.not_found:
        return sorted(finder.sectors), []
    session.recovery.check(
        watched_check := WatchedCheck(disk, scenario, runs_fsck=False, paths=finder.not_found)
    )
    lookups = watched_check.lookups
    return sorted(finder.sectors), lookups.looked_up if lookups else list(finder.not_found)


class _Finder:
    """Which file each sector belongs to. `read` has the contents of those that recovery has read."""

    def __init__(
        self, files: Files, read: Mapping[int, bytes], sector: int, filesystems: Sequence[Filesystem]
    ) -> None:
        self.sectors: list[FileSector] = []
        self.not_found: list[str] = []
        self._files, self._read, self._sector = files, read, sector
        self._listing = files.listing()
        nodes, paths = self._listing.tree.nodes, self._listing.tree.paths()
        numbers = [number for number in paths if nodes[number].is_file and nodes[number].content.size]
        maps_extents = any(filesystem.maps_extents for filesystem in filesystems)
        extents = files.extents([paths[one] for one in numbers], _MOST_EXTENTS) if maps_extents else []
        mapped = {
            number: own for number, own in zip(numbers, extents, strict=False) if 0 < len(own) < _MOST_EXTENTS
        }
        for number, own in mapped.items():
            self._add_by_extents(paths[number], nodes[number], own)
        self._add_by_contents([one for one in numbers if one not in mapped], filesystems)

    def _add_by_extents(self, path: str, node: Node, extents: Sequence[Extent]) -> None:
        size, sector = node.content.size, self._sector
        for start, place, length in extents:
            for offset in range(start, min(start + length, size), sector):
                if (at := place + offset - start) // sector in self._read:
                    self.sectors.append(FileSector(path, offset, min(sector, size - offset), node.inode, at))

    def _add_by_contents(self, numbers: list[int], filesystems: Sequence[Filesystem]) -> None:
        """For files whose place the filesystem does not tell, or that lie in too many pieces."""
        tree, sector = self._listing.tree, self._sector
        if sum(tree.nodes[number].content.size for number in numbers) > _MOST_COMPARED_BYTES:
            raise Inconclusive(
                f"the place of over {_MOST_COMPARED_BYTES >> 20} MiB of files is not known: the filesystem does not "
                f"tell it, or a file lies in {_MOST_EXTENTS:,} pieces or more. Use less data, or ext4 or xfs."
            )
        self._files.read(self._listing, {one: pages_of(0, tree.nodes[one].content.size) for one in numbers})
        holders: dict[bytes, list[int]] = {}
        for number, data in self._read.items():
            holders.setdefault(data, []).append(number * sector)
        paths = self._listing.tree.paths()
        for number in numbers:
            node, is_unsure = self._listing.tree.nodes[number], False
            for offset in range(0, node.content.size, sector):
                part = node.content.read(offset, min(sector, node.content.size - offset))
                if not part or not any(part):
                    continue
                whole = holders.get(part.ljust(sector, b"\0"))
                is_telling = len(part) >= _FEWEST_TELLING_BYTES
                if offset and not whole and not is_telling:
                    continue  # the end of a larger file has a sector of its own, which was not read
                places = [whole.pop(0)] if whole else self._places_within_sectors(part)
                if len(places) == 1 or (places and is_telling):
                    self.sectors.append(FileSector(paths[number], offset, len(part), node.inode, places[0]))
                elif places or filesystems[node.volume].may_hide_data:
                    is_unsure = True
            self.not_found += [paths[number]] if is_unsure else []

    def _places_within_sectors(self, part: bytes) -> list[int]:
        """The first two. A small file may lie in its inode."""
        found = (
            number * self._sector + match.start()
            for number, data in (self._read.items() if len(part) < self._sector else ())
            for match in re.finditer(re.escape(part), data)
        )
        return list(islice(found, 2))
