"""Running machines under libvirt, as transient domains.

With no `uri` its QEMU driver runs inside this process, in a folder of its own, so there is no daemon to
start or to leave behind. With one, the daemon destroys our domains when our connection ends.
"""

import atexit
import json
import os
import threading
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

# Read on import. Below this level, the embedded driver's log would fill the user's terminal.
os.environ.setdefault("LIBVIRT_DEBUG", "4")

import libvirt
import libvirt_qemu  # type: ignore[import-untyped, import-not-found, unused-ignore]

from testbed.base import text
from testbed.base.processes import ProcessScope
from testbed.errors import GuestLost, HostError
from testbed.vm.hypervisor import domain_xml
from testbed.vm.machine import Machine

_MIN_VERSION = 8_005_000  # <qemu:override> came in 8.2, but crashed the driver until 8.5
# As root, the driver would otherwise want a log daemon, change files' owners, and make cgroups.
_SETTINGS = """
stdio_handler = "file"
user = "+{user}"
group = "+{group}"
dynamic_ownership = 0
remember_owner = 0
security_driver = "none"
cgroup_controllers = []
namespaces = []
"""

_connections: dict[str | None, "Libvirt"] = {}
_connecting = threading.Lock()


def connect(uri: str | None) -> "Libvirt":
    """Return the connection that all guests share, since a process can embed the driver only once."""
    with _connecting:
        if uri not in _connections or not _connections[uri].is_alive:
            _connections[uri] = Libvirt(uri)
        return _connections[uri]


@cache
def _start_events() -> None:
    def loop() -> None:
        while True:
            libvirt.virEventRunDefaultImpl()

    libvirt.registerErrorHandler(lambda *_: None, None)  # or libvirt prints each error that it raises
    libvirt.virEventRegisterDefaultImpl()
    threading.Thread(target=loop, name="libvirt", daemon=True).start()


@cache
def _embedded_root() -> Path:
    scope = ProcessScope()  # which also ends the QEMUs that the driver has started
    atexit.register(scope.close)
    (scope.folder / "etc").mkdir()
    (scope.folder / "etc/qemu.conf").write_text(_SETTINGS.format(user=os.geteuid(), group=os.getegid()))
    return scope.folder


class Libvirt:
    """The hypervisor that starts machines through one libvirt connection."""

    def __init__(self, uri: str | None) -> None:
        _start_events()
        self._root = None if uri else _embedded_root()
        try:
            self._connection = libvirt.open(uri or f"qemu:///embed?root={self._root}")
            release = self._connection.getLibVersion()
            self._version = f"libvirt {release}, QEMU {self._connection.getVersion()}"
            host = ElementTree.fromstring(self._connection.getCapabilities())
        except libvirt.libvirtError as error:
            if uri:
                raise HostError(
                    f"cannot use libvirt at {uri}: {error}. Start its daemon, or remove [guest] uri."
                ) from None
            raise HostError(f"cannot start libvirt's QEMU driver: {error}. Run `testbed doctor`.") from None
        if release < _MIN_VERSION:
            raise HostError('this libvirt is older than 8.5. Upgrade it, or use hypervisor = "qemu".')
        self._security = [str(model.text) for model in host.iterfind("host/secmodel/model")]

    @property
    def is_alive(self) -> bool:
        return bool(self._connection.isAlive())

    def version(self) -> str:
        return self._version

    def start(self, machine: Machine, scope: ProcessScope, incoming: Path | None) -> "LibvirtVm":
        xml = domain_xml.describe(machine, scope.folder, incoming, self._security)
        flags = 0 if self._root else libvirt.VIR_DOMAIN_START_AUTODESTROY
        try:
            domain = self._connection.createXML(xml, flags)
        except libvirt.libvirtError as error:
            raise GuestLost(f"libvirt could not start the guest: {text.tail(str(error))}") from None
        return LibvirtVm(domain, self._root and self._root / f"log/qemu/{scope.folder.name}.log")


class LibvirtVm:
    """A machine that runs as a libvirt domain."""

    def __init__(self, domain: Any, log: Path | None) -> None:
        self._domain, self._log = domain, log

    def failure(self) -> str | None:
        try:
            if self._domain.isActive():
                return None
        except libvirt.libvirtError as error:
            if error.get_error_code() != libvirt.VIR_ERR_NO_DOMAIN:
                return f"libvirt lost the guest: {error}."
        log = text.decode(self._log.read_bytes()) if self._log and self._log.exists() else ""
        return f"libvirt's domain {self._domain.name()} has ended. {text.tail(log, 3)}".strip()

    def reset(self) -> None:
        try:
            self._domain.reset()
        except libvirt.libvirtError as error:
            raise GuestLost(f"libvirt could not reset the guest: {error}") from None

    def ask(self, command: str, arguments: dict[str, Any] | None = None) -> Any:
        request = json.dumps({"execute": command, "arguments": arguments or {}})
        try:
            reply = json.loads(libvirt_qemu.qemuMonitorCommand(self._domain, request, 0))
        except libvirt.libvirtError as error:
            raise GuestLost(self.failure() or f"libvirt could not pass on {command}: {error}") from None
        if "error" in reply:
            raise GuestLost(f"QEMU refused {command}: {reply['error'].get('desc')}")
        return reply["return"]

    def destroy(self) -> None:
        with suppress(libvirt.libvirtError):  # it is gone already
            self._domain.destroy()
        if self._log:
            self._log.unlink(missing_ok=True)
