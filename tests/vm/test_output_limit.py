import pytest

from testbed.base import limits
from testbed.errors import Inconclusive
from testbed.judge.evidence import Evidence, Observation
from testbed.vm.agent.command import Command, Running


class Printing:
    """An agent whose command prints so many mebibytes, and exits."""

    def __init__(self, mebibytes):
        self.messages = [({"event": "exit", "status": 0}, b"")]
        self.messages += [({"event": "stderr"}, b"\n".rjust(1024, b"x") * 1024)] * mebibytes

    def send(self, message, blob=b""):
        pass

    def receive(self, deadline):
        return self.messages.pop()


def test_a_command_may_print_up_to_the_limit_and_no_more():
    def run(mebibytes):
        return Running(Printing(mebibytes), Command("yes"), "/", lambda: 0).wait(600)

    assert run(limits.LOG_BYTES >> 20)
    with pytest.raises(Inconclusive, match="printed over 256 MiB"):
        run((limits.LOG_BYTES >> 20) + 1)


def test_outputs_that_all_differ_cannot_fill_the_host():
    evidence, value = Evidence("replay"), "v" * limits.OUTPUT_BYTES
    for _ in range(200):
        assert evidence.number(Observation(records=(("same", value),))) == 0
    with pytest.raises(Inconclusive, match="over 2 GiB in all"):
        for key in range(200):
            evidence.number(Observation(records=((str(key), value),)))
