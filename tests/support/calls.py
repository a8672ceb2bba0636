"""Events of the supervisor's record, as the guest sends them."""

import json

from testbed.syscalls.record import Record


def call(number, name="write", effect="contents", path="/data/log", **fields):
    file = {"inode": 12, "mode": 0o100644, "size": 0, "path": path}
    fixed = {"event": "call", "thread": 2, "arguments": [3, 0, 0, 0, 0, 0], "stack": 1, "target": 0}
    return {**fixed, "id": number, "name": name, "effect": effect, "files": [file], **fields}


def sync(number, **fields):
    return call(number, "fsync", "none", syncs=True, **fields)


def returned(number, result=0, **fields):
    return {"event": "return", "id": number, "result": result, **fields}


def record_of(*events):
    return Record.of(json.dumps(event).encode() + b"\n" for event in events)
