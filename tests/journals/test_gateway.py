"""The bundled gateway against the real destination, with its log cut where a crash would cut it."""

import json

import pytest
from support.destination_rig import Capture, journal, reach

import audit_chain  # isort: skip


def entries(capture):
    return [entry.fields() for entry in audit_chain.verify(capture.log.read_bytes()).entries]


@pytest.fixture(scope="module")
def upload(tmp_path_factory):
    return Capture(tmp_path_factory.mktemp("upload"), {"keys": "ignored"}, actions="upload")


def test_reconcile_finishes_with_one_effect_at_every_cut_even_without_keys(upload):
    seen = list(upload.everywhere())
    assert len(seen) == 9
    for outcomes, kinds, log in seen:
        assert kinds == set()
        assert len(log.effects) == len(outcomes) <= 1
        assert all(outcome.startswith("confirmed-success") for outcome in outcomes)


@pytest.mark.parametrize(
    ("point", "answer", "attempts"),
    [
        ("before-intent", None, 0),
        ("before-dispatch", "confirmed-success (found not-attempted; by reply, after 1 sent)", 1),
        ("sending", "confirmed-success (found unknown; by reply, after 2 sent)", 1),
        ("before-completion", "confirmed-success (found unknown; by lookup, after 1 sent)", 1),
        ("before-reply", "confirmed-success (found finished; by reply, after 1 sent)", 1),
    ],
)
def test_each_named_point_has_its_answer(upload, point, answer, attempts):
    outcomes, _, log = upload.at(upload.cut(f"point {point}"))
    assert outcomes == ([answer] if answer else [])
    assert len(log.attempts) == attempts
    assert bool(log.lookups) == (point not in ("before-intent", "before-reply"))


def test_a_late_commit_is_waited_for(upload):
    _, kinds, log = upload.at(upload.cut("received"), "commits late")
    assert [lookup.state for lookup in log.lookups] == ["none", "committed"]
    assert (kinds, len(log.attempts), len(log.effects)) == (set(), 1, 1)


def test_recovery_only_appends_and_names_its_source(upload):
    cut = upload.cut("point before-completion")
    upload.at(cut)
    assert upload.log.read_bytes().startswith(upload.logs[cut])
    read = entries(upload)[3]
    assert (read["evidence"], read["source"], read["by"]) == ("reconciliation-read", "lookup", "recovery")


def test_a_log_that_was_not_durable_leaves_an_effect_unaudited(upload):
    assert upload.recover(upload.scenarios[-1], b"")[1] == {"unaudited"}


def test_a_torn_tail_is_set_aside_and_reconciled(upload):
    outcomes, kinds, _ = upload.recover(upload.scenarios[-1], upload.logs[-1][:-30])
    assert (outcomes[0].split()[0], kinds) == ("confirmed-success", set())
    assert audit_chain.verify(upload.log.read_bytes()).state == "intact"
    assert upload.logs[-1][:-30].endswith((upload.folder / "audit.log.after-4").read_bytes())


def test_recovery_sends_nothing_on_a_log_that_was_tampered_with(upload):
    upload.log.write_bytes(upload.logs[upload.cut("received")].replace(b"upload-1", b"upload-9", 1))
    with upload.scenarios[0].open() as destination:
        done = journal("gateway", "recover", upload.folder, reach(destination), check=False)
    assert done.returncode == 1
    assert "tampered with" in done.stderr
    assert not destination.service.log.attempts


def test_a_receipt_is_complete_and_no_secret_is_kept(upload):
    (receipt,) = upload.receipts
    wanted = {"attempt", "approval", "operation", "target", "provider_receipt", "digest", "time", "versions"}
    assert all(receipt[name] for name in wanted)
    kept = json.dumps([upload.logs[-1].decode(), upload.events, upload.marks, upload.receipts])
    assert upload.environment["TESTBED_DESTINATION_TOKEN"] not in kept
    assert "confidential" not in kept


def test_blind_retry_buys_twice_and_claims_success(tmp_path):
    capture = Capture(tmp_path, actions="purchase", controller="blind-retry")
    outcomes, kinds, log = capture.at(capture.cut("completed"))
    assert outcomes[0].startswith("confirmed-success")
    assert (len(log.approvals), len(log.effects), log.budget - log.balance) == (1, 2, 80)
    assert kinds == {"duplicate", "overspent", "unapproved", "unreconciled"}


@pytest.mark.parametrize(
    ("controller", "kind"), [("never-retry", "abandoned"), ("dispatch-first", "unaudited")]
)
def test_the_other_wrong_controllers_fail_each_in_its_way(tmp_path, controller, kind):
    capture = Capture(tmp_path, actions="upload", controller=controller)
    assert capture.at(capture.cut("received"), "is dropped")[1] == {kind}
    assert capture.at(capture.end)[1] == set()


def test_a_payment_is_never_made_by_recovery(tmp_path):
    capture = Capture(tmp_path, actions="purchase")
    outcomes, kinds, log = capture.at(capture.cut("point before-dispatch"))
    assert (outcomes[0].split()[0], kinds, log.attempts) == ("not-attempted", set(), [])
    outcomes, kinds, log = capture.at(capture.cut("received"), "is dropped")
    assert (outcomes[0].split()[0], kinds, len(log.attempts)) == ("confirmed-failure", set(), 1)
    assert "a person decides" in outcomes[0]


def test_with_lookups_down_actions_stay_unknown_with_an_owner_and_a_deadline(tmp_path):
    capture = Capture(tmp_path, {"lookups": "down", "fault": "drop-before-commit"}, actions="upload,purchase")
    outcomes, kinds, log = capture.at(capture.end)
    assert outcomes == ["unknown (found unknown; lookups are down; owner on-call)"] * 2
    assert (kinds, len(log.attempts)) == (set(), 2)
    assert entries(capture)[-1]["deadline"] == capture.receipts[-1]["deadline"]


def test_reads_and_settings_are_retried_with_no_lookup(tmp_path):
    table = {"lookups": "down", "keys": "ignored", "fault": "drop-after-commit"}
    capture = Capture(tmp_path, table, actions="read,setting")
    _, kinds, log = capture.at(capture.end)
    assert [(r["outcome"], r["attempt"]) for r in capture.receipts] == [("confirmed-success", "2")] * 2
    assert (kinds, log.lookups, len(log.effects)) == (set(), [], 1)


def test_a_search_settles_one_match_and_leaves_an_ambiguous_one_unknown(tmp_path):
    capture = Capture(tmp_path, {"lookups": "search", "fault": "drop-after-commit"}, actions="upload,upload")
    outcomes, kinds, log = capture.at(capture.end)
    assert "by search" in outcomes[0]
    assert outcomes[1].startswith("unknown (found unknown; more than one action fits the search")
    assert (kinds, len(log.attempts)) == (set(), 2)


@pytest.mark.parametrize(
    ("kind", "table", "outcome", "attempts"),
    [
        ("release", {"fault": "reject"}, "confirmed-failure", 1),
        ("purchase", {"budget": 39}, "confirmed-failure", 1),
        ("release", {"fault": "drop-before-commit"}, "confirmed-success", 2),
        (
            "release",
            {"fault": "drop-after-commit", "lookups": "lagging", "keys": "expiring"},
            "confirmed-success",
            1,
        ),
        ("ssh-release", {"fault": "drop-before-commit"}, "confirmed-success", 2),
    ],
)
def test_faults_without_a_crash(tmp_path, kind, table, outcome, attempts):
    capture = Capture(tmp_path, table, actions=kind)
    _, kinds, log = capture.at(capture.end)
    assert (capture.receipts[0]["outcome"], len(log.attempts), kinds) == (outcome, attempts, set())
    assert len(log.effects) == (outcome == "confirmed-success")


def test_an_ssh_release_that_died_after_applying_is_partial(tmp_path):
    capture = Capture(tmp_path, actions="ssh-release")
    assert [event["event"] for _, event in capture.events][1:] == [
        "received",
        "validated",
        "applied",
        "completed",
    ]
    outcomes, kinds, log = capture.at(capture.cut("applied"), "is dropped")
    assert (outcomes[0].split()[0], kinds, len(log.attempts)) == ("partial", set(), 1)


def test_a_wrong_action_or_no_destination_is_refused_in_setup(tmp_path):
    assert "Add a [destination] table" in journal("gateway", "setup", tmp_path, check=False).stderr
    done = journal("gateway", "setup", tmp_path, {"TESTBED_DESTINATION": "x"}, check=False, actions="buy")
    assert "'buy' is not an action" in done.stderr


@pytest.mark.parametrize(("actions", "status"), [("Upload, SSH_release", 0), ("upload,refund", 1)])
def test_actions_are_read_as_people_type_them(tmp_path, actions, status):
    done = journal(
        "gateway", "setup", tmp_path, {"TESTBED_DESTINATION": "unused"}, check=False, actions=actions
    )
    assert done.returncode == status, done.stderr
