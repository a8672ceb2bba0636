"""What exit status 0 means, with the settings that a user gets by default."""

import subprocess

import pytest
from support.driving import kinds

pytestmark = [pytest.mark.guest, pytest.mark.first_life]

REWRITE = """
[workload]
setup = "echo old > config"
run = "echo new > config; sync"
state = "cat config"
"""

# The same rewrite, through the 32-bit system calls. It needs no C library, which the host may not have for i386.
REWRITE_32 = r"""
static int call(int number, long a, long b, long c) {
    __asm__ volatile("int $0x80" : "+a"(number) : "b"(a), "c"(b), "d"(c) : "memory");
    return number;
}
void _start(void) {
    int fd = call(8, (long)(SAFE ? "new" : "config"), 0644, 0); /* creat */
    call(4, fd, (long)"new\n", 4);                              /* write */
    call(118, fd, 0, 0);                                        /* fsync */
    if (SAFE)
        call(38, (long)"new", (long)"config", 0); /* rename */
    call(36, 0, 0, 0);                            /* sync */
    call(1, 0, 0, 0);
}
"""
# x32's getpid, and then an exit.
X32 = 'void _start(void) { __asm__("syscall; mov $60, %%eax; syscall" :: "a"(0x40000027), "D"(0)); }'


def compiled(testbed, source, *flags):
    """The start of a plan that has the program as /files/program."""
    words = ["gcc", "-static", "-nostdlib", "-fno-pic", "-g", *flags, "-o", testbed.folder / "program"]
    subprocess.run([*words, testbed.write("program.c", source)], check=True)
    return 'guest.files = ["program"]\n'


@pytest.mark.parametrize(("safe", "status"), [(0, 1), (1, 0)])
def test_a_32_bit_program_is_judged_like_any_other(testbed, safe, status):
    plan = REWRITE.replace("echo new > config; sync", "/files/program")
    run = testbed.run("crash.checks = 0\n" + compiled(testbed, REWRITE_32, "-m32", f"-DSAFE={safe}") + plan)
    assert run.status == status, run.stderr
    assert safe or "creat(config" in run.stderr


def test_a_rewrite_that_the_supervisor_cannot_follow_passes_only_as_a_sample(testbed):
    plan = compiled(testbed, X32) + REWRITE.replace("echo new", "/files/program; echo new")
    run = testbed.run(testbed.write("plan.toml", plan))
    assert run.status == 3
    assert "x32" in run.cell()["reason"] and 'coverage = "sample"' in run.cell()["reason"]
    sample = testbed.run(testbed.write("plan.toml", 'gate.coverage = "sample"\n' + plan))
    assert sample.status == 0 and "pass (sample)" in sample.stderr
    assert "durable" not in {record["class"] for record in sample.cell()["records"]}


def test_fail_fast_explains_the_first_failure_and_starts_nothing_more(testbed):
    run = testbed.run(testbed.write("plan.toml", "matrix.seed = [1, 2]\n" + REWRITE), "--fail-fast")
    first, second = run.cells
    assert run.status == 1
    assert (first["stopped"], first["violations"][0]["cause"]) == ("failure", "overwrite-in-place")
    assert "both" not in {one["name"] for one in first["schedules"] if one["trace"]}
    assert (second["verdict"], second["coverage"]["checks"]) == ("inconclusive", 0)
    assert testbed("verify", run.folder).status == 0


def test_the_name_of_a_mark_changes_no_rule(testbed):
    plan = """
    [workload]
    setup = "touch log"
    run = '''
        mark begin k v; echo k v >> log
        [ $WAY = safe ] || [ $WAY = own-key ] && sync log
        mark ack k v; sync log
        [ $WAY != own-key ] || mark ack '(step)' 1
        mark point '(exit)'
    '''
    recover = "grep -a '^k v$' log; true"
    [matrix]
    way = ["safe", "early-ack", "own-key"]
    """
    run = testbed.run(testbed.write("plan.toml", plan))
    assert run.cell(way="safe")["passed_on"] == "every state"
    assert kinds(run.cell(way="early-ack")) == {"lost"}
    assert "marked the key (step)" in run.cell(way="own-key")["reason"]


def test_marks_with_no_recover_are_named_as_the_mistake(testbed):
    plan = """
    [workload]
    run = "echo v > k; sync; mark ack k v"
    check = "test ! -e k || cat k"
    """
    run = testbed.run(testbed.write("plan.toml", plan))
    assert run.status == 3 and "the plan has no recover" in run.cell()["reason"]


def test_a_live_method_takes_schedules(testbed):
    plan = """
    [workload]
    setup = "echo old > config"
    run = "true > config; mark point emptied; echo new > config; sync"
    state = "cat config"
    [matrix]
    how = ["quiet", "commit"]
    [crash]
    method = "reset"
    at = "points"
    schedules = "{{ how }}"
    """
    run = testbed.run(testbed.write("plan.toml", plan))
    assert run.cell(how="quiet")["passed_on"] == "sample"
    (violation,) = run.cell(how="commit")["violations"]
    assert (violation["kind"], violation["schedule"], violation["confirmed"]) == ("corrupt", "commit", True)
