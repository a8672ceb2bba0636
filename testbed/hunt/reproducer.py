"""A finding as files that stand alone: an ordinary plan, and a script that needs only Python and a loop device."""

import ast
import json
import re
import shlex
import textwrap
from dataclasses import replace
from functools import cache

from pydantic import TypeAdapter

from testbed.base import bundled, text
from testbed.hunt import findings
from testbed.hunt.oracle import Fault
from testbed.hunt.sequence import Sequence
from testbed.plan import written
from testbed.plan.cell import Cell
from testbed.plan.generated import PROMISES
from testbed.plan.tables.filesystems import FilesystemTraits
from testbed.store.hunt_schema import Entry, Finding

_TREE = TypeAdapter(dict[str, Entry])
_ON_MODES = "Each file is made with a mode of its own, which tells it from an earlier one of the same name."
_NEEDS_CACHE_LOSS = (
    "This fault needs the disk to lose writes that were not flushed. The copy below keeps them all, so this script "
    "shows only the calls. The plan beside it shows the fault."
)
_KEEPS_CACHE = "The copy below keeps the writes that were not flushed. The fault then looks like this:"


def files(name: str, finding: Finding, fault: Fault, cell: Cell, kernel: str) -> dict[str, str]:
    """Their texts, by their names."""
    filesystem = cell.filesystem
    heading = _comment(
        f"After these calls and a power cut, {filesystem.type} is not as it should be.",
        "",
        *(f"    {line}" for line in Sequence(finding.calls).lines),
        "",
        f"Kernel:   {kernel}",
        f"mkfs:     {shlex.join(filesystem.mkfs_command)}",
        f"mount:    {filesystem.mount or 'the defaults'}",
        f"Expected: {fault.expected}.",
        f"Seen:     {fault.seen}.",
        *(f"          {line}" for line in text.tail(finding.seen.detail, 8).splitlines()),
        "",
        _ON_MODES,
    )
    made = {
        f"{name}.toml": heading + _plan(finding, fault, cell),
        f"{name}.sh": f"#!/bin/sh\n{heading}{_script(finding, fault, cell)}",
    }
    return made | written.files_beside(cell)


def _plan(finding: Finding, fault: Fault, cell: Cell) -> str:
    tables: written.Tables = {
        **written.machine_tables(cell),
        "crash": {"schedules": ["quiet"], "after": "synced", "checks": 0},
        "gate": {"promises": PROMISES} if fault.kind == "unclean" else {},
    }
    run = _python([*_calls(finding), 'os.system("mark ack files sound; mark point synced")'])
    # Without a look for other damage, the plan would be inconclusive on a kernel that has the fix.
    verdict = 'print("" if is_wrong or has_garbage else "files sound")'
    recover = _python(["has_garbage = is_garbled()", *_inspection(finding, fault), verdict])
    return f"\n{written.text_of(tables)}\n[workload]\nrun = '''\n{run}'''\nrecover = '''\n{recover}'''\n"


def _script(finding: Finding, fault: Fault, cell: Cell) -> str:
    filesystem = cell.filesystem
    caveat = _comment(_NEEDS_CACHE_LOSS) if finding.needs_cache_loss else ""
    if finding.seen_with_cache:
        finding = replace(finding, seen=finding.seen_with_cache)
        fault = findings.fault_of(finding, cell) or fault
        caveat = _comment(_KEEPS_CACHE, f"Expected: {fault.expected}.", f"Seen:     {fault.seen}.")
    mount = f"mount -t {filesystem.type} -o {shlex.quote(','.join(filter(None, ['loop', filesystem.mount])))}"
    power_cut = 'os.system("cp --sparse=always ../disk ../crashed")  # the disk as a power cut would leave it'
    verdict = 'raise SystemExit("the fault is there" if is_wrong else 0)'
    look = f"(cd mnt && {_python([*_inspection(finding, fault), verdict])})"
    if fault.kind == "unclean":
        look = f"umount mnt\n{_python([*_fsck(filesystem.traits), verdict])}"
    repair = f"{filesystem.traits.repair} crashed || true\n" if filesystem.repair else ""
    if repair and filesystem.traits.mount_first:
        repair = f"! {mount} crashed mnt || umount mnt\n{repair}"
    return f"""\
{caveat}# Run it as root. It exits with 1 if the fault is there, 0 if not, and 2 if it could not try.
work=$(mktemp -d) || exit 2
status=2
trap 'set +e; cd /; ! mountpoint -q "$work/mnt" || umount "$work/mnt"; rm -r "$work"; exit $status' EXIT
set -e
cd "$work"
mkdir mnt
truncate -s {cell.disk.size} disk
{shlex.join(filesystem.mkfs_command)} disk
{mount} disk mnt
(cd mnt && {_python([*_calls(finding), power_cut])})
umount mnt
status=1
{repair}{mount} crashed mnt
{look}
status=0
"""


def _fsck(traits: FilesystemTraits) -> list[str]:
    """Lines that set `is_wrong` as `finds_damage` would. The exit status of some fscks is not enough."""
    failed = f"status and not re.fullmatch({traits.harmless!r}, said)" if traits.harmless else "status"
    return [
        "import re, subprocess",
        f'status, said = subprocess.getstatusoutput("{traits.check} crashed")',
        "print(said)",
        f"is_wrong = {failed}" + (f" or re.search({traits.harmful!r}, said)" if traits.harmful else ""),
    ]


def _calls(finding: Finding) -> list[str]:
    return ["os.umask(0)", *Sequence(finding.calls).lines]


def _inspection(finding: Finding, fault: Fault) -> list[str]:
    """Lines that set `is_wrong`, or fail. Several trees may be right, so they look for the one that was wrong."""
    if fault.kind in ("unrecoverable", "unmountable"):  # the kernel may crash only once the files are used
        return ["tree()", "write_and_remove()", "is_wrong = False"]
    if fault.kind == "unclean":
        return ["is_wrong = False"]
    seen = _TREE.dump_python(finding.seen.tree or {}, mode="json", exclude_defaults=True)
    # Names come from a damaged disk. Within these strings, no character can end the text that holds them.
    entries = [json.dumps({path: entry})[1:-1].replace("'", "\\u0027") for path, entry in seen.items()]
    return ["wrong = {", *(f"    {entry}," for entry in entries), "}", "is_wrong = tree() == wrong"]


def _python(lines: list[str]) -> str:
    """A shell command that runs the lines, after those definitions of images/agent/calls.py that they need."""
    parts = ["\n".join(lines)]
    for name, source in reversed(_definitions().items()):
        if re.search(rf"(?<![\w.\"]){name}\b(?!=)", "\n".join(parts)):
            parts.insert(0, source + "\n" * source.startswith("def "))
    return "python3 - <<'END'\n{}\nEND\n".format("\n".join(parts))


@cache
def _definitions() -> dict[str, str]:
    source = (bundled.IMAGES / "agent/calls.py").read_text("utf-8")
    texts = (ast.get_source_segment(source, node) or "" for node in ast.parse(source).body[1:])
    return {re.findall(r"\w+", re.sub("^(import|def) ", "", one))[0]: one for one in texts}


def _comment(*lines: str) -> str:
    wrapped = (
        part
        for line in lines
        for part in textwrap.wrap(text.printable(line), 98, subsequent_indent=" " * 10 * (":" in line[:9]))
        or [""]
    )
    return "".join(f"# {line}".rstrip() + "\n" for line in wrapped)
