"""What a workload can count on in its guest, and what happens when the workload is at fault."""

import pytest
from support.driving import classes, kinds

pytestmark = pytest.mark.guest

FAULTS = {
    "setup-fails": ("setup exited with status 4", "no setup"),
    "run-fails": ("run exited with status 7", "it broke"),
    "run-hangs": ("run did not finish", "waiting"),
    "no-ack": ("acknowledged nothing", "all done"),
    "bad-mark": ("bad mark", "save"),
    "recover-wrong": ("with no crash at all", "k other"),
    "recover-fails": ("recover fails on the disk as setup left it", r"\x1b[2Jcannot"),
    "recover-floods": ("recover printed over 16 MiB", ""),
    "memory": ("ran out of memory", ""),
    "panic": ("kernel panicked", "sysrq"),
}


def test_a_workload_at_fault_is_inconclusive_and_shows_its_output(testbed):
    testbed.write(
        "w.sh",
        r"""
        case $1-$FAULT in
            setup-setup-fails) echo no setup; exit 4 ;;
            run-run-fails) echo it broke >&2; exit 7 ;;
            run-no-ack) mark begin k v; echo all done ;;
            run-bad-mark) mark save k; mark ack k v ;;
            run-memory) tail /dev/zero; mark ack k v ;;
            run-panic) echo c > /proc/sysrq-trigger ;;
            run-*) : > k; mark ack k v ;;
            recover-recover-wrong) [ ! -e k ] || echo k other ;;
            recover-recover-fails) printf '\033[2Jcannot' >&2; exit 1 ;;
            recover-recover-floods) yes 0123456789012345678901234567890123456789 ;;
        esac
        """,
    )
    run = testbed.run(
        f"""
        crash.schedules = "quiet"
        crash.restart = false
        guest.files = "w.sh"
        workload = {{ setup = "sh /files/w.sh setup", run = "sh /files/w.sh run", recover = "sh /files/w.sh recover" }}
        matrix.fault = {[fault for fault in FAULTS if fault != "run-hangs"]}
        [[expect]]
        where.fault = "run-fails"
        verdict = "fail"
        """
    )
    hangs = testbed.run(
        """
        workload = { run = "echo waiting; sleep 1000", recover = "true", run_timeout = "5s" }
        matrix.fault = "run-hangs"
        """
    )
    assert (run.status, hangs.status) == (3, 3)
    for cell in (*run.cells, *hangs.cells):
        reason, output = FAULTS[cell["params"]["fault"]]
        assert cell["verdict"] == "inconclusive"
        assert reason in cell["reason"] and output in cell["reason"]
    assert "it broke" in run.stderr and "\x1b" not in run.stderr


def test_each_command_starts_clean_and_offline(testbed):
    """The files are named as locks. Others would be taken for data that is kept outside the test disk."""
    testbed.write(
        "clean.sh",
        """
        set -e
        [ "$(ls /sys/class/net)" = lo ]
        for place in /tmp /run /dev/shm /etc /files /root; do
            [ ! -e $place/left.lock ]
            : > $place/left.lock
        done
        if touch /dev/left 2>/dev/null; then exit 1; fi
        if grep -qx sleep /proc/[0-9]*/comm; then exit 1; fi
        [ "$(wc -l < /proc/sysvipc/shm)" = 1 ]
        ipcmk -M 100 > /dev/null
        setsid sleep 1000 > /dev/null &
        """,
    ).chmod(0o750)
    run = testbed.run(
        """
        guest.files = "clean.sh"
        matrix = { filesystem = "xfs", text = "a $(b) 'c' é" }
        [workload]
        setup = "/files/clean.sh"
        run = '''/files/clean.sh && echo "$TEXT" > k && sync k . &&
            setpriv --reuid 65534 mark ack k --evidence intent "$TEXT"'''
        recover = "/files/clean.sh && if [ -s k ]; then echo k $(cat k); fi"
        """
    )
    assert run.status == 0, run.stderr
    (record,) = run.cells[0]["records"]
    assert (record["value"], record["evidence"], record["class"]) == ("a $(b) 'c' é", "intent", "durable")


@pytest.mark.long
def test_a_recovery_that_hangs_or_crashes_the_kernel_on_some_states(testbed):
    run = testbed.run(
        """
        crash.schedules = "quiet"
        crash.restart = false
        matrix = { filesystem = "xfs", trouble = ["sleep 1000", "echo c > /proc/sysrq-trigger"] }
        crash.checks = 0
        [workload]
        timeout = "3s"
        run = "mark begin k v; : > busy; sync .; rm busy; : > k; sync .; mark ack k v"
        recover = 'if [ -e busy ]; then eval "$TROUBLE"; fi; [ ! -e k ] || echo k v'
        """
    )
    assert [kinds(cell) for cell in run.cells] == [{"unrecoverable"}, {"unmountable"}]
    assert [classes(cell) for cell in run.cells] == [{"durable"}, {"durable"}]
