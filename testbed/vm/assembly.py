"""Putting one volume's layers together in a guest, and taking them apart."""

from collections.abc import Callable, Mapping, Sequence

from testbed.base import limits, text
from testbed.errors import Inconclusive
from testbed.layers.layer import Layer
from testbed.plan.tables.disks import Volume
from testbed.vm.agent.channel import Request

_NOT_FOUND = 127


class ScriptFailed(Exception):
    """A layer's tool has refused. The message has what it said."""


class Assembly:
    """`devices` are the paths of the volume's disks in the guest. Each script gets the `variables`."""

    def __init__(
        self,
        request: Request,
        number: int,
        volume: Volume,
        devices: Sequence[str],
        variables: Mapping[str, str],
    ) -> None:
        self.number = number
        self.volume = volume
        self._request = request
        self._devices = devices
        self._variables = {**variables, "OPTIONS": volume.filesystem.mkfs}
        self._attached: list[tuple[Layer, dict[str, str]]] = []  # each with its variables, from the bottom up

    @property
    def is_attached(self) -> bool:
        return bool(self._attached)

    def create(self, seconds: float) -> str:
        """On empty disks. Returns the device for mkfs."""
        filesystem = self.volume.filesystem

        def make(layer: Layer, own: dict[str, str]) -> None:
            self._create(layer, own, seconds)
            # With no mkfs, the top of the stack is the filesystem itself.
            if filesystem.mkfs_command or layer != filesystem.stack[-1]:
                self._attach(layer, own, seconds)

        return self._assemble(make)

    def attach(self, seconds: float, missing: int | None, hold_timers: bool = False) -> str:
        """Returns what is to be mounted. `missing` chooses the member that a degraded RAID lacks."""
        is_degraded = self.volume.filesystem.degraded
        variables = {"HOLDS_TIMERS": "yes" * hold_timers, "DEGRADED": "yes" * is_degraded}
        return self._assemble(
            lambda layer, own: self._attach(layer, variables | own, seconds), missing if is_degraded else None
        )

    def detach(self, seconds: float) -> str:
        """Returns what the tools have said, if one failed. That matters only if a disk then stays in use."""
        said = ""
        while self._attached:
            said += self._try_to_detach(*self._attached.pop(), seconds)
        return said

    def shell(self, script: str, variables: Mapping[str, str], seconds: float) -> tuple[int, str]:
        """Returns its status, and the end of its output."""
        environment = {**self._variables, **variables}
        reply = self._request("script", seconds, volume=self.number, script=script, environment=environment)
        status = reply.get("status")
        return status if isinstance(status, int) else -1, text.tail(str(reply.get("output")))

    def _assemble(self, make: Callable[[Layer, dict[str, str]], None], missing: int | None = None) -> str:
        """Call `make` for each use of a layer, from the bottom up, with its variables. Returns the top device."""
        devices, count = list(self._devices), 0
        for layer in self.volume.filesystem.stack:
            groups = [
                devices[first : first + layer.members] for first in range(0, len(devices), layer.members)
            ]
            if layer.members > 1 and missing is not None:
                del groups[0][missing % layer.members]
                missing = None
            devices = []
            for group in groups:
                number = self.number + limits.DISKS * count
                name, count = f"testbed{number}", count + 1
                make(layer, {"DISKS": " ".join(group), "NAME": name, "NUMBER": str(number)})
                devices.append(layer.device.format(name=name, number=number))
        return devices[0]

    def _attach(self, layer: Layer, variables: dict[str, str], seconds: float) -> None:
        self._attached.append((layer, variables))
        self._run(layer, "attach", variables, seconds)

    def _create(self, layer: Layer, variables: dict[str, str], seconds: float) -> None:
        try:
            self._run(layer, "create", variables, seconds)
        finally:
            if layer.create_attaches:
                self._try_to_detach(layer, variables, seconds)

    def _try_to_detach(self, layer: Layer, variables: dict[str, str], seconds: float) -> str:
        try:
            self._run(layer, "detach", variables, seconds)
        except ScriptFailed as failure:
            return f"{failure}\n"
        return ""

    def _run(self, layer: Layer, script: str, variables: dict[str, str], seconds: float) -> None:
        status, output = self.shell(getattr(layer, script), variables, seconds)
        if status == _NOT_FOUND:  # that is no fault of the disk's
            raise Inconclusive(f"the guest lacks a tool for {layer.name}. Install it in the image.\n{output}")
        if status != 0:
            what = "does not assemble" if script == "attach" else f"cannot be {script.rstrip('e')}ed"
            raise ScriptFailed(f"{layer.name} {what} (status {status}):\n{output}")
