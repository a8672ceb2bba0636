"""image = "host": a program built here runs against this machine's own libraries."""

import subprocess

import pytest
from support.direct import started, status_of
from support.driving import WORKLOADS, kinds

pytestmark = pytest.mark.first_life
PLAN = """
[guest]
image = "host"
hypervisor = "{hypervisor}"
files = ["slots"]
[workload]
setup = "test -x /usr/bin/gcc && /files/slots setup"  # only the host has a compiler
run = "/files/slots run"
recover = "/files/slots recover"
[matrix]
{matrix}
"""


@pytest.fixture
def slots(testbed):
    source = WORKLOADS / "slots.c"
    subprocess.run(["gcc", "-O2", "-pthread", "-o", testbed.folder / "slots", source], check=True)


def by_thread(cell):
    found = {}
    for record in cell["records"]:
        found.setdefault(record["key"][:-1], set()).add(record["class"])
    return found


@pytest.mark.guest
def test_each_missing_sync_is_caught_and_blamed_on_its_thread(testbed, slots):
    """No model follows its io_uring, so under any-order no record would be durable."""
    crash = '[crash]\nchecks = 60\nrestart = false\nschedules = "quiet writeback"'
    matrix = f'omit = ["nothing", "msync", "fsync"]\n{crash}'
    run = testbed.run(PLAN.format(hypervisor="qemu", matrix=matrix))
    control, no_msync, no_fsync = run.cells
    assert control["verdict"] == "pass", control["reason"]
    assert control["context"]["image"] == "host"
    assert by_thread(control) == {"mapped": {"durable"}, "ring": {"durable"}}
    assert by_thread(no_msync) == {"mapped": {"unsynced"}, "ring": {"durable"}}
    assert by_thread(no_fsync) == {"mapped": {"durable"}, "ring": {"unsynced"}}
    assert kinds(no_msync) == kinds(no_fsync) == {"lost"}


@pytest.mark.guest
def test_a_safe_user_of_io_uring_passes_with_no_model(testbed, slots):
    (cell,) = testbed.run(
        PLAN.format(hypervisor="qemu", matrix='omit = "nothing"\n[crash]\nchecks = 0')
    ).cells
    assert cell["verdict"] == "pass", cell["reason"]
    assert by_thread(cell) == {"mapped": {"unproven"}, "ring": {"unproven"}}


@pytest.mark.guest
@pytest.mark.parametrize("hypervisor", ["qemu", pytest.param("libvirt", marks=pytest.mark.long)])
def test_the_host_is_readable_but_not_writable_and_is_back_after_a_reset(tmp_path, hypervisor):
    note = tmp_path / "note"
    note.write_text("from the host")
    with started(tmp_path, {"image": "host", "hypervisor": hypervisor}) as (launcher, guest):
        shared = f"/run/testbed/host{note}"
        assert guest.tool(["cat", shared]) == (0, "from the host")
        # The guest is root, so the refusal must not rest on its own mount options.
        guest.tool(["mount", "-o", "remount,rw", "/run/testbed/host"])
        status, output = guest.tool(["sh", "-c", 'echo changed > "$0" && sync "$0"', shared])
        assert status != 0 and "Read-only" in output
        assert note.read_text() == "from the host"
        guest.reset()
        guest.await_boot()
        launcher.upload_payload(guest)
        assert status_of(guest, "test -x /usr/bin/gcc") == 0
