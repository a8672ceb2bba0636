"""Causes that need a fault which the plan asked for: an I/O error, or a second crash."""

from testbed.base import text
from testbed.disk import recorder
from testbed.disk.crash_states import BlockCrashModel
from testbed.explain.causes.sentences import Cause, file, undecided
from testbed.explain.context import Case


def has_second_crash(model: BlockCrashModel) -> bool:
    return _first(model, "power cut", model.last_cut) is not None


def second_crash(in_one_crash: bool) -> Cause:
    if in_one_crash:
        return undecided("one crash showed it too, but only a second crash did so twice")
    return Cause(
        "second-crash",
        "No single crash was seen to do this: the power goes a second time, while the filesystem or recover is "
        "repairing what the first left",
    )


def failed_request(model: BlockCrashModel, cut: int) -> str | None:
    """The injected error, if it had come by this cut."""
    return _first(model, "failed", cut)


def error_ignored(case: Case) -> Cause | None:
    record = case.record
    if record and record.ack:
        first = case.before(record.begin or case.ack_before(record.ack))
        calls = case.changes.calls[first : case.before(record.ack)]
        for number, call in enumerate(calls):
            # A program that wrote the file again did heed the error; one that wrote others may not need it.
            rewritten = any("write" in c.name and c.path == call.path for c in calls[number + 1 :])
            alone = all(c.path == call.path for c in calls if "write" in c.name and c.path)
            if call.error == "EIO" and call.path and alone and not rewritten:
                sentence = f"{call.name} of {file(call.path)} failed with EIO"
                return Cause(
                    "error-ignored",
                    f"{sentence}, and {text.quoted(record.key)} was acknowledged all the same",
                    call,
                )
    failed = failed_request(case.model, case.cut)
    return undecided(f"the disk had a {failed}, and no call shows that the program ignored it")


def _first(model: BlockCrashModel, fault: str, cut: int) -> str | None:
    events = (note["event"] for at, note in model.trace.notes(recorder.SOURCE) if at <= cut)
    return next((event for event in events if event.startswith(fault)), None)
