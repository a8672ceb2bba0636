"""A container image, made into a read-only erofs image. skopeo reads it, and umoci applies its layers."""

import hashlib
import json
import logging
import lzma
import os
import re
import shutil
import tarfile
import zlib
from contextlib import closing, suppress
from functools import cache as remembered
from functools import partial
from pathlib import Path
from typing import Any

from testbed.base.cancellation import Cancellation
from testbed.base.files import sha256
from testbed.base.limits import MiB
from testbed.base.processes import ProcessScope, ToolFailed, require_tool, run_tool
from testbed.errors import BadSetting, HostError
from testbed.image import cache, rootfs
from testbed.plan.tables.guest import REGISTRY_PREFIX

_log = logging.getLogger(__name__)

_KEY = "guest.image"
_PLATFORM = ("--override-os=linux", "--override-arch=amd64")
_LOOPBACK = re.compile(r"(localhost|127(\.\d+){3}|\[::1\])(:\d+)?/")
_IN_A_LAYOUT = re.compile(r"oci-layout|index\.json|blobs/[a-z0-9]+/[0-9a-f]{32,128}")
_NO_SHELL = "it has no /bin/sh, which runs the plan's commands. Add one, such as busybox."
_NO_SHELL_STATUS = "the image has no shell"
# It may run as another user, who cannot reach our folders: so the layers come in as a tar file on standard input,
# and the result leaves on standard output.
_UNPACK = f"""
set -e
work=$(mktemp -d /var/tmp/testbed-image-XXXXXX)
trap 'rm -rf "$work"' EXIT
trap 'exit 1' TERM
cd "$work"
mkdir layers
tar -x --no-same-owner -C layers
"$1" raw unpack --image layers:image root >&2
shell=root/$(readlink root/bin || echo bin)/sh  # an absolute link must not be followed on the host
[ -e "$shell" ] || [ -L "$shell" ] || {{ echo "{_NO_SHELL_STATUS}" >&2; exit 1; }}
"$2" --quiet image root >&2
cat image
"""


def obtain(image: str, cancellation: Cancellation) -> cache.Entry:
    """`image` is `docker://NAME`, or the path of an archive or a folder. The facts have `Env` and `Volumes`."""
    label = f"container image {image if image.startswith(REGISTRY_PREFIX) else os.path.basename(image)}"

    def build(folder: Path) -> dict[str, Any]:
        _log.info(f"unpacking the {label} (once)")
        if os.path.isdir(image) and not _is_layout(image):
            _from_folder(Path(image), folder / rootfs.IMAGE, cancellation)
            return {"environment": {}, "volumes": []}
        return _from_layers(image, folder, cancellation)

    key = {"content": _content_digest(image, cancellation), "unpack": _UNPACK, "facts": 2}
    return cache.obtain("container", key, label, build, cancellation)


@remembered
def _content_digest(image: str, cancellation: Cancellation) -> str:
    """Remembered for one run, so that all its cells get the same image."""
    if image.startswith(REGISTRY_PREFIX):
        if pinned := re.search(r"@(sha256:[0-9a-f]{64})$", image):
            return pinned[1]
        manifest = _skopeo(["inspect", "--raw", *_without_tls(image, "--tls-verify"), image], cancellation)
        return hashlib.sha256(manifest.encode()).hexdigest()
    try:
        return _listing_digest(image) if os.path.isdir(image) else sha256(Path(image))
    except OSError as error:
        raise BadSetting(
            _KEY, f"cannot read {error.filename}: {error.strerror}. Check the path and its permissions."
        ) from None


def _listing_digest(root: str) -> str:
    """Any change to a file gives it a new ctime, so no file has to be read."""

    def refuse(error: OSError) -> None:
        raise error

    digest = hashlib.sha256()
    for folder, folders, files in os.walk(root, onerror=refuse):
        folders.sort()
        for path in (os.path.join(folder, name) for name in ["", *folders, *sorted(files)]):
            status = os.lstat(path)
            digest.update(ascii((path, status.st_ino, status.st_size, status.st_ctime_ns)).encode())
    return digest.hexdigest()


def _is_layout(folder: str) -> bool:
    return os.path.isfile(os.path.join(folder, "oci-layout"))


def _from_folder(root: Path, target: Path, cancellation: Cancellation) -> None:
    _require_a_shell_for_x86(root)
    # Whoever unpacked it without being root has lost its owners, and owns it all.
    owners = ["--all-root"] if root.stat().st_uid else []
    try:
        run_tool(["mkfs.erofs", "--quiet", *owners, target, root], cancellation)
    except ToolFailed as failure:
        raise BadSetting(
            _KEY, f"cannot pack {root}. Check that this user may read all of it. {failure}"
        ) from None


def _require_a_shell_for_x86(root: Path) -> None:
    path = root
    waiting = ["bin", "sh"]
    for _ in range(200):  # links are followed as the guest will, inside the root
        if not waiting:
            break
        name = waiting.pop(0)
        if name in ("/", ".."):
            path = root if name == "/" or path == root else path.parent
        elif (path / name).is_symlink():
            waiting[:0] = (path / name).readlink().parts
        else:
            path /= name
    if waiting or not path.is_file():
        raise BadSetting(_KEY, f"{root} is not the root folder of an image: {_NO_SHELL}")
    with path.open("rb") as shell:
        header = shell.read(20)
    if header.startswith(b"\x7fELF") and header[18:] not in (b"\x3e\0", b"\x03\0"):  # x86-64, or i386
        raise BadSetting(_KEY, f"the /bin/sh of {root} is for another architecture. Give a root for amd64.")


def _from_layers(image: str, folder: Path, cancellation: Cancellation) -> dict[str, Any]:
    tools = [require_tool("umoci"), require_tool("mkfs.erofs")]
    with closing(ProcessScope()) as scope:
        # A colon in a path would be taken for the start of a tag, so skopeo gets plain names.
        (layers := folder / "layers").mkdir()
        (scope.folder / "layers").symlink_to(layers)
        source, target = _source(image, scope.folder / "given"), f"oci:{scope.folder}/layers:image"
        # umoci reads no zstd, and skopeo mislabels a layer that it leaves uncompressed.
        options = [
            *_without_tls(image, "--src-tls-verify"),
            "--dest-compress-format=gzip",
            "--dest-compress-level=1",
        ]
        _skopeo(["copy", "--quiet", "--remove-signatures", *options, source, target], cancellation)
        config = json.loads(_skopeo(["inspect", "--config", target], cancellation))
    platform = f"{config.get('os')}/{config.get('architecture')}"
    if platform not in ("linux/amd64", "linux/386"):
        raise BadSetting(
            _KEY,
            f"{image} is for {platform}, and guests are linux/amd64. Build it with --platform linux/amd64.",
        )
    line = 'tar -c -C layers . | "$@" >' + rootfs.IMAGE
    try:
        words = ["sh", "-c", line, "sh", *_as_root(), "sh", "-c", f"cd /; {_UNPACK}", "sh", *tools]
        run_tool(words, cancellation, cwd=folder)
    except ToolFailed as failure:
        raise BadSetting(_KEY, f"cannot use {image}: {_why_not_unpacked(str(failure))}") from None
    shutil.rmtree(layers)
    settings = config.get("config") or {}
    variables = (one.partition("=") for one in settings.get("Env") or [])
    environment = {name: value for name, _, value in variables if name}
    return {"environment": environment, "volumes": sorted(settings.get("Volumes") or {})}


def _why_not_unpacked(printed: str) -> str:
    if _NO_SHELL_STATUS in printed:
        return _NO_SHELL
    if found := re.search(r"lchown root(/.*): invalid argument", printed):
        return (
            f"the owner of its {found[1]} has a number beyond this user's subordinate ids. "
            "Widen the ranges in /etc/subuid and /etc/subgid, or give the image as a root folder."
        )
    return f"check that it is whole, and that /var/tmp has room. {printed}"


def _as_root() -> list[str]:
    """The words that run a command as one who may give files to other users."""
    if os.geteuid() == 0:
        return []
    if obstacle := rootfs.unshare_obstacle():
        raise HostError(
            f"keeping the owners of a container image's files needs subordinate ids, and this user can use none "
            f"({obstacle}). `testbed doctor` says what to do; or give the image as a root folder."
        )
    return [require_tool("mmdebstrap"), "--unshare-helper"]


def _source(image: str, plain: Path) -> str:
    """The image, as skopeo names it. It is put at the path `plain`, uncompressed."""
    if image.startswith(REGISTRY_PREFIX):
        return _in_registry(image)
    if os.path.isdir(image):
        plain.symlink_to(image)
        return f"oci:{plain}"
    try:
        with tarfile.open(image) as archive:
            members = {os.path.normpath(member.name): member for member in archive}
            if "manifest.json" in members:
                archive.fileobj.seek(0)
                with plain.open("wb") as copy:
                    copy.writelines(iter(partial(archive.fileobj.read, MiB), b""))
                return f"docker-archive:{plain}"
            if "index.json" in members:
                _unpack_layout(archive, members, plain)
                return f"oci:{plain}"
            # Damage may have hidden those names, and gzip tells only at its end.
            while archive.fileobj.read(MiB):
                pass
    except (tarfile.TarError, EOFError, KeyError, OSError, lzma.LZMAError, zlib.error) as error:
        if isinstance(error, OSError) and error.errno:  # the host's; those of gzip and bzip2 have no number
            raise
        raise BadSetting(_KEY, f"{image} is not a whole archive ({error}). Save it again.") from None
    raise BadSetting(
        _KEY,
        f"{image} is neither from `docker save` nor an OCI archive. If it holds a root, as from `docker export`, "
        "unpack it and name the folder.",
    )


def _unpack_layout(archive: tarfile.TarFile, members: dict[str, tarfile.TarInfo], folder: Path) -> None:
    """Some releases of skopeo would give each file to its owner in the archive, which only root may do."""
    for name, member in members.items():
        if _IN_A_LAYOUT.fullmatch(name) and (content := archive.extractfile(member)):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            with (folder / name).open("wb") as copy:
                shutil.copyfileobj(content, copy, MiB)
    # An image is listed once for each of its tags, and skopeo would take those for several images.
    with suppress(FileNotFoundError, ValueError, KeyError, TypeError):  # skopeo says what is wrong
        index = json.loads((folder / "index.json").read_bytes())
        index["manifests"] = list({one["digest"]: one for one in index["manifests"]}.values())
        (folder / "index.json").write_text(json.dumps(index), "utf-8")


def _in_registry(image: str) -> str:
    """As with Docker, a digest wins over a tag. skopeo refuses a name that has both."""
    return re.sub(r":[\w.-]+(?=@sha256:)", "", image)


def _without_tls(image: str, option: str) -> list[str]:
    """As with Docker, a registry on loopback needs no certificate."""
    return [f"{option}=false"] if _LOOPBACK.match(image.removeprefix(REGISTRY_PREFIX)) else []


def _skopeo(words: list[str], cancellation: Cancellation) -> str:
    """What it prints, without its warnings."""
    try:
        return re.sub(r'(?m)^time=".*\n', "", run_tool(["skopeo", *_PLATFORM, *words], cancellation))
    except ToolFailed as failure:
        said = re.sub(r'(?s).*level=fatal msg="(.*)"\s*$', r"\1", str(failure)).replace('\\"', '"')
        raise BadSetting(
            _KEY,
            f"skopeo cannot read the image: {said}. Give one image for linux/amd64; "
            "a private registry needs `skopeo login`.",
        ) from None
