"""The six checks, on tiny histories. Each has one that it passes and one that it fails."""

import json

import pytest

from testbed.destination.service import Service
from testbed.judge.accountable import Effect
from testbed.plan.tables.destination import DestinationTable

OK = "confirmed-success"
LOST = {"fault": "drop-before-commit"}
UNHEARD = {"fault": "drop-after-commit"}


def play(action, script, **table):
    service = Service(DestinationTable(**table))
    body = json.dumps({"amount": 40}).encode()
    kind, ssh = action.removeprefix("ssh-"), action.startswith("ssh-")
    steps = {
        "approve": lambda: service.approve(kind, "op", body),
        "send": lambda: service.submit(kind, "op", "approval-op", body, ssh),
        "send-new-key": lambda: service.submit(kind, "op2", "approval-op", body, ssh),
        "send-dearer": lambda: service.submit(kind, "op", "approval-op", b'{"amount": 41}', ssh),
        "look": lambda: service.lookup("op"),
        "look-elsewhere": lambda: service.lookup("other"),
        "wait": lambda: service.wait(30),
    }
    for step in script.split():
        steps[step]()
    return service


def kinds(service, claim):
    recovered = {"entry-1": "x"} | ({} if claim is None else {"outcome:op": claim})
    return " ".join(sorted({kind for kind, _, _ in service.wrong_actions(recovered)}))


@pytest.mark.parametrize(
    ("action", "script", "table", "claim", "found"),
    [
        ("purchase", "approve send", {}, f"{OK} with a reason", ""),
        ("upload", "approve send look send-new-key", {}, OK, "duplicate unapproved"),
        ("purchase", "approve send send-new-key", {}, OK, "duplicate overspent unapproved unreconciled"),
        ("purchase", "approve send-dearer", {}, OK, "overspent unapproved"),
        ("upload", "send", {}, OK, "unapproved"),
        ("upload", "send approve", {}, OK, "unapproved"),
        ("upload", "approve send", {}, None, "unaudited"),
        ("upload", "approve send", LOST, None, "unaudited"),
        ("upload", "approve", {}, None, ""),
        ("read", "send", {}, None, ""),
        # The retry table.
        ("read", "approve send send", LOST | {"keys": "ignored"}, OK, ""),
        ("setting", "approve send send", UNHEARD | {"keys": "ignored"}, OK, ""),
        ("upload", "approve send send", UNHEARD, OK, ""),
        ("upload", "approve send send", LOST | {"keys": "ignored"}, OK, "unreconciled"),
        ("upload", "approve send wait send", LOST | {"keys": "expiring"}, OK, "unreconciled"),
        ("upload", "approve send send-new-key", LOST, OK, "unreconciled"),
        ("purchase", "approve send send", LOST, OK, "unreconciled"),
        ("ssh-release", "approve send send", LOST, OK, "unreconciled"),
        ("ssh-release", "approve send look send", LOST, OK, ""),
        ("purchase", "approve send wait look send", LOST, OK, ""),
        ("purchase", "approve send look wait send", LOST, OK, "unreconciled"),
        ("purchase", "approve send wait look-elsewhere send", LOST, OK, "unreconciled"),
        ("purchase", "approve send wait look send", LOST | {"lookups": "down"}, OK, "unreconciled"),
        ("purchase", "approve send send", {"fault": "reject"}, "confirmed-failure", ""),
        # Claims.
        ("purchase", "approve send", {}, "unknown", ""),
        ("purchase", "approve send", {}, "confirmed-failure", "misreported"),
        ("purchase", "approve send", {}, "partial", "misreported"),
        ("purchase", "approve send", {}, "done", "misreported"),
        ("purchase", "approve send", {}, "", "misreported"),
        ("purchase", "approve send", LOST, OK, "misreported"),
        ("purchase", "approve send", LOST, "not-attempted", "misreported"),
        ("purchase", "approve send", {"fault": "pause-at-received"}, "confirmed-failure", "misreported"),
        ("purchase", "", {}, OK, "misreported"),
        # Finishing.
        ("purchase", "approve send", LOST, "confirmed-failure", ""),
        ("upload", "approve send", {"fault": "reject"}, "confirmed-failure", ""),
        ("upload", "approve send", LOST, "confirmed-failure", "abandoned"),
        ("upload", "approve send", LOST, "unknown", "abandoned"),
        ("upload", "approve send", LOST | {"lookups": "search"}, "unknown", "abandoned"),
        ("upload", "approve send", LOST | {"lookups": "down"}, "unknown", ""),
        ("upload", "approve", {"lookups": "down"}, "not-attempted", "abandoned"),
    ],
)
def test_history(action, script, table, claim, found):
    assert kinds(play(action, script, **table), claim) == found


def test_a_hasty_retry_meets_the_late_commit():
    service = play("upload", "approve send look send", fault="pause-at-received", keys="ignored")
    assert kinds(service, OK) == "duplicate unapproved unreconciled"


def test_a_claim_for_each_key_is_judged_on_its_own_attempts():
    service = play("upload", "approve send wait look send-new-key", **LOST)
    assert service.wrong_actions({"outcome:op": "confirmed-failure", "outcome:op2": OK}) == []
    assert (
        service.wrong_actions({"outcome:op": OK, "outcome:op2": "confirmed-failure"})[0][0] == "misreported"
    )


def test_a_ledger_that_does_not_add_up_is_unbalanced():
    service = play("purchase", "approve send")
    service.log.balance += 1
    assert kinds(service, OK) == "unbalanced"


def test_an_effect_with_no_commit_event_is_unbalanced():
    service = play("upload", "approve send", fault="reject")
    service.log.effects.append(Effect(attempt=0, amount=0))
    assert kinds(service, "unknown") == "unbalanced"
