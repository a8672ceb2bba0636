"""The schedule `any-order` on real kernels: the model finds a tree, and the filesystem is directed to leave it."""

from dataclasses import replace

import pytest
from support.driving import classes, compile_static, kinds
from support.models import ORDERS

from benchmark import orders
from benchmark.real_trees import compare, direct

pytestmark = [pytest.mark.guest, pytest.mark.first_life]

INDEX_FIRST = """
    crash.checks = 0
    [workload]
    setup = "touch log index"
    run = "{}head -c 4096 /dev/zero >> log; echo 4096 >> index; sync log index"
    check = '! grep -q 4096 index || test "$(wc -c < log)" = 4096'
    """


def statuses(cell):
    return {one["name"]: one["status"] for one in cell["schedules"]}


def test_an_index_that_is_written_back_before_its_log(testbed):
    run = testbed.run(INDEX_FIRST.format(""))
    (violation,) = run.cell()["violations"]
    assert (run.status, violation["schedule"], violation["cause"]) == (1, "any-order", "wrong-order")
    assert "wrote `index` back, and not `log`" in violation["explanation"]
    assert statuses(run.cell())["both"] == "skipped" and testbed("verify", run.folder).status == 0
    assert testbed("inspect", run.folder, violation["id"]).status == 1
    fixed = testbed("fix", run.folder, "--json", "--jobs", 1)
    assert fixed.status == 0 and [sync["path"] for sync in fixed.cells[0]["syncs"]] == ["log"]


SHIFT = "fallocate -l 8K x; fallocate -c -o 0 -l 4K x; rm x; "
WHOLE_OR_NOTHING = "case $(wc -c < log) in 0|16384) ;; *) false; esac"


@pytest.mark.parametrize(
    ("run", "check", "verdict", "said"),
    [
        ("dd if=/dev/zero of=log bs=16K count=1 conv=fsync", WHOLE_OR_NOTHING, "fail", ""),
        (
            "dd if=/dev/zero of=log bs=16K count=1 oflag=sync",
            WHOLE_OR_NOTHING,
            "inconclusive",
            "a long append",
        ),
        (
            "echo 1 >> log; sync other; echo 1 >> index; sync log index",
            "test -s log || test ! -s index",
            "fail",
            "",
        ),
        (
            "echo 1 >> log; sync log; echo 1 >> index; sync index",
            "test -s log || test ! -s index",
            "pass",
            "",
        ),
    ],
    ids=["long", "long-and-synced", "a-sync-between", "safe"],
)
def test_with_no_model_a_cell_passes_only_if_the_kernel_has_no_further_order(
    testbed, run, check, verdict, said
):
    (cell,) = testbed.run(f"""
        crash.checks = 0
        [workload]
        setup = "touch log index other"
        run = "{SHIFT}{run}"
        check = "{check}"
        """).cells
    assert cell["verdict"] == verdict and said in (cell["reason"] or "")


@pytest.mark.parametrize(
    ("ways", "axes"),
    [
        (["backup", "two-stores"], {}),
        pytest.param(
            ["long-write", "two-copies"],
            {"filesystem": "xfs", "bytes": 1 << 20, "safe": "no"},
            marks=pytest.mark.long,
        ),
        (["index-first"], {"filesystem": "btrfs", "safe": "no"}),
        pytest.param(["index-first"], {"noise": 400, "safe": "no"}, marks=pytest.mark.long),
    ],
    ids=["ext4", "large", "btrfs", "noise"],
)
def test_awkward_orders_in_static_c(testbed, ways, axes):
    run = testbed.run(orders.plan(compile_static("orders", testbed.folder), ways, **axes))
    assert run.status == 0, [(cell["params"], cell["verdict"], cell["reason"]) for cell in run.cells]
    # Recovery never looks at the unrelated files.
    assert all(cell["coverage"]["checks"] < 120 for cell in run.cells)


@pytest.mark.parametrize("make", ["truncate -s 8K", "fallocate -l 8K"])
def test_data_that_fills_a_hole_gets_the_commit_that_it_needs(testbed, make):
    (cell,) = testbed.run(f"""
        crash.checks = 0
        [workload]
        setup = "{make} log; {make} index"
        run = "echo record 1<> log; echo filled 1<> index; sync log index"
        check = "! grep -q filled index || grep -q record log"
        """).cells
    assert [(v["schedule"], v["cause"]) for v in cell["violations"]] == [("any-order", "wrong-order")]


def test_a_sync_that_only_seems_to_commit_a_rename(testbed):
    """If the log was committed already, its fsync has nothing left to commit."""
    (cell,) = testbed.run("""
        crash.checks = 0
        [workload]
        setup = "echo old > value; echo new > next; touch log"
        run = "echo renaming >> log; mv next value; sync -d log"
        state = "cat value"
        """).cells
    assert [(v["kind"], v["schedule"], v["cause"]) for v in cell["violations"]] == [
        ("lost", "any-order", "directory-not-synced")
    ]


def test_a_tree_that_the_filesystem_refuses_fails_nothing(testbed):
    """ext4 writes a truncated file back when it is closed. The model does not know that."""
    (cell,) = testbed.run("""
        [workload]
        setup = "echo old > value"
        run = "echo new > value; sleep 1; touch done; sync"
        check = "test ! -e done || grep -q new value"
        """).cells
    assert (cell["verdict"], cell["violations"], statuses(cell)["both"]) == ("pass", [], "explored")
    assert any("relies on" in note for note in cell["notes"])


def test_a_user_on_ext4_is_told_that_xfs_leaves_the_file_empty(testbed):
    (cell,) = testbed.run("""
        [workload]
        setup = "echo old > value"
        run = "echo new > next; mv next value"
        state = "cat value"
        """).cells
    assert (kinds(cell), classes(cell)) == ({"lost"}, {"unsynced"})
    (note,) = cell["notes"]
    assert "a real xfs does worse" in note and "did not write `next` back" in note


@pytest.mark.parametrize("looks", ["test -e done", "ls | grep -q done", "mv done gone", "! rmdir d"])
def test_each_way_to_learn_of_a_name_is_in_the_read_set(testbed, looks):
    (cell,) = testbed.run(f"""
        crash = {{ checks = 0, schedules = "any-order" }}
        [workload]
        setup = "mkdir d; touch value"
        run = "echo new >> value; touch done d/done; sync value ."
        check = "if {looks}; then test -s value; fi"
        """).cells
    assert (cell["verdict"], cell["coverage"]["inference"]) == ("fail", "used")


@pytest.mark.parametrize(("filesystem", "seeds"), [("ext4", [1, 100, 101]), ("xfs", [7, 102, 103])])
def test_every_tree_that_a_real_filesystem_leaves_is_one_of_the_models(filesystem, seeds):
    found = compare(filesystem, seeds, 30)
    assert found.exceptions == [] and found.incomplete > 10


@pytest.mark.parametrize(
    ("filesystem", "wrong"), [("ext4", ORDERS["xfs"]), ("xfs", replace(ORDERS["xfs"], data="journaled"))]
)
def test_that_comparison_catches_an_order_that_the_filesystem_does_not_keep(filesystem, wrong):
    # On ext4, about one sampled state in five is beyond the wrong model.
    assert compare(filesystem, [100, 101, 102, 103], 40, wrong).exceptions


def test_calls_of_every_kind_can_be_made_again_and_directed():
    found = direct("xfs", [7, 8, 9], 10)
    assert len(found.exceptions) < found.incomplete / 2


CALLS = """
import fcntl, mmap, os, sys
way, runs = os.environ["WAY"], sys.argv[1] == "run"
def opened(name, flags=0):
    return os.open(name, os.O_RDWR | os.O_CREAT | flags)
if way == "clone" and runs:
    fcntl.ioctl(value := opened("value"), 0x40049409, opened("next")), os.fsync(value)
elif way == "clone":
    assert len(set(os.read(opened("value"), 8192))) == 1
elif way == "direct" and runs:
    (aligned := mmap.mmap(-1, 8192)).write(b"x" * 8192)
    os.write(log := opened("log", os.O_DIRECT), aligned), os.fsync(log)
elif way == "direct":
    assert os.read(opened("log"), 9000) in (b"", b"x" * 8192)
elif runs:
    os.rename("value", "backup"), os.rename("next", "value")
    os.write(log := opened("log"), b"renamed"), os.fsync(log)
else:
    assert os.path.exists("value") or not os.path.getsize("log")
"""


@pytest.mark.parametrize(
    ("way", "filesystem", "verdict"),
    [("clone", "xfs", "pass"), ("direct", "ext4", "pass"), ("two-renames", "btrfs", "fail")],
)
def test_what_only_some_calls_and_filesystems_keep_together(testbed, way, filesystem, verdict):
    """A clone and a direct append are not cut in two. A sync on btrfs commits no other file's name."""
    testbed.write("calls.py", CALLS)
    (cell,) = testbed.run(f"""
        guest.files = "calls.py"
        matrix = {{ way = "{way}", filesystem = "{filesystem}" }}
        crash = {{ checks = 0, schedules = "any-order" }}
        [workload]
        setup = "printf %8192s > value; tr ' ' n < value > next; touch log"
        run = "python3 -S /files/calls.py run"
        check = "python3 -S /files/calls.py check"
        """).cells
    assert cell["verdict"] == verdict, cell["violations"] or cell["reason"]


STORES = """
import mmap, os, sys
view = mmap.mmap(os.open("f", os.O_RDWR), 0)
for at in range(40) if sys.argv[1] == "flag-last" else [39, *range(39)]:
    view[at] = 120
view.flush()
"""


@pytest.mark.first_life
@pytest.mark.long
def test_the_states_of_many_stores_on_btrfs_grow_with_the_stores_and_each_can_be_shown(testbed):
    (testbed.folder / "stores.py").write_text(STORES)
    run = testbed.run("""
        guest.files = "stores.py"
        matrix = { filesystem = "btrfs", order = ["flag-last", "flag-first"] }
        crash = { checks = 100, schedules = ["quiet", "any-order"] }
        [workload]
        setup = "printf %040d 0 > f"
        run = "python3 -S /files/stores.py $ORDER"
        check = "grep -qxE 'x+0*|0+' f"
        """)
    safe, unsafe = run.cell(order="flag-last"), run.cell(order="flag-first")
    assert (safe["verdict"], safe["coverage"]["exhaustive"], unsafe["verdict"]) == ("pass", True, "fail")
    (model,) = [one for one in safe["schedules"] if one["name"] == "any-order"]
    assert 40 < int(model["coverage"]["states"]) < 200
