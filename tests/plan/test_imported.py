import pytest
from support.logs import MARK, log_of

from testbed.disk import exchange
from testbed.errors import UsageError
from testbed.runner import plans

PLAN = '[workload]\ntrace = "trace"\nrecover = "true"\n'


@pytest.fixture
def load(tmp_path):
    (tmp_path / "image").write_bytes(bytes(1 << 20))
    for name, entry in {"trace": (0, 0, b"a" * 512), "idle": (0, MARK, "here")}.items():
        (tmp_path / "log").write_bytes(log_of([entry]))
        exchange.import_log(tmp_path / "log", tmp_path / "image", tmp_path / name, 512)

    def cells(text):
        (tmp_path / "plan.toml").write_text(text)
        return plans.load(tmp_path / "plan.toml").cells

    return cells


def test_the_trace_fixes_the_disk(load):
    (cell,) = load(PLAN)
    assert (cell.disk.size, cell.disk.sector) == (1 << 20, 512)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (PLAN + 'run = "true"', "takes the place of setup and run"),
        (PLAN + '[disk]\nsize = "1GiB"', "disk.size"),
        (PLAN + "[matrix]\nsector = [4096]", "disk.sector"),
        (PLAN + '[crash]\nmethod = "reset"', "only replay"),
        (PLAN + '[crash]\nschedules = ["commit"]', "crash.schedules"),
        (PLAN + "[destination]", "no remote side"),
        (PLAN.replace('"trace"', '"idle"'), "writes nothing"),
        (PLAN.replace('"trace"', '"log"'), "trace import"),
        (PLAN.replace('"trace"', '"gone"'), "cannot read"),
    ],
)
def test_what_an_imported_trace_cannot_do_is_refused(load, text, cause):
    with pytest.raises(UsageError, match=cause):
        load(text)
