"""The steps that turn one tree on a disk into another. images/agent/files.py takes them."""

import posixpath
import stat
from dataclasses import dataclass

from testbed.syscalls.content import PAGE, Content, pages_of
from testbed.syscalls.tree import ROOT, Node, Tree

# A directory for files that are between two names. Each volume has its own, since no rename leaves a filesystem.
_ASIDE = ".testbed-patch"


class UnknownData(Exception):
    """The new tree has bytes that are neither known nor on the disk. The argument is the file's path."""


@dataclass(frozen=True)
class Step:
    """A verb, a path and further arguments; and the bytes that it stores."""

    words: tuple[str | float, ...]
    data: bytes = b""


def patch(old: Tree, new: Tree) -> list[Step]:
    """The two must number their nodes alike. A file that both have stays the same file."""
    steps = _change_names(old, new)
    on_disk = old.paths()
    for number, path in new.paths().items():
        node = new.nodes[number]
        before = old.nodes[number] if number in on_disk else None
        if node is not before:
            steps += _change_data(path, before.content if before else Content(), node.content)
            steps += _change_attributes(path, before, node)
    return steps


def _change_names(old: Tree, new: Tree) -> list[Step]:
    """Each name that goes is moved aside, the deepest first. Each that comes is then filled, the highest first."""
    before, after = ({(f, posixpath.basename(p), n): p for p, f, n in tree.walk()} for tree in (old, new))
    if before.keys() == after.keys():
        return []
    roots = {old.nodes[node].volume: path for (_, _, node), path in reversed(before.items())}
    roots[old.nodes[ROOT].volume] = ""
    going = [
        (path, entry[2], old.nodes[entry[0]].volume) for entry, path in before.items() if entry not in after
    ]
    folders = {volume: posixpath.join(roots[volume], _ASIDE) for _, _, volume in going}
    steps, aside, moved_back = (
        [Step(("mkdir", folder)) for folder in folders.values()],
        dict[int, str](),
        set(),
    )
    for path, number, volume in reversed(going):
        place = f"{folders[volume]}/{number}"
        steps.append(Step(("unlink", path) if number in aside else ("rename", path, place)))
        aside.setdefault(number, place)
    coming = [(path, entry[2]) for entry, path in after.items() if entry not in before]
    placed = {entry[2]: path for entry, path in after.items() if entry in before}
    # A name that stays may be in a directory that is still aside, so links wait until all directories are in place.
    for path, number in sorted(coming, key=lambda one: not new.nodes[one[1]].is_folder):
        if number in placed:
            steps.append(Step(("link", placed[number], path)))
        elif number in aside:
            steps.append(Step(("rename", aside[number], path)))
            moved_back.add(number)
        else:
            steps.append(_create(path, new.nodes[number]))
        placed[number] = path
    left = sorted(aside.keys() - moved_back)
    steps += (Step(("rmdir" if old.nodes[number].is_folder else "unlink", aside[number])) for number in left)
    return [*steps, *(Step(("rmdir", folder)) for folder in folders.values())]


def _create(path: str, node: Node) -> Step:
    if stat.S_ISLNK(node.mode):
        return Step(("symlink", path, node.target))
    return Step(("mkdir", path) if node.is_folder else ("mknod", path, node.mode, node.device))


def _change_data(path: str, old: Content, new: Content) -> list[Step]:
    if new.unread > old.size and any(map(new.is_unread, pages_of(old.size, new.unread - old.size))):
        raise UnknownData(path)
    steps, old = [], old.copy()
    # What nobody has read is cut off, if the new file has no such bytes.
    for size in (min(old.size, new.unread) if new.unread < old.unread else old.size, new.size):
        if size != old.size:
            steps.append(Step(("truncate", path, size)))
            old.resize(size)
    for number in sorted(old.pages.keys() | new.pages.keys()):
        page = new.page(number)
        if new.is_unread(number) or (page == old.page(number) and not old.is_unread(number)):
            continue
        if page is None:
            raise UnknownData(path)
        data = page[: new.size - number * PAGE]
        steps.append(Step(("write", path, number * PAGE, len(data)), data))
    return steps


def _change_attributes(path: str, old: Node | None, new: Node) -> list[Step]:
    steps, xattrs = list[Step](), old.xattrs if old else {}
    steps += (Step(("removexattr", path, name)) for name in sorted(xattrs.keys() - new.xattrs.keys()))
    for name, value in new.xattrs.items():
        if xattrs.get(name) != value:
            steps.append(Step(("setxattr", path, name, len(value)), value))
    if new.owner != (old.owner if old else (0, 0)):
        steps.append(Step(("lchown", path, *new.owner)))
    if (not old or (old.mode, old.owner) != (new.mode, new.owner)) and not stat.S_ISLNK(new.mode):
        steps.append(Step(("chmod", path, stat.S_IMODE(new.mode))))
    if new.times_ns and new.times_ns != (old.times_ns if old else None):
        steps.append(Step(("utime", path, *new.times_ns)))
    return steps
