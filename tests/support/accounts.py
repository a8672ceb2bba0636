"""Running the testbed as an ordinary user, and seeing what a run leaves behind."""

import os
import pwd
import shutil
import site
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

from support.driving import ROOT, Testbed
from support.watching import until

from testbed.base.cancellation import Cancellation
from testbed.base.processes import require_tool
from testbed.image import cache
from testbed.runner import plans
from testbed.vm import systems


class Account(Testbed):
    """The testbed in a home of its own. Root drops to `nobody` if `ordinary`; anyone else is so already."""

    def __init__(self, home, ordinary):
        super().__init__(home)
        self.scratch = home / "tmp"
        self.scratch.mkdir()
        self.environment["TMPDIR"] = str(self.scratch)
        self.identity, self.uid = {}, os.geteuid()
        if ordinary and os.geteuid() == 0:
            self._drop(pwd.getpwnam("nobody"))

    def _drop(self, user):
        """That user may not be able to reach the checkout or the cache, so it gets copies."""
        for name in ("testbed", "clients", "images", "journals", "plans"):
            _mirror(ROOT / name, self.folder / "code" / name)
        _mirror(site.getsitepackages()[0], self.folder / "site")
        copy_images(self.folder / "cache")
        for folder, _, _ in os.walk(self.folder):
            os.chown(folder, user.pw_uid, user.pw_gid)
        self.uid = user.pw_uid
        self.program[0] = os.path.realpath(sys.executable)
        self.identity = {"user": user.pw_uid, "group": user.pw_gid, "extra_groups": []}
        self.environment = {
            "PATH": os.defpath,
            "HOME": str(self.folder),
            "TMPDIR": str(self.scratch),
            "TESTBED_CACHE": str(self.folder / "cache"),
            "PYTHONPATH": f"{self.folder}/code:{self.folder}/site",
        }

    def start(self, *words, **options):
        return super().start(*words, **options, **self.identity)

    def qemus(self):
        """The user of each QEMU that this account's runs have started, by process id."""
        found = {}
        for process in Path("/proc").glob("[0-9]*"):
            with suppress(OSError):
                words = (process / "cmdline").read_bytes()
                if b"qemu-system" in words.split(b"\0")[0] and bytes(self.scratch) in words:
                    found[int(process.name)] = process.stat().st_uid
        return found

    def leftovers(self):
        return [*self.qemus(), *self.scratch.glob("testbed-*")]

    @contextmanager
    def session_daemon(self):
        """A libvirtd of this account's, apart from any other. Yields its URI."""
        places = {f"XDG_{kind}": self.folder / "xdg" for kind in ("RUNTIME_DIR", "CONFIG_HOME", "CACHE_HOME")}
        # Or it would start a log daemon, which outlives it.
        self.write("xdg/libvirt/qemu.conf", 'stdio_handler = "file"\n')
        for folder in ("xdg", "xdg/libvirt"):
            os.chown(self.folder / folder, self.uid, -1)
        environment = {**self.environment, **places}
        with subprocess.Popen([require_tool("libvirtd")], env=environment, **self.identity) as daemon:
            try:
                socket = self.folder / "xdg/libvirt/libvirt-sock"
                until(socket.exists, daemon)
                yield f"qemu+unix:///session?socket={socket}"
            finally:
                daemon.terminate()

    def domains(self, uri):
        words = [require_tool("virsh"), "-c", uri, "list", "--all", "--name"]
        return subprocess.check_output(words, env=self.environment, text=True, **self.identity).split()


def copy_images(target):
    """Fill another cache with the quickstart's."""
    for entry in systems.images(plans.load("quickstart").cells[0], Cancellation()):
        _mirror(entry.folder, target / entry.folder.relative_to(cache.root()))


def _mirror(source, target):
    def link(one, other):
        if os.stat(one).st_mode & 0o004:
            with suppress(OSError):
                return os.link(one, other)
        shutil.copyfile(one, other)
        return os.chmod(other, 0o644)

    shutil.copytree(source, target, copy_function=link)
