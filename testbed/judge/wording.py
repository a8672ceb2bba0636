"""An anomaly as a sentence."""

from testbed.base.text import quoted
from testbed.judge.anomaly import Anomaly
from testbed.judge.evidence import Observation
from testbed.judge.history import History


def describe(history: History, seen: Observation, anomaly: Anomaly, cut: int) -> str:
    """Say what was observed at this crash point, and what had been promised."""
    if anomaly.key is None:
        return {
            "unmountable": "the filesystem did not mount, or the kernel failed on it",
            "unrecoverable": "recover timed out" if seen.timed_out else "recover failed",
            "unclean": "the filesystem's fsck found damage after mount and unmount",
        }[anomaly.kind]
    key, found = quoted(anomaly.key), quoted(anomaly.value or "")
    match anomaly.kind:
        case "lost":
            alive = [r for r in history.by_key[anomaly.key] if r.alive[0] <= cut <= r.alive[1]][-1]
            promised = (
                "deleted" if alive.value is None else "saved" if alive.any_value else quoted(alive.value)
            )
            outcome = "is missing" if anomaly.value is None else f"holds the older {found}"
            return f"{key} was acknowledged as {promised}, but {outcome}"
        case "corrupt" if anomaly.value is None:
            return f"recover printed {key} more than once"
        case "corrupt":
            return f"{key} holds {found}, a value that the workload had not begun to write"
        case "phantom":
            return f"recover printed {key}, a key that the workload had not begun to write"
        case "hole":
            return f"{key} is lost, while {quoted(anomaly.survivor or '')}, begun after its ack, survived"
    return anomaly.account or anomaly.kind
