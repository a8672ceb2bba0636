"""A cell of an imported trace, on the fake guest."""

from unittest import mock

from support.fake_guest import FakeLauncher, read
from support.logs import FLUSH, FUA, MARK, log_of

from testbed.base.cancellation import Cancellation
from testbed.base.progress import Progress
from testbed.base.slots import Slots
from testbed.capture import imported
from testbed.disk import exchange
from testbed.runner import cell as runner
from testbed.runner import kept_guest
from testbed.runner.plans import cells_of
from testbed.store.folder import RunFolder
from testbed.store.job import Job


def test_the_result_says_that_the_log_cannot_order_two_writes(tmp_path):
    writes = [(0, FUA, b"b" * 512), (0, 0, b"a" * 512), (0, FLUSH, b""), (0, MARK, "dm-log-writes-end")]
    (tmp_path / "log").write_bytes(log_of(writes))
    (tmp_path / "image").write_bytes(bytes(16384))
    exchange.import_log(tmp_path / "log", tmp_path / "image", tmp_path / "trace", 4096)
    (cell,) = cells_of({"workload": {"trace": "trace", "recover": "recover"}}, tmp_path)
    run = RunFolder(tmp_path / "run")
    run.archive("packed").parent.mkdir(parents=True)
    imported.pack(tmp_path / "trace/run.trace", run.archive("packed"))
    with (
        mock.patch.object(kept_guest, "Launcher", lambda *_: FakeLauncher({"recover": read})),
        mock.patch("os.fsync"),
    ):
        job, place = Job(cell, [], trace="packed"), run.cell(cell.name)
        result = runner.run_cell(job, run, place, Slots(), Cancellation(), Progress()).result
    assert result.verdict == "pass"
    assert any("cannot order a FUA write" in note for note in result.notes)
