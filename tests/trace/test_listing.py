"""`testbed trace show`."""

from support.exchanging import A, B, captured

from testbed.trace.marks import Mark


def test_show_prints_a_timeline_that_cannot_drive_a_terminal(cli, tmp_path):
    def fill(trace):
        trace.write(4096, A + B)
        trace.mark(Mark("ack", "key", "\x1b[2J"))
        trace.flush()
        trace.zero(0, 4096, fua=True, trim=True)

    captured(tmp_path / "cell", fill)
    rows = [line.split(maxsplit=2) for line in cli("trace", "show", "cell").stdout.splitlines()[4:]]
    assert [(cut, event) for cut, _, event in rows] == [
        ("1", "write sectors 1-2, 8,192 bytes"),
        ("2", r"ack key \x1b[2J  (1 write unflushed)"),
        ("3", "flush of 1 write"),
        ("4", "trim sector 0, 4,096 bytes, FUA"),
    ]
