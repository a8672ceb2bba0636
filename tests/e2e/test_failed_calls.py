"""A full disk and a failed sync: where they strike, what must follow, and who gets the blame."""

import pytest
import tomli_w
from support.driving import ROOT, failures, kinds

pytestmark = pytest.mark.guest
long = pytest.mark.long

LOG = """
    [workload]
    setup = "echo a 1 > log"
    run = '''
    for key in b c; do
        ! grep -q "^$key" log || continue
        mark begin $key 1
        printf '%-5000s\\n' "$key 1" >> log && sync log || exit 1
        mark ack $key 1
    done
    sync log && for key in b c; do mark begin $key 1; mark ack $key 1; done'''
    recover = "tr -d '\\\\000' < log | grep -a ' $\\\\|^a' | sed 's/ *$//'; true"
"""


def test_a_second_run_on_the_same_mount_trusts_what_never_reached_the_disk(testbed):
    run = testbed.run(LOG + '[crash]\nfaults = "io-error"\nchecks = 0')
    (first, *_) = failures(run.cells[0])
    assert (first["restart"], first["cause"]) == ("killed-first", "error-forgotten")
    assert "On the same mount" in first["explanation"]


def test_a_filesystem_that_loses_what_is_written_again_gets_the_blame(testbed):
    run = testbed.run(
        ROOT / "plans/findings/ext4-rewrite.toml", "--only", "filesystem=ext4", "--only", "kernel=6.12"
    )
    assert (run.status, {one["cause"] for one in failures(run.cells[0])}) == (0, {"filesystem"})


@long
def test_it_gets_the_blame_too_if_the_file_is_mapped_for_reading(testbed):
    run = testbed.run("""
        matrix.kernel = "6.12"
        crash = { faults = "io-error", checks = 0, restart = false }
        [workload]
        setup = "head -c 4096 /dev/urandom > f"
        run = '''python3 -c "
import contextlib, mmap, os
file = os.open('f', os.O_RDWR)
view = mmap.mmap(file, 4096, prot=mmap.PROT_READ)
with contextlib.suppress(OSError):
    os.pwrite(file, b'x' * 4096, 4096), os.fsync(file), os._exit(0)
os.pwrite(file, b'x' * 4096, 4096), os.fsync(file)"'''
        state = "tail -c +4097 f | tr -cd x"
    """)
    assert {one["cause"] for one in failures(run.cells[0])} == {"filesystem"}


@pytest.mark.parametrize("kernel", [pytest.param("6.1", marks=long), "6.12"])
def test_a_failed_sync_of_a_directory_can_stop_ext4_and_the_cell_is_still_judged(testbed, kernel):
    run = testbed.run(f"""
        matrix.kernel = "{kernel}"
        crash = {{ faults = "io-error", checks = 0, restart = false }}
        [workload]
        setup = "echo old > f"
        run = "echo new > next && sync next && mv next f && {{ sync .; true; }}"
        state = "cat f"
    """)
    assert {one["cause"] for one in failures(run.cells[0])} == {"error-ignored"}


@pytest.mark.parametrize("kernel", [pytest.param("6.1", marks=long), "6.12"])
def test_what_only_the_same_mount_shows(testbed, kernel):
    """The append never reaches the disk. It is in the page cache all the same."""
    run = testbed.run(f"""
        matrix.kernel = "{kernel}"
        crash = {{ faults = "io-error", checks = 0, restart = false }}
        [workload]
        setup = "head -c 4096 /dev/urandom > log"
        run = "echo payment >> log && sync -d log || {{ mkdir aborted; exit 1; }}"
        check = "! [ -d aborted ] || ! grep -aq payment log"
    """)
    (found,) = failures(run.cells[0])
    assert "the same mount" in found["explanation"] and found["cause"] == "error-forgotten"
    assert testbed("inspect", run.folder, "v1").status == 1


def test_an_ignored_error_is_not_the_cause_of_what_is_wrong_even_if_it_is_reported(testbed):
    run = testbed.run("""
        crash = { faults = "io-error", checks = 0, restart = false }
        [workload]
        setup = "echo 1 > one; echo 1 > two"
        run = "echo 2 1<> one && sync -d one && echo 2 1<> two && { sync -d two; true; }"
        check = "cmp one two"
    """)
    causes = {one["cause"] for one in failures(run.cells[0])}
    assert causes and not causes & {"error-ignored", "undecided"}


def test_a_lock_that_a_full_disk_leaves_stops_the_next_run(testbed):
    run = testbed.run("""
        crash = { faults = "full-disk", checks = 0 }
        gate.promises = ["durable", "intact", "resumable"]
        [workload]
        setup = "echo old > value"
        run = "mkdir lock && echo new > next && mv next value && rmdir lock"
        state = "cat value"
    """)
    (stuck,) = failures(run.cells[0])
    assert (stuck["kind"], stuck["cause"]) == ("stuck", "stale-file")
    assert testbed("inspect", run.folder, "v1").status == 1


@pytest.mark.parametrize(
    ("run", "cause"),
    [
        ("cp f backup; echo new > f && rm backup", "destroyed-before-room"),
        ("echo new > tmp || { rm -f tmp f; exit 1; }; mv tmp f", "harmful-cleanup"),
        ("echo more >> f", "partial-write"),
    ],
)
def test_the_call_that_does_the_harm_is_found_by_experiment(testbed, run, cause):
    workload = {"setup": "echo old > f", "run": run, "state": "cat f"}
    crash = {"faults": "full-disk", "checks": 0, "restart": False}
    (cell,) = testbed.run(tomli_w.dumps({"workload": workload, "crash": crash})).cells
    assert {one["cause"] for one in failures(cell)} == {cause}


def test_a_full_disk_is_no_power_cut_and_an_overwrite_needs_no_room(testbed):
    run = testbed.run("""
        crash = { faults = ["full-disk", "io-error"], checks = 0, restart = false }
        [workload]
        setup = "echo old > value; echo old > other"
        run = "echo new > next && mv next value && { echo new 1<> other; true; }"
        state = "cat value other"
    """)
    full, failing = run.cells
    assert full["verdict"] == "pass"
    assert [group["what"] for group in full["sweep"]["groups"]] == [
        "the openat of `next`",
        "the write to `next`",
    ]
    assert "even with no error from the disk" in " ".join(failing["notes"])
    assert kinds(failing) and {one["trace"] for one in failing["violations"]} == {"run"}


def test_only_the_calls_after_the_point_are_struck_and_a_run_with_no_begins_may_stop(testbed):
    run = testbed.run("""
        matrix.point = ["early", "late"]
        crash = { faults = "full-disk", checks = 0, restart = false, after = "{{ point }}" }
        [workload]
        setup = "echo 0 > a"
        run = '''
        mark point early; echo 1 > a; mark ack a 1
        mark point late; echo 1 > new && mv new b && mkdir c && mark ack b 1'''
        recover = 'for key in a b; do [ ! -e $key ] || echo $key $(cat $key); done'
    """)
    assert [cell["verdict"] for cell in run.cells] == ["fail", "pass"]


@pytest.mark.parametrize(
    ("run", "reason"),
    [
        ("rm old; mark ack old --deleted", "no call of run needs room"),
        ("n=$(date +%N); echo $n > old; mark ack old $n", "differs from one run to the next"),
        (
            # The supervisor is the first process, and its seventh word says whether it aims at a call.
            "mark begin old 2; [ $(tr '\\0' '\\n' < /proc/1/cmdline | sed -n 7p) != 0 ] || echo 2 > x\n"
            "echo 2 1<> old; mark ack old 2",
            "did not come to the openat of `x` again",
        ),
    ],
)
def test_a_fault_that_cannot_be_judged_is_no_pass(testbed, run, reason):
    workload = {
        "setup": "echo 1 > old",
        "run": run,
        "recover": "[ ! -e old ] || echo old $(cat old)",
    }
    done = testbed.run(
        tomli_w.dumps({"workload": workload, "crash": {"faults": "full-disk", "restart": False}})
    )
    assert done.status == 3
    assert reason in done.cells[0]["reason"]


def test_where_a_run_makes_fewer_calls_than_the_baseline_the_last_that_it_makes_is_tried(testbed):
    """Under a fault the loop has 29 rounds and not 30. Only its last one ignores an error."""
    run = testbed.run(r"""
        crash = { faults = "full-disk", checks = 0, restart = false }
        [workload]
        setup = ": > log"
        run = '''
        n=29; [ $(tr '\0' '\n' < /proc/1/cmdline | sed -n 7p) != 0 ] || n=30
        exec 3>> log; mark begin k v
        for i in $(seq $n); do printf . >&3 || [ $i = $n ] || exit 1; done
        mark ack k v'''
        recover = "[ $(wc -c < log) -lt 29 ] || echo k v"
    """)
    (cell,) = run.cells
    assert kinds(cell) == {"lost"}
    assert any("At 1 of the basic places, run did not come to the write" in note for note in cell["notes"])


def test_the_audit_notices_a_recovery_that_varies(testbed):
    """Both of its results are allowed for a record that was only begun, so no violation shows it."""
    run = testbed.run("""
        crash = { faults = "full-disk", checks = 0, restart = false }
        [workload]
        run = "mark begin k v; echo v > new && mv new k && mark ack k v"
        recover = "if [ -e k ] || { [ -e new ] && [ $(od -An -N1 -tu1 /dev/urandom) -lt 128 ]; }; then echo k v; fi"
    """)
    assert run.status == 3 and "not deterministic" in run.cells[0]["reason"]
