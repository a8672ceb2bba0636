"""How much of a later life is explored, on real kernels: what an earlier life can stand for, and what it cannot."""

from unittest import mock

import pytest
from support.cells import session_of

from testbed.capture.later_lives import GoingOn, Recovering
from testbed.crash import near_sites
from testbed.crash.any_order.exploration import ModelExploration
from testbed.crash.replay import Replay
from testbed.crash.restart import after_a_kill, extent

pytestmark = pytest.mark.guest

REDO_LOG = {
    "setup": "echo k old > db; : > pid",
    "run": "mark begin k new; echo k new > next; sync next; mv next redo; sync .; mark ack k new\n"
    "cat redo 1<> db; sync db; : > applied; sync .",
}


def test_second_runs_from_the_same_call_sites_are_explored_in_every_order_only_once(tmp_path):
    run = "for n in 1 2; do mark begin r$n v; echo r$n v > new; sync new; mv new r$n; sync .; mark ack r$n v; done"
    workload = {"setup": "echo r0 v > r0", "run": f"{run}; echo x > unsynced", "recover": "cat r?"}
    with (
        session_of(tmp_path, {"workload": workload, "crash": {"checks": 0, "restart": True}}) as session,
        mock.patch.object(
            ModelExploration, "run", autospec=True, side_effect=ModelExploration.run
        ) as explored,
    ):
        evidence = Replay(session).run().evidence
        assert session.oracle.judge(evidence).verdict == "pass"
    after_a_cut = [
        call for call in explored.call_args_list if isinstance(call.args[0]._session.life, GoingOn)
    ]
    assert 1 <= len(after_a_cut) <= 2 < evidence.restarts["goes-on"].lives


def cut_long_recoveries(tmp_path, recover, workload=REDO_LOG):
    """After the latest crash, recovery writes only what `db` has already. So that life shows no harm."""
    plan = {"workload": workload | {"recover": recover}, "crash": {"checks": 0, "restart": True}}
    with (
        session_of(tmp_path, plan) as session,
        mock.patch.object(extent, "_MOST_SITES_OF_A_SHORT_LIFE", 0),
        mock.patch.object(after_a_kill, "run"),
    ):
        evidence = Replay(session).run().evidence
        found = {one.kind for one in session.oracle.violations(evidence)}
    assert not evidence.stop and evidence.restarts["recovery-cut"].lives > 1
    return found, evidence.restarts["recovery-cut"]


def violations_of_a_long_recovery(*arguments):
    return cut_long_recoveries(*arguments)[0]


def redoing(commands):
    return f"sync .; echo 1 >> pid\nif [ -e redo ]; then cat redo 1<> db\n{commands}\nfi; cat db"


@pytest.mark.parametrize("sync", ["sync db;", ""])
def test_a_later_long_recovery_is_cut_only_where_it_differs(tmp_path, sync):
    with mock.patch.object(near_sites, "select", wraps=near_sites.select) as narrowed:
        kinds = violations_of_a_long_recovery(tmp_path, redoing(f"{sync} rm redo; sync ."))
    assert kinds == (set() if sync else {"lost"})
    assert any(call.args[2] for call in narrowed.call_args_list)


def test_a_later_long_recovery_is_cut_under_slow(tmp_path):
    """Only a sync that is held outlasts the timeout."""
    racing = "mkfifo /tmp/done; sync db > /tmp/done & timeout 5 cat /tmp/done; rm redo; sync .; wait"
    assert violations_of_a_long_recovery(tmp_path, redoing(racing)) == {"lost"}


@pytest.mark.long
def test_a_hold_that_gives_no_new_change_adds_no_basic_states(tmp_path):
    waiting = "sync db & sleep 0.1; wait; rm redo; sync ."
    selected, select = [], near_sites.select

    def note(states, space, sites):
        selected.append((bool(space.record().holds), len(chosen := select(states, space, sites))))
        return chosen

    with mock.patch.object(near_sites, "select", note):
        assert not violations_of_a_long_recovery(tmp_path, redoing(waiting))
    assert {count for has_holds, count in selected if has_holds} == {0}
    assert any(count for _, count in selected)


def test_the_same_call_sites_in_another_order_are_new(tmp_path):
    """The log is removed too soon only if the run had not got as far as `applied`."""
    workload = REDO_LOG | {"run": REDO_LOG["run"].replace("cat redo 1<> db; sync db; ", "")}
    recover = """sync .; jobs='remove save'; [ ! -e applied ] || jobs='save remove'
        [ ! -e redo ] || { cat redo 1<> db; for job in $jobs; do case $job in
            save) sync db;;
            remove) rm redo; sync .;;
        esac; done; }; cat db"""
    assert violations_of_a_long_recovery(tmp_path, recover, workload) == {"lost"}


@pytest.mark.long
def test_a_new_order_alone_is_not_run_under_slow_again(tmp_path):
    recover = """sync .; jobs='one two'; [ ! -e applied ] || jobs='two one'
        for job in $jobs; do case $job in
            one) echo 1 >> pid;;
            two) echo 2 >> db.log;;
        esac; done; sync pid db.log & wait; cat db
        [ ! -e applied ] || { echo 3 >> pid; echo j v; }"""
    workload = {
        "setup": "echo k old > db; touch pid db.log",
        "run": "mark begin j v; : > applied; sync; mark ack j v",
    }
    with mock.patch.object(Replay, "_take_turn", autospec=True, side_effect=Replay._take_turn) as turns:
        violations, outcome = cut_long_recoveries(tmp_path, recover, workload)
    assert not violations and not outcome.is_exhaustive
    taken = [call.args[2] for call in turns.call_args_list if type(call.args[0].session.life) is Recovering]
    assert (taken.count("quiet"), taken.count("slow")) == (2, 1)
