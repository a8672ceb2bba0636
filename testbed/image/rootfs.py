"""A guest's userland: a recipe and a plan's packages, made into a read-only erofs image."""

import logging
import os
import re
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from testbed.base.cancellation import Cancellation
from testbed.base.processes import ToolFailed, require_tool, run_tool
from testbed.errors import BadSetting, HostError
from testbed.image import cache
from testbed.plan.tables.guest import Recipe

_log = logging.getLogger(__name__)

IMAGE = "root.erofs"

_LEFT_OUT = "^(proc|sys|dev|tmp|run|var/cache/apt|var/lib/apt/lists|usr/share/(doc|man|info|locale))/."
_HOOKS = [
    'mkdir -p "$1/lib/modules"',
    'echo testbed > "$1/etc/hostname"; rm -f "$1/etc/resolv.conf"',
    r'printf "127.0.0.1 localhost testbed\n::1 localhost\n" > "$1/etc/hosts"',
    f'mkfs.erofs --quiet -x-1 --exclude-regex="{_LEFT_OUT}" "$1/tmp/{IMAGE}" "$1"',
    f"download /tmp/{IMAGE} {IMAGE}",
    "download /var/lib/dpkg/status status",
]


def obtain(recipe: Recipe, packages: Sequence[str], cancellation: Cancellation) -> cache.Entry:
    wanted = sorted({*recipe.packages, *packages})
    extra = sorted(set(packages) - set(recipe.packages))
    label = f"{recipe.suite} image" + (f" with {', '.join(extra)}" if extra else "")

    def build(folder: Path) -> dict[str, Any]:
        _log.info(f"building the {label} (once; about a minute)")
        _bootstrap(recipe, wanted, folder, cancellation)
        status = (folder / "status").read_text("utf-8")
        (folder / "status").unlink()
        versions = dict(re.findall(r"^Package: (\S+)\n(?:.+\n)*?Version: (\S+)", status, re.MULTILINE))
        # The version of `python3` itself may lag behind that of the interpreter which it depends on.
        series = ".".join(versions.get("python3", "").split(".")[:2])
        return {
            "packages": {name: versions.get(name, "") for name in (p.split("=")[0] for p in wanted)},
            "python": versions.get(f"python{series}-minimal"),
            "glibc": versions.get("libc6"),
        }

    key = {"suite": recipe.suite, "sources": recipe.sources, "packages": wanted, "hooks": _HOOKS}
    return cache.obtain("root", key, label, build, cancellation)


def can_unshare() -> bool:
    """Whether mmdebstrap can have namespaces: as root a mount namespace, else one with subordinate ids."""
    probe = ["unshare", "--mount"] if os.geteuid() == 0 else ["unshare", "--map-auto", "--map-root-user"]
    try:
        return subprocess.run([*probe, "true"], capture_output=True, timeout=30).returncode == 0
    except (OSError, subprocess.TimeoutExpired):
        return False


def _bootstrap(recipe: Recipe, packages: list[str], folder: Path, cancellation: Cancellation) -> None:
    tools = os.path.dirname(require_tool("mkfs.erofs"))
    unshares = can_unshare()
    if not unshares and os.geteuid() != 0:
        raise HostError(
            "building an image needs root or subordinate ids, and this user has neither. "
            "`testbed doctor` says how to get them; or use `testbed image import`."
        )
    command = [
        "mmdebstrap",
        f"--mode={'unshare' if unshares else 'root'}",
        "--variant=essential",
        "--architectures=amd64",
        "--format=null",
        f"--include={','.join(packages)}",
        *(f"--customize-hook={hook}" for hook in _HOOKS),
        recipe.suite,
        os.devnull,
        *recipe.sources,
    ]
    # The build's users must reach its temporary folder, and its hooks cannot quote odd paths.
    environment = {"TMPDIR": "/var/tmp", "PATH": f"{tools}:{os.environ.get('PATH', '')}:/usr/sbin:/sbin"}
    try:
        run_tool(command, cancellation, cwd=folder, environment=environment)
    except ToolFailed as failure:
        if unknown := re.search(r"Unable to locate package (\S+)|Package '(\S+)' has no inst", str(failure)):
            raise BadSetting(
                "guest.packages",
                f"{recipe.suite} has no package {unknown[1] or unknown[2]!r}. Check its name.",
            ) from None
        raise HostError(
            f"cannot build the image; check the network and the recipe's sources. {failure}"
        ) from None
