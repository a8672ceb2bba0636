"""The gateway's state: its actions, rebuilt from its audit log. The log holds digests, never payloads."""

import os
import time

import audit_log
import marks
from audit_chain import Entry, Fields

LOG = "audit.log"


class Action:
    """A remote action, to be done once. `facts` merges the fields of its entries; later ones win."""

    def __init__(self, **facts: str) -> None:
        self.facts = facts
        self.evidence: list[str] = []

    @property
    def state(self) -> str:
        """Proposed, authorized, executing, or an outcome."""
        if not self.evidence:
            return "proposed"
        return self.facts.get("outcome") or ("executing" if self.attempts else "authorized")

    @property
    def attempts(self) -> int:
        return self.evidence.count("dispatch-started")

    @property
    def finished(self) -> bool:
        return self.evidence[-1:] == ["local-completion"]

    def learn(self, fields: Fields) -> None:
        self.evidence.append(fields["evidence"])
        # Each entry clears the last outcome, unless it states one itself.
        self.facts |= {"outcome": "", "reason": ""} | fields


class Journal:
    """The gateway's own log, and the actions that it describes."""

    def __init__(self, recovering: bool) -> None:
        chain = audit_log.load(LOG)
        self.actions: dict[str, Action] = {}
        # The entries that `run` wrote and marked. A recovery's entries are not marked, so they are left out.
        self.records: list[tuple[str, str]] = []
        for entry in chain.entries:
            fields = entry.fields()
            self.actions.setdefault(fields["action"], Action()).learn(fields)
            if fields["by"] == "run":
                self.records.append(_record(entry))
        self._recovering = recovering
        self._log = audit_log.Writer(LOG, os.environ["MODE"], chain)
        self._unsaved: list[tuple[str, str, str]] = []

    def note(self, action: Action, evidence: str, /, **facts: str) -> None:
        """Add an entry, which the next `save` writes."""
        by = "recovery" if self._recovering else "run"
        fields = {"evidence": evidence, "action": action.facts["action"], "by": by, **facts}
        fields["time"] = str(int(time.time()))
        self.actions[fields["action"]] = action
        action.learn(fields)
        self._unsaved.append((*_record(self._log.stage(fields)), evidence))

    def save(self) -> None:
        """Write and commit the new entries, then acknowledge them. They are only as durable as $MODE is."""
        batch = marks.Batch()
        for record in [] if self._recovering else self._unsaved:
            batch.begin(*record)
        self._unsaved = []
        self._log.write()
        self._log.commit()
        batch.ack()

    def point(self, name: str) -> None:
        if not self._recovering and os.environ["POINTS"] == ("end" if name == "end" else "boundaries"):
            marks.point(name)

    def close(self) -> None:
        self._log.close()


def _record(entry: Entry) -> tuple[str, str]:
    """Return an entry's key and value for marks. Not its hash, which covers the time and so varies."""
    fields = entry.fields()
    return f"entry-{entry.sequence}", f"{fields['action']} {fields['evidence']}"
