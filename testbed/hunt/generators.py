"""The sequence that has a given number. Any worker can make any of them, so only numbers need to be shared out."""

import posixpath
import random
from collections.abc import Collection, Iterator
from functools import cache
from itertools import count, permutations, product

from testbed.hunt.sequence import ALLOCATIONS, DESCRIPTORS, KINDS, SYNCS, WRITES, Sequence
from testbed.store.hunt_schema import Call, Kind
from testbed.syscalls.content import PAGE

_NAMES = "abc"
_OFFSETS = (0, 0, 100, PAGE, PAGE + 100, 2 * PAGE, 3 * PAGE)
_LENGTHS = (100, 3000, PAGE, PAGE, 2 * PAGE)
_MAKING: tuple[Kind, ...] = ("create", "mkdir", "symlink", "mkfifo")
# How often each kind is drawn, if not once. A tree has far more arrangements than a file has.
_WEIGHTS: dict[Kind, int] = {
    "create": 8,
    "mkdir": 8,
    "rename": 12,
    "link": 6,
    "unlink": 5,
    "rmdir": 5,
    "write": 5,
    "truncate": 3,
    "exchange": 3,
    "symlink": 2,
    "open": 2,
}
_ROUNDS = 6
_TRIES = 30


def random_sequence(seed: int, number: int, unsupported: Collection[Kind], calls: int = 0) -> Sequence:
    """A synced starting tree, and then rounds of a few changes and a sync. Or just so many `calls`, a sync the last."""
    drawer = _Drawer(random.Random(f"{seed}/{number}"), unsupported)
    if calls:
        drawer.round(calls - 1)
        return drawer.sequence
    drawer.starting_tree()
    for _ in range(_ROUNDS):
        drawer.round(drawer.dice.randint(1, 4))
    return drawer.sequence


class _Drawer:
    """Each sequence has only some kinds of call, so that those meet each other more often."""

    def __init__(self, dice: random.Random, unsupported: Collection[Kind]) -> None:
        self.dice, self.sequence = dice, Sequence()
        usable = [kind for kind in KINDS if kind not in (*unsupported, "fsync", "fdatasync", "sync")]
        self._kinds = [
            k for k in usable if k in ("create", "mkdir") or dice.random() < (0.7 if k in _WEIGHTS else 0.3)
        ]
        self._recent: list[str] = []

    def starting_tree(self) -> None:
        kinds = [kind for kind in self._kinds if kind in (*_MAKING, "write", "link", "setxattr")]
        for _ in range(self.dice.randint(0, 6)):
            self._add(kinds)
        self.sequence.add(Call("sync"))

    def round(self, changes: int) -> None:
        for _ in range(changes):
            self._add(self._kinds)
        chance = self.dice.random()
        if not self._add(["sync" if chance < 0.1 else "fdatasync" if chance < 0.2 else "fsync"]):
            self.sequence.add(Call("fsync"))

    def _add(self, kinds: list[Kind]) -> bool:
        for _ in range(_TRIES):
            (kind,) = self.dice.choices(kinds, [_WEIGHTS.get(kind, 1) for kind in kinds])
            if any(self.sequence.add(call := self._call(kind)) for _ in range(4)):
                paths = [path for path in (call.path, call.other) if not path.startswith("user.")]
                self._recent = [*self._recent[-8:], *filter(None, paths)]
                return True
        return False

    def _call(self, kind: Kind) -> Call:
        choice = self.dice.choice
        if kind in (*WRITES, *ALLOCATIONS):
            return Call(kind, self._existing(), "", choice(_OFFSETS), choice(_LENGTHS))
        match kind:
            case "create" | "mkdir" | "symlink" | "mkfifo":
                return Call(kind, self._place())
            case "link" | "rename":
                return Call(kind, self._existing(), self._place())
            case "exchange" | "reflink":
                return Call(kind, self._existing(), self._existing())
            case "open" | "tmpfile":
                return Call(kind, self._existing(), choice(DESCRIPTORS))
            case "setxattr" | "removexattr":
                return Call(kind, self._existing(), choice(("user.x", "user.y")))
            case "truncate":
                return Call(kind, self._existing(), length=choice(_OFFSETS))
        return Call(kind, "" if kind == "sync" else self._existing())

    def _existing(self) -> str:
        """Often one that a recent call named, or its directory."""
        if self._recent and self.dice.random() < 0.5:
            path = self.dice.choice(self._recent[-4:])
            return posixpath.dirname(path) if self.dice.random() < 0.3 else path
        return self.dice.choice(
            ["", *(path for path, _, _ in self.sequence.tree.walk()), *self.sequence.held]
        )

    def _place(self) -> str:
        """Often a name that has been in use, perhaps for another kind of file."""
        if self._recent and self.dice.random() < 0.4:
            return self.dice.choice(self._recent)
        tree = self.sequence.tree
        folders = [
            path for path, _, node in tree.walk() if tree.nodes[node].is_folder and path.count("/") < 2
        ]
        return posixpath.join(self.dice.choice(["", *folders]), self.dice.choice(_NAMES))


# `exhaustive` starts from these files, synced. `c` and `d/c` are free.
_START = (
    Call("create", "a"),
    Call("write", "a", length=3 * PAGE),
    Call("setxattr", "a", "user.x"),
    Call("mkdir", "d"),
    Call("create", "d/b"),
    Call("write", "d/b", length=100),
    Call("mkdir", "e"),
    Call("sync"),
)
_PATHS, _FILES, _HELD = ("a", "c", "d", "d/b", "d/c", "e"), ("a", "c", "d/c", "fd1"), "fd1"
_RANGES = ((0, PAGE), (PAGE + 100, 3000), (3 * PAGE, PAGE))  # a block, part of one, and past the end


def exhaustive_sequence(number: int, unsupported: Collection[Kind]) -> Sequence | None:
    """None if that number has no valid one. Each change may be followed by a sync, and the last is."""
    length = next(length for length in count(1) if number < numbers_up_to(length))
    number -= numbers_up_to(length - 1)
    sequence = Sequence(call for call in _START if call.kind not in unsupported)
    related = set[str]()
    for _ in range(length):
        number, digit = divmod(number, len(_steps()))
        change, sync = _steps()[digit]
        named = [change.path, *filter(None, [change.other])]
        related.update(named, map(posixpath.dirname, named))
        if change.kind in unsupported or not sequence.add(change):
            return None
        if sync and not ((sync.kind == "sync" or sync.path in related) and sequence.add(sync)):
            return None
    return sequence if sequence.calls[-1].kind in SYNCS else None


def numbers_up_to(length: int) -> int:
    """How many numbers the sequences of at most so many changes take up."""
    return sum(len(_steps()) ** shorter for shorter in range(1, length + 1))


@cache
def _steps() -> list[tuple[Call, Call | None]]:
    syncs = [*(Call("fsync", path) for path in ("", *_PATHS, _HELD)), *(Call("fdatasync", f) for f in _FILES)]
    return list(product(_changes(), [None, *syncs, Call("sync")]))


def _changes() -> Iterator[Call]:
    single: tuple[Kind, ...] = (*_MAKING, "unlink", "rmdir", "chmod")
    yield from (Call(kind, path) for kind in single for path in _PATHS)
    for old, new in permutations(_PATHS, 2):
        yield from (Call("link", old, new), Call("rename", old, new))
        if old < new:
            yield Call("exchange", old, new)
    yield from (Call("open", path, _HELD) for path in _PATHS)
    yield from (Call("link", _HELD, path) for path in _PATHS)
    yield from (Call("tmpfile", "d", _HELD), Call("close", _HELD))
    for file in _FILES:
        yield from (Call(kind, file, "", *part) for kind in (*WRITES, *ALLOCATIONS) for part in _RANGES)
        yield from (Call("truncate", file, length=size) for size in (0, PAGE + 100, 4 * PAGE))
        yield from (Call("reflink", file, other) for other in (*_FILES, "d/b"))
        yield from (Call("setxattr", file, "user.x"), Call("setxattr", file, "user.y"))
        yield Call("removexattr", file, "user.x")


def one_of_each_kind() -> Iterator[Sequence]:
    """Each ends with its kind of call. They show which kinds a filesystem supports."""
    start = [call for call in _START if call.kind not in ("setxattr", "sync")]
    needed = {"removexattr": [Call("setxattr", "a", "user.x")], "close": [Call("open", "a", _HELD)]}
    for kind in (kind for kind in KINDS if kind not in ("fsync", "fdatasync", "sync")):
        sequence = Sequence([*start, *needed.get(kind, [])])
        assert any(sequence.add(call) for call in _changes() if call.kind == kind)
        yield sequence
