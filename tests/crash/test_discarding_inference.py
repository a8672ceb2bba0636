"""What survives when inference is discarded. The fake guest stages the moment."""

from support.cells import run_faked
from support.fake_guest import FakeLauncher


def test_a_loss_that_was_only_inferred_is_not_forgotten(tmp_path):
    def run(disk):
        def write(*sectors):
            for sector, byte in sectors:
                disk.write(sector * 512, bytes([byte]) * 512)
            disk.flush()

        write((2, 9))
        write((2, 0))
        # The noise keeps the audit's sample away from the one state that loses the record, which is not a basic one.
        for byte in range(2, 200):
            write((1, byte))
        write((0, 1), (1, 1))
        yield "ack key"
        write((0, 0), (0, 1))

    def recover(disk):
        """It prints junk on one early state, and other junk in each fresh guest."""
        if disk.read(1024, 512)[0]:
            yield b"junk %d\n" % launcher.started
        if disk.read(0, 512)[0]:
            yield b"key\n"

    launcher = FakeLauncher({"run": run, "recover": recover}, sector=512)
    result = run_faked(
        tmp_path, launcher, gate={"promises": "durable"}, crash={"checks": 0, "schedules": "quiet"}
    ).result()
    assert (result.coverage.inference, result.verdict) == ("discarded", "fail")
