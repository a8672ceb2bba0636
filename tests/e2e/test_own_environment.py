"""The user's own container image, with no Python in it, and the user's own data."""

import os
import random

import pytest
from support.containers import busybox, docker_save, member
from support.driving import classes, kinds

from testbed.disk import exchange

pytestmark = [pytest.mark.guest, pytest.mark.first_life]

STORE = b"""#!/bin/sh
mark begin record 1
echo 1 > record
[ "$SYNC" = no ] || sync
mark ack record 1
"""
PLAN = """
    guest.image = "image.tar"
    matrix.sync = ["no", "yes"]  # for $SYNC
    [workload]
    data = "start"
    setup = '''
        set -ex
        ! command -v python3; test ! -e /deleted; test "$GREETING" = hello; grep -q localhost /etc/hosts
        test "$(stat -c %u:%a /run/server)" = 999:700
        test "$(stat -c %a:%h:%Y private/big)" = 640:2:1000; test "$(readlink link)" = private/big
        : "$SYNC"; md5sum -c sums
    '''
    run = "store"
    recover = "[ ! -s record ] || echo record $(cat record)"
    [crash]
    schedules = ["quiet", "commit"]
    """


@pytest.fixture
def image(testbed):
    layers = [
        [*busybox(), member("deleted"), member("usr", link=".")],
        [
            member(".wh.deleted"),
            member("opt/store", STORE, 0o755),
            member("run/server/", mode=0o700, owner=999),
        ],
    ]
    env = ["PATH=/opt:/bin", "GREETING=hello", "PYTHONHOME=/nowhere", "LD_PRELOAD=/nowhere.so"]
    return docker_save(testbed.folder / "image.tar", layers, env)


@pytest.fixture
def big(testbed):
    data = random.Random(0).randbytes(5_000_001)
    (start := testbed.folder / "start/private").mkdir(parents=True)
    (start / "big").write_bytes(data)
    (start / "big").chmod(0o640)
    os.utime(start / "big", (1000, 1000))
    os.link(start / "big", start / "same")
    (start.parent / "link").symlink_to("private/big")
    assert os.system(f"cd {start.parent} && md5sum private/big > sums") == 0
    for path in [start.parent, *start.parent.rglob("*")]:  # so that later runs find the disk in the cache
        os.utime(path, (1000, 1000), follow_symlinks=False)
    return data


def test_a_loss_is_caught_and_explained_and_the_data_is_stored_once(testbed, image, big):
    run = testbed.run(PLAN)
    lost, control = run.cells
    assert (control["verdict"], classes(control)) == ("pass", {"durable"}), control["reason"]
    assert [one["status"] for one in control["schedules"]] == ["explored"] * 2
    assert kinds(lost) == {"lost"}
    assert {one["cause"] for one in lost["violations"]} <= {"file-not-synced", "directory-not-synced"}
    assert "/opt/store:3" in str(lost["violations"])

    stored = sum(path.stat().st_size for path in run.folder.rglob("*"))
    assert len(big) < stored < 1.5 * len(big)
    moved = run.folder.rename(testbed.folder / "moved")
    assert testbed("verify", moved).status == 0
    exchange.export(exchange.find(moved / "cells" / lost["name"]), testbed.folder / "log")
    with (testbed.folder / "log/base.img").open("rb") as disk:
        assert any(block == big[:4096] for block in iter(lambda: disk.read(4096), b""))


@pytest.mark.long
def test_try_works_in_it(testbed, image):
    testbed.write("start/config", "old")
    line = '[ "$LD_PRELOAD" = /nowhere.so ] && echo new > config'
    unsafe = testbed("try", "--image", image, "--data", "start", line)
    assert unsafe.status == 1 and "config" in unsafe.stdout, unsafe.stderr
    assert "/run/testbed" not in unsafe.stdout, "the testbed's own starter is not where a call was made"
    safe = testbed("try", "--image", image, "--data", "start", "--durable", f"{line}; sync")
    assert safe.status == 0 and "safe        config" in safe.stdout, safe.stdout


@pytest.mark.long
def test_data_that_only_just_does_not_fit_names_the_setting(testbed):
    testbed.write("start/big", "x" * (15 << 20))
    run = testbed.run('disk.size = "16MiB"\nworkload = { data = "start", run = "date > f", check = "true" }')
    assert run.status == 3 and "Raise [disk] size" in run.cell()["reason"]
