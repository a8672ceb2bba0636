"""Saying what a schedule made the kernel do just before a crash point, and after which call."""

from testbed.capture.schedules import SCHEDULES
from testbed.crash.crash_points import name_mark
from testbed.explain import held_call
from testbed.explain.causes.sentences import file, some
from testbed.results import ScheduleName
from testbed.syscalls.record import Action, Record, RecordedCall
from testbed.syscalls.wording import describe
from testbed.trace.format import Trace

_STEPS = {
    "commit": "committed its metadata",
    "writeback": "wrote dirty data back",
    "piecewise": "wrote back only some of the dirty data",
}


def sentence(name: ScheduleName, record: Record, trace: Trace, cut: int) -> str | None:
    """None if the schedule had made no difference by this crash point."""
    if SCHEDULES[name].holds_syncs:
        return held_call.sentence(record, cut)
    what = _last_action(record, trace, cut)
    return f"The kernel {what}, as it may at any time (schedule {name})" if what else None


def _last_action(record: Record, trace: Trace, cut: int) -> str | None:
    begun = [action for action in record.actions if action.cut < cut]
    if not begun:
        return None
    if begun[-1].path or begun[-1].withheld or any(action.path for action in begun):
        return _directed(begun, record, trace)
    return f"{' and '.join(_STEPS[step] for step in begun[-1].steps)} {_when(begun[-1], record, trace)}"


def _directed(begun: list[Action], record: Record, trace: Trace) -> str:
    written, withheld = [one.path for one in begun if one.path], begun[-1].withheld
    whole = [path for path in written if path not in withheld]
    partly = [path for path in written if path in withheld]
    not_at_all = [path for path in withheld if path not in written]
    said = []
    if files := " and ".join(filter(None, [_files(whole), _files(partly, "only a part of ")])):
        said.append(f"wrote {files} back" + _files(not_at_all, ", and not "))
    said += (f"{_STEPS['commit']} {_when(one, record, trace)}" for one in begun if one.steps == ["commit"])
    if not written:
        said.append(f"did not write {_files(not_at_all)} back")
    return (". It " if written else ", and ").join(said)


def _files(paths: list[str], before: str = "") -> str:
    return before + some(list(map(file, dict.fromkeys(paths)))) if paths else ""


def _when(action: Action, record: Record, trace: Trace) -> str:
    if one := record.calls.get(action.call or 0):
        return f"{'during' if action.moment == 'within' else f'right {action.moment}'} {_shown(one)}"
    if action.moment == "end":
        return "when run had exited"
    return f"at {name_mark(next((mark for cut, mark in reversed(trace.marks()) if cut <= action.cut), None))}"


def _shown(one: RecordedCall) -> str:
    return f"`{describe(one)}`"
