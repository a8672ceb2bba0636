"""A throwaway Debian system in a folder, which stands in for a user's host. It needs root."""

import os
import re
import shutil
import ssl
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import click

from benchmark.rig import children_seconds
from testbed.base.cancellation import Cancellation
from testbed.image import rootfs

CHECKOUT = "/srv/testbed"

_REPOSITORY = Path(__file__).parent.parent
_CERTIFICATES = "/etc/host-certificates.pem"
# Not chroot, inside which the kernel refuses user namespaces. The mounts and processes end with the command.
_ENTER = """
set -e
mount --bind "$0" "$0"; cd "$0"
mount -t proc proc proc; mount --rbind /sys sys; mount --rbind /dev dev
pivot_root . mnt; umount -l /mnt
set +e; "$@"
"""


@dataclass(frozen=True)
class Cost:
    """What one command took, with all its children."""

    status: int
    seconds: float
    cpu_seconds: float


class Tree:
    """Debian's essential packages and apt, with this host's way to the network."""

    def __init__(self, folder: Path, suite: str, packages: Sequence[str]) -> None:
        self.folder = folder
        sources = [
            f"deb http://deb.debian.org/debian {suite} main",
            f"deb http://deb.debian.org/debian-security {suite}-security main",
        ]
        options = ["--quiet", "--variant=minbase", *(f"--include={name}" for name in packages)]
        with rootfs.keyring_option(sources, Cancellation()) as keys:
            subprocess.run(["mmdebstrap", keys, *options, suite, folder, *sources], check=True)
        settings = subprocess.check_output(["apt-config", "dump"], text=True)
        network = re.findall(r"(?mi)^Acquire::(?:https?::|Check-).*\n", settings)
        (folder / "etc/apt/apt.conf.d/99host").write_text("".join(network))
        shutil.copyfile(ssl.get_default_verify_paths().cafile, folder / _CERTIFICATES[1:])

    def check_out(self, commit: str) -> None:
        (target := self.folder / CHECKOUT[1:]).mkdir()
        archive = subprocess.check_output(["git", "-C", _REPOSITORY, "archive", commit])
        subprocess.run(["tar", "-xC", target], input=archive, check=True)

    def run(self, line: str, user: str = "root") -> Cost:
        """Run a shell line in the checkout. Its output goes to stderr, each line with its time."""
        variables = {k: v for k, v in os.environ.items() if re.fullmatch(r"(?i)\w+_proxy|PIP_INDEX_URL", k)}
        variables |= {"PATH": "/usr/sbin:/usr/bin:/sbin:/bin", "LANG": "C.UTF-8", "PIP_CERT": _CERTIFICATES}
        words = ["unshare", "--mount", "--pid", "--kill-child", "sh", "-c", _ENTER, str(self.folder)]
        words += ["runuser", "-u", user, "--", "sh", "-c", f"cd {CHECKOUT} && {line}"]
        click.echo(f"{user}$ {line}", err=True)
        started, spent = time.monotonic(), children_seconds()
        with subprocess.Popen(
            words, env=variables, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
        ) as process:
            for printed in process.stdout or ():
                click.echo(b"%6.1f  %s" % (time.monotonic() - started, printed), err=True, nl=False)
        return Cost(process.returncode, time.monotonic() - started, children_seconds() - spent)


@contextmanager
def scratch() -> Iterator[Path]:
    if os.geteuid() != 0:
        sys.exit("this makes a Debian system in a folder, which needs root. Run it with sudo.")
    with tempfile.TemporaryDirectory(prefix="testbed-host-", dir="/var/tmp") as folder:
        yield Path(folder)


def resolved(context: click.Context, parameter: click.Parameter, commit: str) -> str:
    """A click callback, so that a misspelt commit is refused before any tree is made."""
    words = ["git", "-C", str(_REPOSITORY), "rev-parse", "-q", "--verify", "--short", f"{commit}^{{commit}}"]
    if found := subprocess.run(words, stdout=subprocess.PIPE, text=True).stdout.strip():
        return found
    raise click.BadParameter(f"{commit!r} is not a commit. See `git log`.")
