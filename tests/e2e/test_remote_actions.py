"""Slices of the bundled plans, and the example, in real guests."""

import gzip
import json
import re
import shutil

import pytest
from support.driving import ROOT, basic, classes, kinds, quiet, ready

from testbed.runner import plans

guest = pytest.mark.guest


def run(testbed, plan, *only):
    result = testbed.run(plan, *(f"--only={choice}" for choice in only))
    assert result.status == 0, result.stderr
    return result


def observations(result, cell):
    return json.loads((result.folder / "cells" / cell["name"] / "evidence.json").read_text())["observations"]


def outcomes(cell):
    return [" ".join(trial["outcomes"]) for trial in cell["trials"]]


@pytest.mark.parametrize(
    ("plan", "cells"), [("audit-log", 13), ("actions", 9), ("action-boundaries", 16), ("transactions", 12)]
)
def test_the_plan_loads(plan, cells):
    assert len(plans.load(plan).cells) == cells


@guest
@pytest.mark.long
def test_only_reconcile_is_accountable_in_every_crash_state(testbed):
    result = run(testbed, quiet(ready("actions")), "mode=fsync", "lookups=by-id", "controller=reconcile")
    (right,) = result.cells
    assert (right["verdict"], right["coverage"]["exhaustive"], classes(right)) == ("pass", True, {"durable"})
    claims = {
        (key, value.split()[0])
        for seen in observations(result, right)
        for key, value in seen.get("outcomes", [])
    }
    assert {claim for key, claim in claims if key == "outcome:upload-1"} == {"confirmed-success"}
    wrong = (f"controller={name}" for name in ("blind-retry", "never-retry", "dispatch-first"))
    result = run(testbed, quiet(basic("actions")), "mode=fsync", "lookups=by-id", *wrong)
    blind = result.cell(controller="blind-retry")
    said = {v["kind"]: v["explanation"] for v in blind["violations"] if v["key"] == "purchase-2"}
    assert said["duplicate"] == "one request became 2 purchases, and the gateway reports confirmed-success"
    assert said["overspent"] == "80 was spent where 40 was approved"
    assert kinds(result.cell(controller="never-retry")) == {"abandoned"}
    assert kinds(result.cell(controller="dispatch-first")) == {"unaudited"}


@guest
@pytest.mark.long
def test_a_journal_with_no_fsync_passes_under_kill_and_fails_under_replay(testbed):
    (killed,) = run(testbed, "action-boundaries", "mode=write").cells
    (replayed,) = run(testbed, "actions", "mode=write", "controller=reconcile").cells
    assert (killed["verdict"], len(killed["trials"])) == ("pass", 5)
    assert (kinds(replayed), classes(replayed)) == ({"lost", "unaudited", "misreported"}, {"unsynced"})


@guest
def test_the_five_named_points_over_ssh_and_no_secret_in_the_run_folder(testbed):
    result = run(testbed, "action-boundaries", "points=boundaries", "actions=ssh-release")
    found = [re.findall(r"(\S+) \(found ([a-z-]+)", line) for line in outcomes(result.cells[0])]
    first = "not-attempted", "unknown", "unknown", "finished"
    assert found == [[], *([("confirmed-success", state)] for state in first)]
    files = [path.read_bytes() for path in result.folder.rglob("*") if path.is_file()]
    kept = b"\n".join(gzip.decompress(data) if data.startswith(b"\x1f\x8b") else data for data in files)
    assert b'"evidence":"dispatch-started","action"' in kept  # so the journal's own bytes were searched
    assert b"confidential ssh-release" not in kept
    assert not re.search(rb"\b[0-9a-f]{32}\b", kept)  # the shape of a token


@guest
def test_a_payment_that_cannot_be_reconciled_stays_unknown(testbed):
    (cell,) = run(testbed, "action-boundaries", "lookups=down", "actions=purchase").cells
    assert outcomes(cell) == ["purchase-1 unknown (found unknown; lookups are down; owner on-call)"]
    assert [record["evidence"] for record in cell["records"]].count("dispatch-started") == 1


@guest
@pytest.mark.long
def test_a_sealed_log_is_as_durable_as_its_mode(testbed):
    result = run(testbed, quiet(ready("audit-log")), "sealed=yes", "mode=write", "mode=fsync")
    for mode, durability in (("write", "unsynced"), ("fsync", "durable")):
        cell = result.cell(mode=mode)
        assert (classes(cell), len({record["evidence"] for record in cell["records"]})) == ({durability}, 6)
    assert "Durability by evidence label" in result.stderr


@guest
@pytest.mark.long
def test_named_points_miss_what_random_kills_find(testbed):
    result = run(testbed, "transactions", "variant=late-undo", "method=kill")
    assert re.search(r"variant=late-undo +0 of 5 trials +[1-9]\d* of 30 trials", result.stderr)


@guest
@pytest.mark.long
def test_kills_miss_what_replay_finds(testbed):
    only = "variant=careful", "variant=unsynced-commit", "method=kill", "method=replay", "at=points"
    table = run(testbed, quiet(basic("transactions")), *only).stderr
    assert re.search(r"variant=careful +0 of 5 trials +0 of [\d,]+ states", table)
    assert re.search(r"variant=unsynced-commit +0 of 5 trials +[1-9]\d* of [\d,]+ states", table)


@guest
@pytest.mark.long
def test_the_example_in_shell_and_curl(testbed):
    shutil.copy(ROOT / "examples/gateway/gateway.sh", testbed.folder)
    result = run(testbed, quiet((ROOT / "examples/gateway/plan.toml").read_text()))
    assert result.cell(recovery="look-first")["verdict"] == "pass"
    assert "duplicate" in kinds(result.cell(recovery="send-again"))


@guest
def test_a_plan_that_leaves_the_checks_nothing_to_go_on_is_inconclusive(testbed):
    result = testbed.run(
        """
        [guest]
        packages = ["curl", "openssh-client", "python3-nacl"]

        [workload]
        setup = '''[ $MISTAKE = silent ] || curl -s -H "Authorization: Bearer $TESTBED_DESTINATION_TOKEN" \
            -H "Idempotency-Key: u" -d {} $TESTBED_DESTINATION/approvals/uploads'''
        run = "echo k v >log; sync log .; mark ack k v"
        recover = "cat log || true"

        [destination]

        [matrix]
        mistake = ["silent", "early"]
        """
    )
    assert result.status == 3
    assert "reached the destination" in result.cell(mistake="silent")["reason"]
    assert "Do that in run" in result.cell(mistake="early")["reason"]


@guest
@pytest.mark.first_life
def test_a_blind_retry_repeats_a_payment(testbed):
    (cell,) = run(
        testbed, quiet(basic("actions")), "mode=fsync", "lookups=by-id", "controller=blind-retry"
    ).cells
    assert {"duplicate", "overspent"} <= kinds(cell)
