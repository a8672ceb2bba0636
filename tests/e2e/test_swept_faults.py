"""Whole programs under the swept faults: each flaw with its cause and line, and each correct program."""

import json
import os
import re
import shutil
import subprocess
import tomllib

import pytest
import tomli_w
from support.driving import ROOT, failures

pytestmark = pytest.mark.guest
long = pytest.mark.long

STORES = ROOT / "tests/support/stores"
BUILDS = {"c": ["gcc", "-g", "-w", "-static"], "go": ["go", "build"]}
FLAWS = {
    "overwrite": ("full-disk", "destroyed-before-room"),
    "short-write": ("full-disk", "short-write"),
    "carries-on": ("full-disk", "failed-append"),
    "ignores-status": ("full-disk", "error-ignored"),
    "ignores-fsync": ("io-error", "error-ignored"),
    "retries-fsync": ("io-error", "sync-retried"),
    "syncs-all": ("io-error", "error-unreported"),
    "resets-on-error": ("bad-sector", "unreadable-overwritten"),
    "ignores-read": ("bad-sector", "read-error-ignored"),
    "no-checksum": ("bit-rot", "no-checksum"),
    "stops-at-damage": ("bit-rot", "damage-as-end"),
}
SWEPT = ["full-disk", "io-error", "bad-sector", "bit-rot"]


def lines_of(language):
    lines = enumerate((STORES / f"store.{language}").read_text().split("\n"), 1)
    comments = ((number, re.search(r"\S +(?:/\*|//|#) (.*)", line)) for number, line in lines)
    return {word: number for number, found in comments if found for word in found[1].split() if word in FLAWS}


def store_plan(testbed, language, matrix, keys=("b", "c"), **crash):
    source = STORES / f"store.{language}"
    if language in BUILDS:
        environment = {**os.environ, "GOCACHE": str(testbed.folder / "go-cache")}
        subprocess.run(
            [*BUILDS[language], "-o", testbed.folder / "store", source], check=True, env=environment
        )
    else:
        shutil.copy(source, testbed.folder / "store")
    store = "/files/store" if language in BUILDS else "sh /files/store"
    workload = {
        "setup": f"{store} put a",
        "run": [f"{store} put {key}" for key in keys],
        "state": f"{store} list",
    }
    return {
        "guest": {"files": ["store"]},
        "workload": workload,
        "matrix": matrix,
        "crash": {"checks": 0, **crash},
    }


def marked(language, flaw):
    """Each cause is tested in one language with each change, and in the others by the benchmark."""
    in_a_shell = ("syncs-all", "ignores-read", "no-checksum")
    is_quick = flaw not in ("overwrite", "ignores-status") and language == (
        "sh" if flaw in in_a_shell else "c"
    )
    return pytest.param(language, flaw, marks=() if is_quick else long)


@pytest.mark.parametrize(
    ("language", "flaw"),
    [marked(language, flaw) for language in ("c", "go", "sh") for flaw in lines_of(language)],
)
def test_each_flaw_gets_its_cause_and_its_line(testbed, language, flaw):
    fault, cause = FLAWS[flaw]
    keys = ["b", "c"] if flaw == "stops-at-damage" else ["b"]
    run = testbed.run(
        tomli_w.dumps(store_plan(testbed, language, {"flaw": flaw}, keys, faults=fault, restart=False))
    )
    (cell,) = run.cells
    assert (run.status, cell["params"]["fault"]) == (1, fault)
    found = {(one["cause"], one["source"].rpartition(":")[2]) for one in failures(cell)}
    assert found == {(cause, str(lines_of(language)[flaw]))}
    assert testbed("verify", run.folder).status == 0
    if flaw in ("short-write", "resets-on-error", "ignores-read"):
        assert testbed("inspect", run.folder, "v1").status == 1


@pytest.mark.parametrize(
    ("language", "flaw", "filesystem"),
    [("c", "careful-log", "ext4")]
    + [
        pytest.param(*one, marks=long)
        for filesystem in ("ext4", "xfs", "btrfs")
        for one in [("c", "none", filesystem), ("go", "careful-log", filesystem), ("sh", "none", filesystem)]
    ],
)
def test_a_program_that_fails_loudly_passes(testbed, language, flaw, filesystem):
    plan = store_plan(testbed, language, {"flaw": flaw, "filesystem": filesystem}, ["b"], faults=SWEPT)
    run = testbed.run(tomli_w.dumps(plan))
    assert [(cell["verdict"], cell["violations"]) for cell in run.cells] == [("pass", [])] * len(SWEPT)
    assert "Faults that were not tried: power." in run.stderr
    for cell in run.cells[:2]:
        assert all(group["tried"] and group["source"] for group in cell["sweep"]["groups"])
        assert cell["restarts"][0]["lives"]
    for cell in run.cells[2:]:
        (file,) = cell["sweep"]["files"]
        assert file["path"] == "data" and file["outcomes"].keys() <= {"refused", "unaffected"}
    assert testbed("verify", run.folder).status == 0


@pytest.mark.parametrize(
    ("command", "said"),
    [
        pytest.param("echo newer > f", "f can be empty", marks=long),
        ("echo newer > new; mv new f", "f can be"),
        ("echo newer > new && mv new f", "it does no harm if the disk fills up"),
    ],
)
def test_try_holds_a_command_to_its_result_with_no_fault(testbed, command, said):
    done = testbed("try", "--fault", "full-disk", "--setup", "echo old > f", "--json", command)
    assert said in done.stderr
    assert json.loads(done.stdout)["verdict"] == ("pass" if "&&" in command else "fail")


@long
def test_sqlite_keeps_its_data(testbed):
    run = testbed.run("""
        guest.packages = ["sqlite3"]
        matrix.filesystem = ["ext4", "xfs", "btrfs"]
        crash = { faults = ["full-disk", "io-error"], checks = 0 }
        [workload]
        setup = "sqlite3 db 'CREATE TABLE t AS SELECT value AS id, 1 AS n FROM generate_series(1, 500)'"
        run = "sqlite3 db 'PRAGMA synchronous=EXTRA; INSERT INTO t SELECT id, 2 FROM t WHERE id <= 500 AND n = 1'"
        state = "sqlite3 db 'PRAGMA integrity_check' 'SELECT n, count(*) FROM t GROUP BY n'"
    """)
    assert {cell["verdict"] for cell in run.cells} == {"pass"}


DEBIAN_11 = """
    suite = "bullseye"
    sources = ["deb http://deb.debian.org/debian bullseye main"]
    packages = ["e2fsprogs", "kmod", "mount", "python3"]
    python = "3.9"
    kernels = { "5.10" = "linux-image-amd64" }
"""


@long
@pytest.mark.parametrize(
    ("image", "version", "causes"), [("11.toml", "5:6.0", {"error-ignored"}), ("debian-12", "5:7.", set())]
)
def test_redis_6_acknowledges_after_a_failed_sync(testbed, image, version, causes):
    testbed.write("11.toml", DEBIAN_11)
    plan = tomllib.loads((ROOT / "plans/redis.toml").read_text())
    plan["guest"] |= {
        "image": image,
        "files": [str(ROOT / "plans" / name) for name in plan["guest"]["files"]],
    }
    plan |= {"matrix": {"appendfsync": "always"}, "crash": {"faults": "io-error", "checks": 0}, "expect": []}
    (cell,) = testbed.run(tomli_w.dumps(plan)).cells
    assert cell["context"]["packages"]["redis-server"].startswith(version)
    assert (cell["verdict"], {one["cause"] for one in failures(cell)}) == (
        "fail" if causes else "pass",
        causes,
    )
