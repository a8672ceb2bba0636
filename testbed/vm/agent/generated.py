"""The host's end of images/agent/generated.py, which describes these two requests."""

from collections.abc import Sequence
from typing import Any

from testbed.vm.agent.channel import Request


class Generated:
    """Runs a generated workload on the mounted disk, and examines what a crash left of it."""

    def __init__(self, request: Request) -> None:
        self._request = request

    def run_calls(self, lines: Sequence[tuple[str, bool]], looks: bool, seconds: float) -> dict[str, Any]:
        return self._request("run_calls", seconds, lines=lines, looks=looks)

    def examine(self, removes: bool, seconds: float) -> bytes:
        return bytes(self._request("examine", seconds, removes=removes)["blob"])
