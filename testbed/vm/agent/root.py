"""The root in which a guest's commands run, and the files that are uploaded for them."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from testbed.base import limits, text
from testbed.errors import Inconclusive
from testbed.vm.agent.channel import Request
from testbed.vm.machine import HOST_TAG

_COMPILE_SECONDS = 600
_MODULE_BYTES = 8 * limits.MiB
_HOST_ROOT = "/run/testbed/host"
_CONTAINER_ROOT = "/run/testbed/container"
_HOST_OPTIONS = "ro,trans=virtio,version=9p2000.L,cache=loose,msize=262144,X-mount.mkdir"


class Root:
    """What commands see as their root: the guest's own, until another is entered. `memory` is the guest's."""

    bytecode_tag: str  # of the agent's Python

    def __init__(
        self, request: Request, tool: Callable[[Sequence[str]], tuple[int, str]], memory: int
    ) -> None:
        self._request = request
        self._tool = tool
        self._memory = memory
        self.path = "/"
        self.environment: dict[str, str] = {}  # a container image's

    def enter_host(self, kernel: str) -> None:
        """Make the host's root the root of later commands. A guest cannot be saved after this."""
        status, output = self._tool(["mount", "-t", "9p", "-o", _HOST_OPTIONS, HOST_TAG, _HOST_ROOT])
        if status != 0:
            raise Inconclusive(
                f"the guest cannot mount the host's root. Kernel {kernel} needs CONFIG_9P_FS "
                f"and CONFIG_NET_9P_VIRTIO.\n{output}"
            )
        self.path = _HOST_ROOT

    def enter_container(self, environment: Mapping[str, str]) -> None:
        """Make the third drive the root of later commands, and give them these variables."""
        self._request("enter_container")
        self.path = _CONTAINER_ROOT
        self.environment = {**environment, "TESTBED_PYTHON": "/run/testbed/python3"}
        if "PATH" in environment:  # `mark` and `sh` must be found
            folders = [*environment["PATH"].split(":"), "/usr/bin", "/bin"]
            self.environment["PATH"] = ":".join(dict.fromkeys(folders))

    def speed_up_mark(self, program: bytes) -> None:
        """Put the program of images/mark.c in front of `mark`."""
        self._request("speed_up_mark", blob=program, root=self.path)

    def upload(self, archive: Path) -> None:
        if archive.stat().st_size > self._memory // 3:
            raise Inconclusive(
                "the plan's files take over a third of the guest's memory. Raise [guest] memory."
            )
        with archive.open("rb") as file:
            while chunk := file.read(limits.MiB):
                self._request("upload", blob=chunk)
        if (reply := self._request("upload")).get("status") != 0:
            raise Inconclusive(
                f"the guest cannot unpack the plan's files:\n{text.tail(str(reply.get('output')))}"
            )

    def compile(self, path: str, source: bytes) -> bytes:
        """A module's .pyc file, from the agent's Python; or nothing, if that cannot compile it."""
        if len(source) > _MODULE_BYTES:
            return b""
        self._request("compile", _COMPILE_SECONDS, source, path=path)
        made = b""
        while chunk := self._request("bytecode")["blob"]:
            if len(made := made + chunk) > 8 * _MODULE_BYTES:
                return b""
        return made
