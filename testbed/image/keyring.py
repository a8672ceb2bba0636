"""The keys that a recipe's sources are checked with: those that the host's apt trusts, and Debian's.

Ubuntu's apt trusts no key of Debian's, and its `debian-archive-keyring` may be older than a recipe's suite. But
each Debian release is signed with keys of its own time, and comes to carry the keys of the next. So old keys
lead to new ones, and apt checks every step. Nothing is added to what the host itself trusts.
"""

import logging
import re
import shlex
import shutil
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from pathlib import Path

from testbed.base.cancellation import Cancellation
from testbed.base.processes import ProcessScope, ToolFailed, run_tool
from testbed.errors import HostError
from testbed.image.apt import Apt

_log = logging.getLogger(__name__)

PACKAGE = "debian-archive-keyring"
DEBIAN = Path(f"/usr/share/keyrings/{PACKAGE}.gpg")
HOW_TO_UPDATE = (
    f"download the newest {PACKAGE} .deb over https from a Debian mirror's pool/main/d/{PACKAGE}, "
    "and install it with `sudo dpkg -i`"
)

_RELEASES = ("oldoldstable", "oldstable", "stable")  # a mirror's own names for them, the oldest first
_SOURCE = re.compile(r"deb\s+(?:\[(?P<options>[^]]*)\]\s*)?(?P<mirror>\S+)")
_REFUSAL = re.compile(r"^E: The repository '(\S+ \S+).*' is not signed", re.MULTILINE)


class Untrusted(HostError):
    """No key that this host has, or can verify, signs one of the sources."""


def gather(sources: Sequence[str], folder: Path, cancellation: Cancellation) -> Path:
    """A new folder in `folder`, which any user may read, with keys that apt accepts each source by."""
    keys = folder / "keys"
    keys.mkdir()
    keys.chmod(0o755)
    for number, key in enumerate([*_trusted_by_host(cancellation), DEBIAN]):
        with suppress(OSError):  # apt, too, passes over a key that it cannot read
            _add(key, keys / f"{number}-{key.name}")
    if not (refusal := _refusal(sources, keys, cancellation)):
        return keys
    _log.info("this host lacks a key for the image's sources; looking for it in Debian's earlier releases")
    for source in _earlier_releases(sources):
        if _fetch_keys(source, keys, cancellation) and not (refusal := _refusal(sources, keys, cancellation)):
            return keys
    step = HOW_TO_UPDATE if DEBIAN.exists() else f"run `testbed doctor --install`, which installs {PACKAGE}"
    raise Untrusted(
        f"no key on this host verifies {' or '.join(_REFUSAL.findall(refusal))}. For Debian's own archive, "
        f"{step}. For any other, put [signed-by=/path/to/its/key.gpg] after `deb` in the recipe. "
        f"Or use `testbed image import`. {refusal}"
    )


def knows(suite: str) -> bool:
    """Whether the host has Debian's keys for this suite, going by their names. It needs no network."""
    try:
        return f"/{suite})".encode() in DEBIAN.read_bytes()
    except OSError:
        return False


def _trusted_by_host(cancellation: Cancellation) -> list[Path]:
    printed = run_tool(["apt-config", "shell", "FOLDER", "Dir::Etc::TrustedParts/d"], cancellation)
    found = re.search(r"^FOLDER=(.*)", printed, re.MULTILINE)
    return sorted(Path(shlex.split(found[1])[0]).glob("*")) if found else []


def _add(key: Path, target: Path) -> None:
    shutil.copyfile(key, target)
    target.chmod(0o644)


def _refusal(sources: Sequence[str], keys: Path, cancellation: Cancellation) -> str | None:
    """What apt says, if it refuses a source for its signature."""
    with closing(ProcessScope()) as scope:
        try:
            Apt(sources, keys, scope.folder, cancellation, signatures_only=True)
        except ToolFailed as failure:
            if _REFUSAL.search(str(failure)):
                return str(failure)
            raise HostError(
                f"cannot read the image's sources; check the network and the recipe. {failure}"
            ) from None
    return None


def _earlier_releases(sources: Sequence[str]) -> Iterator[str]:
    """On the recipe's own mirrors, with none of its options: `trusted=yes` must not apply to keys."""
    parsed = filter(None, (_SOURCE.match(source.strip()) for source in sources))
    for mirror in dict.fromkeys(s["mirror"] for s in parsed if "signed-by" not in (s["options"] or "")):
        yield from (f"deb {mirror} {release} main" for release in _RELEASES)


def _fetch_keys(source: str, keys: Path, cancellation: Cancellation) -> bool:
    """Add a release's keyring to `keys`, if those verify that release."""
    with closing(ProcessScope()) as scope:
        try:
            Apt([source], keys, scope.folder / "apt", cancellation).unpack([PACKAGE], scope.folder / "tree")
        except ToolFailed:
            return False
        # From Debian 13 on, the .gpg file is a link to a .pgp file.
        found = [
            path
            for path in scope.folder.glob(f"tree/usr/share/keyrings/{PACKAGE}.*")
            if not path.is_symlink()
        ]
        for path in found:
            _add(path, keys / f"{len(list(keys.iterdir()))}-fetched.gpg")
        return bool(found)
