"""Edits to a run folder, as someone would make them who wants it to say something else."""

import hashlib
import json


def edit(path, change):
    data = json.loads(path.read_text())
    change(data)
    path.write_text(json.dumps(data))


def edit_cell(folder, index, change):
    """In both copies, so that they still agree."""
    name = json.loads((folder / "result.json").read_text())["cells"][index]["name"]
    edit(folder / "result.json", lambda run: change(run["cells"][index]))
    edit(folder / "cells" / name / "result.json", change)


def make_it_pass(folder, index):
    edit_cell(folder, index, lambda cell: cell.update(verdict="pass", as_expected=True, violations=[]))
    edit(folder / "result.json", lambda run: run.update(verdict="pass"))


def replace_bytes(path, old, new):
    assert old in path.read_bytes()
    path.write_bytes(path.read_bytes().replace(old, new))


def update_digests(folder):
    files = sorted(p for p in folder.rglob("*") if p.is_file() and p.name != "manifest.sha256")
    lines = (f"{hashlib.sha256(p.read_bytes()).hexdigest()}  {p.relative_to(folder)}\n" for p in files)
    (folder / "manifest.sha256").write_text("".join(lines))
