import codecs

import pytest

from testbed import bundled
from testbed.errors import UsageError
from testbed.plan import loader

JOURNAL = '[workload]\njournal = "append-log"\n'
OWN = '[workload]\nrun = "true"\nrecover = "true"\n'


@pytest.fixture
def load(tmp_path):
    def load(text, *only):
        path = tmp_path / "plan.toml"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return loader.load(path, only).cells

    return load


def test_with_no_matrix_there_is_one_cell_on_ext4(load):
    (cell,) = load(OWN)
    assert (cell.params, cell.promises, cell.expected) == (
        {"filesystem": "ext4"},
        ("durable", "intact"),
        "pass",
    )
    assert (cell.disk.size, cell.disk.sector, cell.crash.budget_seconds) == (1 << 30, 4096, 60)


@pytest.mark.parametrize("name", bundled.named(bundled.PLANS))
def test_every_bundled_plan_loads(name):
    assert loader.load(loader.find(name)).cells


def test_axes_reach_settings_tables_and_commands(load):
    cells = load(
        OWN
        + """
        [guest]
        pip = ["thing=={{ version }}"]
        [matrix]
        filesystem = ["xfs", "mine"]
        version = [1.10, "2"]
        sector = [512]
        [filesystems.mine]
        type = "ext4"
        mkfs = "-O fast_commit -E nodiscard"
        [[exclude]]
        where = { filesystem = "xfs", version = 2 }
        [[expect]]
        where = { version = "1.10", filesystem = ["mine"] }
        verdict = "fail"
        kinds = "lost"
        [[expect]]
        where = { version = "2" }
        promises = ["intact"]
        """
    )
    assert [(c.guest.pip, c.environment, c.expected, c.expected_kinds, c.promises) for c in cells] == [
        (("thing==1.10",), {"VERSION": "1.10"}, "pass", None, ("durable", "intact")),
        (("thing==1.10",), {"VERSION": "1.10"}, "fail", ("lost",), ("durable", "intact")),
        (("thing==2",), {"VERSION": "2"}, "pass", None, ("intact",)),
    ]
    assert {cell.disk.sector for cell in cells} == {512}
    assert cells[1].filesystem.mkfs_command[-3:] == [
        "lazy_itable_init=0,lazy_journal_init=0,nodiscard",
        "-O",
        "fast_commit",
    ]


def test_only_picks_cells_and_keeps_their_names(load):
    plan = JOURNAL + '[matrix]\nmode = ["write", "fsync", "msync"]\nrecords = [1, 2]'
    picked = load(plan, "mode=fsync", "mode=msync", "records=2")
    assert [cell.name for cell in picked] == ["004-ext4-fsync-2", "006-ext4-msync-2"]
    with pytest.raises(UsageError, match=r"--only\.mode"):
        load(plan, "mode=direct")


CLEAN = (
    "# café\n"
    + JOURNAL
    + '[matrix]\nfilesystem = ["ext4:data=journal"]\nkernel = ["6.12"]\nmode = ["o-sync"]\n'
    + '[disk]\nsize = "1GiB"\n[crash]\nbudget = "90s"\n[gate]\npromises = ["durable"]\n'
)


@pytest.mark.parametrize(
    "saved",
    [
        codecs.BOM_UTF8 + CLEAN.encode(),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", "\r\n").encode("utf-16"),
        CLEAN.encode("utf-16-be"),
        CLEAN.replace("ext4:", "Ext4: "),
        CLEAN.replace('["durable"]', '"Durable"').replace('["o-sync"]', '"O_SYNC"'),
        CLEAN.replace('["6.12"]', "6.12"),
        *(
            CLEAN.replace('"1GiB"', size)
            for size in ('"1G"', '"1 GiB"', '"1024m"', "1073741824", '"1.0 gib"')
        ),
        *(
            CLEAN.replace('"90s"', time)
            for time in ("90", '"90"', '"1m30s"', '"1.5 min"', '"1m 30s"', "90.0")
        ),
    ],
)
def test_a_plan_as_people_save_it_reads_like_a_clean_one(load, saved):
    assert load(saved) == load(CLEAN)


@pytest.mark.parametrize(
    ("plan", "message"),
    [
        ("", "workload: this is required"),
        ("[worklaod]", "worklaod: unknown key. Did you mean 'workload'?"),
        ('[workload]\nrun = "x"', "workload: recover must be given"),
        (JOURNAL + 'run = "x"', "workload: journal takes the place"),
        (
            '[workload]\njournal = "apend-log"',
            "workload.journal: 'apend-log' is not known. Did you mean 'append-log'?",
        ),
        (OWN + "setup = 3", "workload.setup: expected text"),
        (OWN + 'ack_pattern = "("', "workload.ack_pattern: it is not a regular expression"),
        (OWN + 'ack_pattern = "ok"', "workload.ack_pattern: it has no group named key"),
        (OWN + '[crash]\nbudjet = "1s"', "crash.budjet: unknown key. Did you mean 'budget'?"),
        (OWN + '[crash]\nbudget = "soon"', "crash.budget: 'soon' is not a duration"),
        (OWN + "[crash]\nbudget = 1\nchecks = 1", "crash: budget and checks"),
        (OWN + "[crash]\nchecks = true", "crash.checks: True is not a whole number"),
        (OWN + "[crash]\nchecks = -1", "crash.checks: expected greater than or equal to 0"),
        (OWN + '[disk]\nignore_flushes = true\n[crash]\nmethod = "kill"', "disk.ignore_flushes"),
        (OWN + '[crash]\nafter = "x"\n[gate]\ncoverage = "exhaustive"', "crash.after"),
        (OWN + "[crash]\ntrials = 3", "crash.trials: only method kill or reset"),
        (OWN + "[crash]\nseed = 1\n[matrix]\nseed = [2]", "crash.seed: it is also given as matrix.seed"),
        (OWN + '[disk]\nsize = "1GB"', "disk.size: '1GB' may mean"),
        (OWN + "[disk]\nsize = 1GiB", "need quotes"),
        (OWN + '[disk]\nsize = "2TiB"', "disk.size"),
        (OWN + "[disk]\nsector = 1024", "disk.sector"),
        (OWN + '[disk]\nsize = "100M"\n[matrix]\nfilesystem = "xfs"', "xfs needs at least '300MiB'"),
        (OWN + '[guest]\nfiles = ["gone.py"]', "guest.files: there is no 'gone.py'"),
        (OWN + '[guest]\npackages = ["a; b"]', "guest.packages[1]"),
        (OWN + '[guest]\npip = ["a=={{ versoin }}"]\n[matrix]\nversion = [1]', "Did you mean 'version'?"),
        (OWN + '[matrix]\nfilesystem = ["ext5"]', "matrix.filesystem: 'ext5' is not known"),
        (OWN + '[matrix]\nfilesystems = ["xfs"]', "Did you mean 'filesystem'?"),
        (OWN + '[matrix]\nkernel = ["5.4"]', "matrix.kernel: '5.4'"),
        (OWN + '[matrix]\npath = ["x"]', "matrix.path: it would shadow $PATH"),
        (OWN + '[matrix]\ntestbed_x = ["x"]', "shadow $TESTBED_X"),
        (OWN + "[matrix]\na = []", "matrix.a: expected one or more"),
        (OWN + "[matrix]\na = [1, 1]", "matrix.a: a value is listed twice"),
        (OWN + "[matrix]\n" + "".join(f"a{n} = [1, 2]\n" for n in range(60)), "over the limit of 10,000"),
        (JOURNAL + '[matrix]\nmode = ["fsnyc"]', "matrix.mode: 'fsnyc' is not known. Did you mean 'fsync'?"),
        (JOURNAL + "[matrix]\nrecord = [1]", "Did you mean 'records'?"),
        (OWN + '[[expect]]\nwhere = { filesystem = "xfs" }\nverdict = "fail"', "expect[1].where.filesystem"),
        (
            OWN + '[[expect]]\nverdict = "fail"\nkind = "lost"',
            "expect[1].kind: unknown key. Did you mean 'kinds'?",
        ),
        (OWN + '[[expect]]\nverdict = "fail"\nkinds = ["hole"]', "unless 'ordered' is promised"),
        (OWN + '[[expect]]\nverdict = "fail"\n[[expect]]\nverdict = "pass"', "two entries disagree"),
        (OWN + '[[exclude]]\nwhere = { filesystem = "ext4" }', "no cell is left"),
        (
            OWN + '[gate]\npromises = ["durible"]',
            "gate.promises[1]: 'durible' is not known. Did you mean 'durable'?",
        ),
        (OWN.replace('"', "\u201c"), "curly quotes"),
        (b"# caf\xe9\n", "line 1 is neither UTF-8 nor UTF-16"),
        ("a = " + "[" * 5000, "nests too deeply"),
        ("#" * (2 << 20), "over 1 MiB"),
    ],
    ids=lambda value: ascii(value[-40:]),
)
def test_a_bad_plan_names_the_file_and_the_key(load, plan, message):
    with pytest.raises(UsageError, match=r"plan\.toml") as refusal:
        load(plan)
    assert message in str(refusal.value)
