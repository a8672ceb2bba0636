"""The phrases of which explanations are made."""

import posixpath
from collections.abc import Sequence

from testbed.base import spans, text
from testbed.results import Dropped
from testbed.syscalls import flags
from testbed.syscalls.effects import Effect, Naming, Resize, Write, Zeroing
from testbed.syscalls.missing import Comparison, Missing, MissingData, MissingName
from testbed.syscalls.wording import decoded, on_one_line

_LISTED = 3
_SAMPLE_BYTES = 4096
_NAMINGS = {"create": "was created", "link": "was linked", "unlink": "was unlinked"}


def file(path: str) -> str:
    """For a path as trees have it."""
    return _quoted(decoded(path) or "/data")


def _quoted(path: str) -> str:
    shown = on_one_line(path)
    return f"`{shown if len(shown) <= 100 else '…' + shown[-99:]}`"


def folder_of(path: str) -> str:
    folder = posixpath.dirname(path)
    return f"its directory {file(folder)}" if folder else "its directory"


def done(effect: Effect) -> str:
    match effect:
        case Naming(verb="rename"):
            return f"{file(effect.old_path)} was renamed to {file(effect.path)}"
        case Naming():
            verb = _NAMINGS[effect.verb]
        case Zeroing():
            verb = "had a range set to zeroes"
        case Write() if effect.call.call.is_store:
            verb = "was changed through a mapping"
        case Write():
            verb = (
                "was written with O_DIRECT"
                if (effect.call.call.flags or 0) & flags.O_DIRECT
                else "was written"
            )
        case Resize():
            verb = "was truncated" if effect.shrinks else "was extended"
        case _:
            verb = "had its attributes set"
    return f"{file(effect.path)} {verb}"


def some(items: Sequence[str]) -> str:
    shown = [*items[:_LISTED], *([f"{len(items) - _LISTED:,} more"] if len(items) > _LISTED else [])]
    return text.listing(shown)


def left(size: int, whole: int) -> str:
    if not size:
        return "the crash left it empty"
    return (
        f"the crash left it with {size:,} of its {whole:,} bytes"
        if size < whole
        else "the crash came in between"
    )


def left_of(comparison: Comparison, missing: Missing, name: str = "") -> str:
    """What the crash left in place of an effect, as the end of a sentence."""
    name = name or file(missing.path)
    if isinstance(missing, MissingName):
        seen, whole = (
            t.nodes[missing.folder].entries.get(missing.name)
            for t in (comparison.crashed, comparison.expected)
        )
        state = "gone" if seen is None else "back" if whole is None else "another file"
        return f", and after the crash {name} is {state}"
    if not isinstance(missing, MissingData) or missing.node not in comparison.crashed.paths():
        return ""
    content, size = (
        comparison.crashed.nodes[missing.node].content,
        comparison.expected.nodes[missing.node].content.size,
    )
    if not (present := spans.intersect(missing.parts, [(0, min(size, content.size) - 1)])):
        return f", and the crash left {name} " + (
            f"with {content.size:,} bytes in place of {size:,}" if content.size else "empty"
        )
    first, last = present[0]
    if any(content.read(first, min(last + 1 - first, _SAMPLE_BYTES)) or b"?"):
        what = "its old data" if comparison.is_possible(missing) else "other data"
        return f", and the crash left {name} with {what} from byte {first:,}"
    where = "a tail of zeroes" if present[-1][1] == content.size - 1 else "zeroes"
    lost = text.plural(sum(b + 1 - a for a, b in present), "byte")
    return f", and the crash left {name} with {where} in place of {lost}"


def holding(part: Dropped) -> str:
    words = {"data": "file data", "metadata": "filesystem metadata", "unknown": "something unidentified"}
    return f"data of {_quoted(part.path)}" if part.path else words[part.held]


def crash(sectors: int, dropped: Sequence[Dropped]) -> str:
    held = some(list(dict.fromkeys(map(holding, dropped))))
    disks = list(dict.fromkeys(f"`{part.disk}`" for part in dropped if part.disk))
    cache = f"the cache of {some(disks)}" if disks else "the disk's cache"
    return f"The crash drops {text.plural(sectors, 'sector')} from {cache}, holding {held}"
