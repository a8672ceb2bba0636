"""`--native` gives what guests alone give, and a program that tells the two apart never passes for it."""

import os

import pytest
from support import containers
from support.driving import classes, kinds

pytestmark = pytest.mark.guest

REPLACE = """
    crash = {{ checks = 30, restart = false }}
    matrix = {matrix}
    guest = {guest}
    [workload]
    setup = "echo old > f"
    run = "echo new > f.tmp; [ $SYNCS = no ] || sync f.tmp; mv f.tmp f; sync ."
    state = '''{state}'''
    """
ON_THE_HOST = "[ ! -e /sys/block ]"


def plan(matrix='{ syncs = "yes" }', state="cat f", guest="{}"):
    return REPLACE.format(matrix=matrix, state=state, guest=guest)


def answers(run):
    return [
        (cell["verdict"], kinds(cell), classes(cell), [v["cause"] for v in cell["violations"]])
        for cell in run.cells
    ]


def used_the_host(cell):
    return any(note.startswith("With --native, recovery ran on the host") for note in cell["notes"])


@pytest.mark.parametrize("filesystem", ["xfs", pytest.param("posix", marks=pytest.mark.long)])
def test_the_answers_are_those_of_guests(testbed, filesystem):
    both = plan(f'{{ syncs = ["no", "yes"], filesystem = "{filesystem}" }}')
    native, plain = testbed.run(both, "--native"), testbed.run(both)
    assert answers(native) == answers(plain)
    assert [cell["verdict"] for cell in native.cells] == ["fail", "pass"]
    assert all(map(used_the_host, native.cells)) and not any(map(used_the_host, plain.cells))
    assert testbed("verify", native.folder).status == 0


@pytest.mark.parametrize(
    ("syncs", "state", "verdict", "why"),
    [
        ("no", f"if [ ! -s f ] && {ON_THE_HOST}; then echo new; else cat f; fi", "fail", "did not agree"),
        ("yes", f"if [ -e f.tmp ] && {ON_THE_HOST}; then exit 1; fi; cat f", "pass", "did not agree"),
        ("yes", f"if {ON_THE_HOST}; then echo other; fi; cat f", "pass", "even with no crash"),
    ],
    ids=["hides-a-loss", "invents-a-loss", "always-differs"],
)
def test_a_program_that_differs_on_the_host_gets_the_guests_verdict(testbed, syncs, state, verdict, why):
    cell = testbed.run(plan(f'{{ syncs = "{syncs}", filesystem = "posix" }}', state), "--native").cell()
    assert cell["verdict"] == verdict and not used_the_host(cell)
    assert why in cell["notes"][-1]


def test_a_difference_that_only_a_restart_leads_to_is_noticed(testbed):
    """Only a power cut within recovery leaves `repairing`."""
    cell = testbed.run(
        f"""
        crash.checks = 0
        [workload]
        run = "mark begin k v; echo k v > new; sync new; mv new log; sync .; mark ack k v"
        recover = '''if [ -e repairing ]; then {ON_THE_HOST} || /bin/false || exit 1; fi
            : > repairing; sync .; rm repairing; sync .; cat log 2>/dev/null; true'''
        """,
        "--native",
        jobs=2,
    ).cell()
    assert kinds(cell) == {"unrecoverable"} and "did not agree" in cell["notes"][-1]


@pytest.mark.long
def test_it_runs_in_a_container_image(testbed):
    containers.docker_save(testbed.folder / "image.tar", [containers.busybox()], env=["FILE=f"])
    run = testbed.run(
        plan('{ syncs = "no", filesystem = "posix" }', "cat $FILE", '{ image = "image.tar" }'), "--native"
    )
    assert run.status == 1 and used_the_host(run.cell()), run.stderr


def test_an_ordinary_user_needs_only_subordinate_ids(ordinary, monkeypatch):
    text = plan('{ syncs = "no", filesystem = "posix" }', "setpriv --reuid 100 cat f")
    if os.geteuid() == 0:  # the ids are given only within a mount namespace of this test's own
        refused = ordinary.run(text, "--native")
        assert refused.status == 3 and "this user has no subordinate ids in /etc/subuid" in refused.stderr
        ids = ordinary.write("ids", "nobody:300000:65536\n")
        line = f'mount --bind {ids} /etc/subuid && mount --bind {ids} /etc/subgid && exec "$@"'
        drop = [
            "setpriv",
            f"--reuid={ordinary.uid}",
            f"--regid={ordinary.identity['group']}",
            "--clear-groups",
        ]
        monkeypatch.setattr(
            ordinary, "program", ["unshare", "-m", "sh", "-c", line, "sh", *drop, *ordinary.program]
        )
        monkeypatch.setattr(ordinary, "identity", {})
    run = ordinary.run(text, "--native")
    assert run.status == 1 and used_the_host(run.cell()), run.stderr


def test_it_is_refused_where_it_would_show_the_hosts_files(testbed):
    run = testbed.run(plan(guest='{ image = "host" }'), "--native")
    assert run.status == 2 and "Leave out --native" in run.stderr and not run.folder.exists()
