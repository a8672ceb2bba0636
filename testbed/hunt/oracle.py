"""Whether the files that a crash left are ones that a sequence's syncs allow.

The rules are those of `syscalls/`. Beyond them, Linux's main filesystems are known to promise two things, and a loss
of those is reported apart: that the fsync of a file covers its names, and that a file which was only moved is not lost.
"""

import posixpath
import re
import stat
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace
from itertools import groupby

from testbed.base import text
from testbed.hunt.sequence import IDENTITY_BITS, LINK_TARGET, Sequence
from testbed.judge.checkers.registry import PROMISE_OF
from testbed.plan.generated import PROMISES
from testbed.plan.tables.filesystems import FilesystemTraits
from testbed.store import hunt_schema
from testbed.store.hunt_schema import Seen
from testbed.syscalls.content import Content
from testbed.syscalls.effects import Attributes, Entry, Naming
from testbed.syscalls.missing import Comparison, Missing, MissingAttributes, MissingData
from testbed.syscalls.record import RecordedCall
from testbed.syscalls.tree import ROOT, Node, Tree

_TYPES = {stat.S_IFREG: "file", stat.S_IFDIR: "directory", stat.S_IFLNK: "symlink", stat.S_IFIFO: "FIFO"}
_FAILURES = {
    "unmountable": ("the filesystem mounts", "it does not mount"),
    "unrecoverable": ("its files can be listed, written to and removed", "they cannot"),
    "unclean": ("fsck finds no damage", "it finds some"),
}

# It gives the sync after which a change of names must be there.
Promise = Callable[[Naming], RecordedCall | None]


@dataclass(frozen=True)
class Fault:
    """What is wrong with one crash state. Its `symptom` has no path or number, so that like faults share it."""

    kind: str
    symptom: str
    expected: str
    seen: str
    path: str | None = None
    is_forbidden: bool = True  # by the rules; if not, the filesystem is only known to promise otherwise
    is_of_names: bool = False  # one bug in the handling of names can have many symptoms
    is_waived: bool = False  # it is forbidden, but the plan leaves out the promise that it breaks

    @property
    def is_promised(self) -> bool:
        return self.is_forbidden and not self.is_waived

    @property
    def gravity(self) -> int:
        """A lesser fault must never take the place of a graver one."""
        return self.is_forbidden + self.is_promised


def judge(
    sequence: Sequence, calls: int, seen: Seen, traits: FilesystemTraits, promises: Collection[str] = PROMISES
) -> Fault | None:
    """The worst fault after a crash that came when so many calls had returned."""
    faults = list(_Judge(sequence, calls, seen.tree, traits).faults()) if seen.tree is not None else []
    if seen.failure:
        expected, instead = _FAILURES[seen.failure]
        said = _without_particulars(seen.detail) if seen.failure != "unclean" else ""
        faults.append(Fault(seen.failure, f"{seen.failure} {said}".strip(), expected, instead))
    faults = [
        replace(one, symptom=f"{one.symptom}, not promised", is_waived=True)
        if one.is_forbidden and PROMISE_OF[one.kind] not in promises
        else one
        for one in faults
    ]
    return max(faults, key=lambda fault: fault.gravity, default=None)


def is_as_the_calls_left_it(sequence: Sequence, seen: Seen, traits: FilesystemTraits) -> bool:
    """For the files with no crash. If they differ from the model's, it cannot judge this sequence."""
    return seen.tree is not None and _Judge(sequence, len(sequence.calls), seen.tree, traits).is_exact


def _without_particulars(detail: str) -> str:
    """The error, and the function of the kernel's that first complained."""
    first = re.sub(r"\[Errno \d+\] |: '.*", "", detail.partition("\n")[0])
    function = re.search(r"\bin (\w+):\d+|RIP: \d+:(\w+)", detail)
    return re.sub(r"\d+", "N", first)[:80] + (f" in {function[1] or function[2]}" if function else "")


class _Judge:
    def __init__(
        self, sequence: Sequence, cut: int, entries: dict[str, hunt_schema.Entry], traits: FilesystemTraits
    ) -> None:
        self._sequence, self._cut, self._entries, self._traits = sequence, cut, entries, traits
        self._comparison = Comparison(sequence.model, cut, _tree_of(entries), traits.keeps_inodes)
        self._crashed, self._expected = self._comparison.crashed, self._comparison.expected
        self._paths = self._crashed.paths()
        self._namings = [effect for effect in self._comparison.effects if isinstance(effect, Naming)]
        self._missing = [
            one
            for one in (*self._comparison.missing, *self._missing_from_the_removed())
            if traits.keeps_inodes or not isinstance(one, MissingAttributes)  # FAT has no modes
        ]

    def _missing_from_the_removed(self) -> Iterator[Missing]:
        """A file whose removal is lost must be as its syncs left it. Nothing is owed to one used with no name."""
        model, named = self._sequence.model, self._expected.paths()
        removed_at = {node: number for number, node in self._sequence.removals if number < self._cut}
        for node, number in removed_at.items():
            if node in self._paths and node not in named:
                uses = [one.call for one in model.by_node.get(node, [])]
                uses += [one.call for one in model.syncs if one.node == node]
                if not any(number < one.call.id < self._cut for one in uses):
                    yield from self._comparison.missing_from(node, self._paths[node])

    @property
    def is_exact(self) -> bool:
        return not self._missing

    def faults(self) -> Iterator[Fault]:
        for path, entry in self._entries.items():
            if entry.error:
                said = f"reading it fails: {entry.error}"
                yield Fault("corrupt", f"unreadable: {entry.error}", f"`{path}` can be read", said, path)
                return
        yield from self._names(self._by_the_rules, is_forbidden=True)
        yield from self._contents()
        yield from self._strange_xattrs()
        yield from self._link_counts()
        if self._traits.syncs_names:
            yield from self._names(self._as_is_known, is_forbidden=False)
            yield from self._vanished()

    def _by_the_rules(self, effect: Naming) -> RecordedCall | None:
        return effect.covered_by(self._cut)

    def _as_is_known(self, effect: Naming) -> RecordedCall | None:
        """An fsync covers the earlier changes to its file's names, and the making of the directories above it."""
        if sync := self._by_the_rules(effect):
            return sync
        for one in self._sequence.model.syncs:
            if (
                one.call.call.name == "fsync"
                and effect.call.began < one.call.began
                and one.call.had_returned(self._cut)
            ):
                if one.node == effect.node:
                    return one.call
                if effect.verb == "create" and effect.node in self._above(one.node, one.call.call.cut):
                    return one.call
        return None

    def _above(self, node: int | None, cut: int) -> set[int | None]:
        """The directories that a file was named in, and is still in. Moving one of those is no change to the file."""
        model = self._sequence.model
        own = [one.number for one in self._namings if one.node == node and one.number < model.count(cut)]
        if not own:
            return set()
        return _folders_above(model.after(own[-1] + 1), node) & _folders_above(
            model.after(model.count(cut)), node
        )

    def _names(self, promise: Promise, is_forbidden: bool) -> Iterator[Fault]:
        """Some of the changes, each whole and all that were promised among them, must give the names that were seen.

        Going backwards, it is always best to count a change in if it fits.
        """
        explained, moved = set[tuple[int, str]](), set[Entry]()
        safe = {effect.node for effect in self._namings if promise(effect)}
        for effect in reversed(self._namings):
            entries = [
                e
                for e in effect.entries
                if e.folder in self._paths and e[:2] not in explained and e not in moved
            ]
            wrong = [e for e in entries if self._at(e) != e.node]
            spared = [e for e in wrong if effect.verb == "rename" and self._is_spared(e, effect, safe)]
            if not (wrong := [e for e in wrong if e not in spared]):
                explained.update(e[:2] for e in entries if e not in spared)
                moved.update(Entry(*e[:2], effect.node) for e in spared if not e.node)
            elif sync := promise(effect):
                yield self._wrong_name(wrong[0], effect, sync, is_forbidden)
                return
        for path, folder, node in self._crashed.walk():
            if (folder, posixpath.basename(path)) not in explained:
                expected = f"`{path}` is not there, unless some whole call has put it there"
                symptom, seen = f"unexplained {self._type(node)}", f"it is {self._which(node)}"
                yield Fault("phantom", symptom, expected, seen, path, is_of_names=True)
                return

    def _is_spared(self, entry: Entry, rename: Naming, safe: set[int]) -> bool:
        """Whether a rename is whole, although this entry of its two is not as it left it."""
        if entry.node is None:  # it only has to take its own file from the old name
            return self._at(entry) != rename.node
        # In an exchange, a file that was never safe may be lost altogether.
        is_exchange = all(one.node for one in rename.entries)
        return is_exchange and entry.node not in (*safe, *self._paths) and self._at(entry) is None

    def _wrong_name(self, entry: Entry, effect: Naming, sync: RecordedCall, is_forbidden: bool) -> Fault:
        path = posixpath.join(self._paths[entry.folder], entry.name)
        there = self._at(entry)
        change = "missing" if there is None else "back" if entry.node is None else "replaced"
        last = next(one for one in reversed(self._namings) if any(e[:2] == entry[:2] for e in one.entries))
        what = self._type(entry.node or there or effect.node)
        symptom = f"{what} {change} after {self._sequence.calls[last.call.call.id].kind}"
        symptom += "" if is_forbidden else ", by custom"
        cause = f"as {self._line(effect.call)} left it before {self._line(sync)}"
        expected = f"`{path}` is {self._which(entry.node)}, {cause}"
        expected += (
            ""
            if last is effect
            else f"; or else a later call, such as {self._line(last.call)}, is there whole"
        )
        return Fault(
            "lost", symptom, expected, f"it is {self._which(there)}", path, is_forbidden, is_of_names=True
        )

    def _vanished(self) -> Iterator[Fault]:
        model = self._sequence.model
        safe = model.tree(effect for effect in self._namings if self._as_is_known(effect)).paths()
        syncs = (n for n, call in enumerate(self._sequence.calls[: self._cut]) if call.kind == "sync")
        since = max(syncs, default=0)
        removed = {node for number, node in self._sequence.removals if since <= number < self._cut}
        for node, path in sorted(self._expected.paths().items(), key=lambda one: one[1]):
            if node in safe and node not in removed and node not in self._paths:
                expected = f"{self._which(node)} has some name, since it was safe and no call has removed it"
                yield Fault(
                    "lost", f"{self._type(node)} vanished, by custom", expected, "it has none", path, False
                )
                return

    def _contents(self) -> Iterator[Fault]:
        for one in self._missing:
            if one.node not in self._paths or one.node >= len(self._expected.nodes):
                continue
            path, whole, seen = (
                self._paths[one.node],
                self._expected.nodes[one.node],
                self._crashed.nodes[one.node],
            )
            why = f", since {self._line(one.promise)} has returned" if one.promise else ""
            if isinstance(one, MissingData) and (one.was_promised or not self._comparison.is_possible(one)):
                longer = seen.content.size - whole.content.size
                symptom = (
                    f"file {'too long' if longer > 0 else 'too short' if longer else 'with other bytes'}"
                )
                why = why or ", or in each part what it has held since its sync"
                expected = f"`{path}` holds {_bytes(whole.content)}{why}"
                kind = "lost" if one.was_promised else "corrupt"
                yield Fault(kind, symptom, expected, f"it holds {_bytes(seen.content)}", path)
            elif isinstance(one, MissingAttributes) and one.was_promised:
                wanted, had = (_attribute(node, one.xattr) for node in (whole, seen))
                symptom = f"{'xattr' if one.xattr else 'mode'} of a {self._type(one.node)}"
                yield Fault("lost", symptom, f"`{path}` has {wanted}{why}", f"it has {had}", path)

    def _strange_xattrs(self) -> Iterator[Fault]:
        """Such as one of an earlier file with the same inode."""
        effects = (one for one in self._comparison.effects if isinstance(one, Attributes))
        ever_set = {(one.node, one.xattr[0]) for one in effects if one.xattr}
        for node, path in self._paths.items():
            for name in (one := self._crashed.nodes[node]).xattrs:
                if name.startswith("user.") and (node, name) not in ever_set:
                    expected = f"`{path}` has no {name}, since no call has given it one"
                    symptom = f"unexplained xattr of a {self._type(node)}"
                    yield Fault("phantom", symptom, expected, f"it has {_attribute(one, name)}", path)

    def _link_counts(self) -> Iterator[Fault]:
        names = Counter(node for _, _, node in self._crashed.walk())
        for path, _, node in self._crashed.walk():
            if (links := self._entries[path].links) != names[node]:
                expected = f"the link count of `{path}` is {names[node]}, the number of its names"
                yield Fault(
                    "corrupt", f"link count of a {self._type(node)}", expected, f"it is {links}", path
                )

    def _at(self, entry: Entry) -> int | None:
        return self._crashed.nodes[entry.folder].entries.get(entry.name)

    def _type(self, node: int) -> str:
        return _TYPES.get(stat.S_IFMT(self._crashed.nodes[node].mode), "special file")

    def _which(self, node: int | None) -> str:
        if node is None:
            return "not there"
        one = self._crashed.nodes[node]
        detail = f"to {text.quoted(one.target)}" if one.target else f"with mode {stat.S_IMODE(one.mode):o}"
        return f"the {self._type(node)} {detail}"

    def _line(self, call: RecordedCall) -> str:
        return f"`{self._sequence.lines[call.call.id]}`"


def _folders_above(tree: Tree, node: int | None) -> set[int | None]:
    """Only if it has just one name: which of several would be kept is not known."""
    paths = [path.split("/") for path, _, number in tree.walk() if number == node]
    return {tree.find("/".join(paths[0][:n])) for n in range(len(paths[0]))} if len(paths) == 1 else set()


def _tree_of(entries: dict[str, hunt_schema.Entry]) -> Tree:
    """A node's inode is the number that the sequence gave it."""
    tree, folders = Tree({ROOT: Node(stat.S_IFDIR | 0o755)}), {"": ROOT}
    linked: dict[tuple[int, int], int] = {}
    for path, entry in entries.items():
        folder, name = posixpath.split(path)
        if folder not in folders:
            continue
        mode, numbered = int(entry.mode, 8), re.fullmatch(rf"{LINK_TARGET}(\d\d?)", entry.target)
        node = Node(mode, int(numbered[1]) if numbered else mode & IDENTITY_BITS, target=entry.target)
        node.xattrs = {key: bytes.fromhex(value) for key, value in entry.xattrs.items()}
        data = "".join(character * times for character, times in entry.data).encode("latin-1")
        node.content.write(0, len(data), data)
        number = len(tree.nodes)
        if node.is_folder:
            folders[path] = number
        elif entry.links > 1:
            number = linked.setdefault((node.inode, mode), number)
        tree.nodes[number] = node
        tree.nodes[folders[folder]].entries[name] = number
    return tree


def _bytes(content: Content) -> str:
    runs = [(byte, len(list(run))) for byte, run in groupby(content.read(0, content.size) or b"")]
    said = [f"{times} of {'zero' if not byte else ascii(chr(byte))}" for byte, times in runs[:8]]
    return f"{text.plural(content.size, 'byte')}" + (
        f" ({', '.join(said)}{', …' * (len(runs) > 8)})" if runs else ""
    )


def _attribute(node: Node, xattr: str | None) -> str:
    if xattr is None:
        return f"mode {stat.S_IMODE(node.mode):o}"
    return (
        f"{xattr} = {text.quoted(text.decode(node.xattrs[xattr]))}" if xattr in node.xattrs else f"no {xattr}"
    )
