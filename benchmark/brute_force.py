"""Inference against brute force: each crash state of a small trace is really checked, on a real guest."""

import struct
from collections.abc import Iterator
from dataclasses import dataclass

from benchmark.rig import ONE_EXECUTION, Row, prepared
from testbed.crash.allowance import Allowance
from testbed.crash.exploration import Exploration
from testbed.crash.replay import Replay
from testbed.crash.session import CellSession
from testbed.disk import ext4_journal
from testbed.disk.crash_state_disk import CrashStateDisk
from testbed.disk.crash_states import BlockCrashModel, CrashState
from testbed.judge.evidence import Evidence, Execution
from testbed.results import Witness
from testbed.search.explorer import Explorer, Probe
from testbed.store.cell_folder import BASELINE_TRACE

_REVOKE_BLOCK = struct.pack(">II", 0xC03B3998, 5)

# The commits before `ready` take the journal just short of its end, so that the last replay must go round it.
# Removing a directory revokes its block; with data=journal, ext4 revokes nothing.
_WORKLOAD = """
    crash.after = "ready"
    crash.checks = 9999
    [workload]
    setup = "mkdir d; : > filler; echo old > log"
    run = '''for n in $(seq $COMMITS); do echo >> filler; sync -f .; done; mark point ready
        mark begin d gone; rmdir d; sync .; mark ack d gone
        mark begin log new; echo new >> log; sync log; mark ack log new'''
    recover = "[ -d d ] || echo d gone; { read -r _; read -r line; } < log && echo log $line; true"
    """
_KERNELS = ("6.1", "6.12")
# The options of mkfs and of mount, and the commits for each kernel.
_VARIANTS = {
    "data=ordered": ("", "", (339, 339)),
    "data=journal": ("", "data=journal", (253, 201)),
    "fast_commit": ("-O fast_commit", "", (339, 339)),
}


@dataclass(frozen=True)
class Comparison:
    """`disks` were really checked, and inference had `inferring_checks` to say what each would give."""

    disks: int
    inferring_checks: int
    disagreements: int
    evidence: Evidence
    model: BlockCrashModel


def compare(session: CellSession) -> Comparison:
    found = Replay(session).result
    evidence = found.evidence
    execution = Execution(BASELINE_TRACE)
    exploration = Exploration(session, found, execution, Allowance(session.cell.crash))
    exploration.run()
    coverage = exploration.states.coverage
    explorer = exploration.states.explorer
    model = exploration.space.model
    assert coverage.decided == coverage.states and coverage.inference == "used" and not found.lacks_probe
    brute, disks, disagreements = Explorer(model, execution.decided, 0), 0, 0
    for stage in (map(Probe.of, brute.basic()), brute.beyond()):
        for probe in (probe for probe in stage if brute.lookup(probe) is None):
            witness = Witness(upto=probe.state.upto, changes=dict(probe.state.changes))
            seen = evidence.number(exploration.space.check(session.recovery, witness))
            disagreements += seen != explorer.lookup(probe)
            brute.learn(probe, None, seen)
            disks += 1
    assert brute.decided == explorer.decided
    disagreements += set(brute.observed()) != set(explorer.observed())
    return Comparison(disks, coverage.checks, disagreements, evidence, model)


def inference() -> Iterator[Row]:
    for number, kernel in enumerate(_KERNELS):
        for variant, (mkfs, mount, commits) in _VARIANTS.items():
            tables = f"""
                matrix = {{ kernel = "{kernel}", filesystem = "small-journal", commits = {commits[number]} }}
                filesystems.small-journal = {{ type = "ext4", mkfs = "-J size=4 {mkfs}", mount = "{mount}" }}
                """
            with prepared(ONE_EXECUTION + tables + _WORKLOAD) as session:
                found = compare(session)
                has_wrapped, revokes = _journal_facts(found.model)
            yield Row(
                f"inference against brute force, ext4 with {variant} on {kernel}",
                f"{found.disagreements} of {found.disks} disks differ from what {found.inferring_checks} checks "
                f"inferred; the journal has {'' if has_wrapped else 'not '}wrapped; revoke blocks: {revokes}",
                "none differs",
                not found.disagreements and has_wrapped and (revokes > 0 or variant == "data=journal"),
            )


def _journal_facts(model: BlockCrashModel) -> tuple[bool, int]:
    """Whether the last replay has to go round the journal's end, and how many revoke blocks were written."""
    disk = CrashStateDisk(model, CrashState(model.last_cut))
    journal = ext4_journal.find(disk)
    assert journal
    ((start, length),) = journal.places
    blocks = [
        (
            (event.offset + at - start) // journal.block_bytes,
            model.trace.payload(event, at, len(_REVOKE_BLOCK)),
        )
        for event in model.trace.events
        if event.writes and start < event.offset < start + length
        for at in range(0, event.length, journal.block_bytes)
    ]
    newest = [number for number, header in blocks if header[:4] == _REVOKE_BLOCK[:4]][-1]
    return newest < journal.start, sum(header == _REVOKE_BLOCK for _, header in blocks)
