"""The bundled workload `gateway`: carries out $ACTIONS at the destination, each once, under $CONTROLLER."""

import json
import os
import sys

import audit_log
from gateway_controllers import CONTROLLERS, RETRY
from gateway_journal import LOG, Action, Journal

FOLDER = "reports"
UPLOADER = "agent"
PRICE = 40
RECEIPT = ("attempt", "approval", "operation", "target", "provider_receipt", "digest", "time", "versions")


def outbox(action: Action) -> bytes:
    """Return the caller's copy of a payload. The log has only its digest, so a retry asks for it again."""
    kind = action.facts["kind"]
    payload: dict[str, object] = {"folder": FOLDER, "uploader": UPLOADER, "content": f"confidential {kind}"}
    if kind == "purchase":
        payload["amount"] = PRICE
    return b"" if kind == "read" else json.dumps(payload).encode()


def proposals() -> list[Action]:
    kinds = [kind.strip() for kind in os.environ["ACTIONS"].lower().replace("_", "-").split(",")]
    if unknown := [kind for kind in kinds if kind not in RETRY]:
        sys.exit(f"actions: {unknown[0]!r} is not an action. List some of {', '.join(RETRY)}, with commas.")
    return [
        Action(action=f"a{number}", kind=kind, operation=f"{kind}-{number}", folder=FOLDER, uploader=UPLOADER)
        for number, kind in enumerate(kinds, 1)
    ]


def setup() -> None:
    if "TESTBED_DESTINATION" not in os.environ:
        sys.exit("the gateway has nowhere to send its actions. Add a [destination] table to the plan.")
    proposals()
    audit_log.create(LOG)


def run() -> None:
    journal = Journal(recovering=False)
    controller = CONTROLLERS[os.environ["CONTROLLER"]](journal, outbox)
    for proposal in proposals():
        # A caller that asks twice is answered from the log.
        action = journal.actions.get(proposal.facts["action"], proposal)
        if action.state == "proposed":
            controller.start(action)
        elif not action.finished:
            controller.resume(action)
        journal.point("before-reply")
        shown = RECEIPT if action.finished else ("operation", "owner", "deadline")
        print(json.dumps({name: action.facts.get(name, "") for name in ("outcome", "reason", *shown)}))
    journal.close()
    journal.point("end")


def recover() -> None:
    journal = Journal(recovering=True)
    controller = CONTROLLERS[os.environ["CONTROLLER"]](journal, outbox)
    for record in journal.records:
        print(*record)
    for action in journal.actions.values():
        found = "finished" if action.finished else "unknown" if action.attempts else "not-attempted"
        if not action.finished:
            controller.resume(action)
        owner = f"; owner {action.facts['owner']}" if action.state == "unknown" else ""
        reason = f"(found {found}; {action.facts['reason']}{owner})"
        print(f"outcome:{action.facts['operation']} {action.state} {reason}")
    journal.close()


if __name__ == "__main__":
    {"setup": setup, "run": run, "recover": recover}[sys.argv[1]]()
