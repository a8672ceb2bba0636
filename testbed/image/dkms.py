"""Kernel modules that Linux lacks, built with DKMS from a Debian package. ZFS has such."""

import logging
import shlex
from pathlib import Path
from typing import Any

from testbed.base.cancellation import Cancellation
from testbed.base.processes import ToolFailed
from testbed.errors import BadSetting
from testbed.image import cache, rootfs
from testbed.plan.tables.guest import Recipe

_log = logging.getLogger(__name__)

ARCHIVE = "modules.tar"

# Installing the package builds its modules for each kernel that has headers.
_HOOKS = [
    f'tar -cf "$1/tmp/{ARCHIVE}" -C "$1"/lib/modules/RELEASE updates',
    f"download /tmp/{ARCHIVE} {ARCHIVE}",
]


def obtain(recipe: Recipe, package: str, release: str, cancellation: Cancellation) -> cache.Entry:
    """Its archive has them under `updates/`."""

    def build(folder: Path) -> dict[str, Any]:
        _log.info(f"building {package} for Linux {release} (once; it may take a quarter of an hour)")
        hooks = [hook.replace("RELEASE", shlex.quote(release)) for hook in _HOOKS]
        try:
            rootfs.bootstrap(recipe, [package, f"linux-headers-{release}"], hooks, folder, cancellation)
        except (ToolFailed, BadSetting) as failure:
            raise BadSetting(
                "matrix.filesystem",
                f"{recipe.suite}'s {package} cannot be built for Linux {release}. Use the image's default kernel, "
                f"or a newer image, such as debian-13.\n{failure}",
            ) from None
        return {}

    key = {"sources": recipe.sources, "dkms": package, "release": release, "hooks": _HOOKS}
    return cache.obtain("kernel", key, f"{package} for Linux {release}", build, cancellation)
